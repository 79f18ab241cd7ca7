"""Paths as another mount namespace sees them."""

import pytest

from koordlet.host.files import resolve_in
from tests.support.sysfs import link


@pytest.mark.parametrize("target", ["/run", "../run", "../../../run"])
@pytest.mark.parametrize("root", ["host", "like-proc-1-root"])
def test_a_link_is_followed_within_the_root(tmp_path, root, target):
    link(tmp_path / "host/var/run", target)
    link(tmp_path / "like-proc-1-root", tmp_path / "host")
    assert resolve_in(tmp_path / root, "/var/run/cdi") == tmp_path / root / "run/cdi"
