"""What `make dist` builds, from a copy of the tree in which only the version number differs."""

import sys
import tarfile
import zipfile
from email import message_from_bytes

import pytest
import yaml

from lab.cluster.kube_api import helm
from lab.downloads import require_micromamba
from lab.process import LabError, run
from lab.project import VERSION
from lab.release import manifests
from tests.support.sources import copy_sources


def make_dist(tree, version):
    require_micromamba()
    copy_sources(tree, "deploy", "lab")
    project = tree / "pyproject.toml"
    project.write_text(project.read_text().replace(f'"{VERSION}"', f'"{version}"', 1))
    run(sys.executable, "-m", "lab.release.dist", "dist", "--image=example/koordlet", cwd=tree)
    return tree / "dist"


def test_one_version_number_reaches_the_wheel_the_sdist_and_the_chart(tmp_path):
    dist = make_dist(tmp_path, "9.8.7-rc.1")
    chart, wheel, sdist = sorted(dist.iterdir())
    assert chart.name == "koordlet-9.8.7-rc.1.tgz"
    assert wheel.name.startswith("koordlet-9.8.7rc1-cp311-abi3-")  # as Python spells that version
    assert sdist.name == "koordlet-9.8.7rc1.tar.gz"

    with zipfile.ZipFile(wheel) as archive:
        metadata = message_from_bytes(archive.read("koordlet-9.8.7rc1.dist-info/METADATA"))
        assert "koordlet/host/_native.abi3.so" in archive.namelist()
    assert metadata["License-Expression"] == "Apache-2.0"
    with tarfile.open(sdist) as archive:
        assert "koordlet-9.8.7rc1/native/sweep.c" in archive.getnames()

    about = yaml.safe_load(helm("show", "chart", chart, home=tmp_path))
    assert about["annotations"]["artifacthub.io/license"] == "Apache-2.0"
    options = "--kube-version=1.30.0", "--set=prometheusRule.enabled=true"
    rendered = helm("template", chart, *options, home=tmp_path)
    assert 'image: "example/koordlet:9.8.7-rc.1"' in rendered
    # In the checkout, the chart has these two only through symbolic links.
    crds = list((manifests.DEPLOY / "crds").iterdir())
    assert rendered.count("kind: CustomResourceDefinition") == len(crds)
    assert "- alert: " in rendered


def test_a_version_that_helm_cannot_take_builds_nothing(tmp_path):
    with pytest.raises(LabError, match=r"9\.8\.7rc1"):
        make_dist(tmp_path, "9.8.7rc1")
    assert not (tmp_path / "dist").exists()


def test_the_checkouts_chart_has_the_packages_version():
    current = (manifests.CHART / "Chart.yaml").read_text()
    assert current == manifests.chart_metadata(), "run `make manifests`"
