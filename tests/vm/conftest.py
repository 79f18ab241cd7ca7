"""The host's side of the guest tier: pack the project, boot a guest, and run pytest in it."""

import shutil
import sys

import pytest

from lab import vm, vm_build
from lab.downloads import conda_bin
from lab.process import run
from lab.project import ROOT
from tests.support.sources import copy_sources

PIP = [sys.executable, "-m", "pip"]
UV = [sys.executable, "-m", "uv"]
FOR_THE_GUEST = ["--python-version=3.13", "--only-binary=:all:", f"-c{ROOT}/constraints.txt"]


@pytest.fixture(scope="session")
def share(tmp_path_factory):
    """The sources, the product's wheel, and `site` for the tests' own imports."""
    vm_build.build()
    share = tmp_path_factory.mktemp("share")
    copy_sources(share, "deploy", "examples", "lab", "systemd", "tests")
    run(*UV, "build", "--wheel", f"--python={sys.executable}", "-o", share / "wheels", share)
    (wheel,) = share.glob("wheels/*.whl")
    shutil.rmtree(share / "koordlet")  # so that the guest imports the built one, from `site`
    python = conda_bin("python-3.13", "python=3.13") / "python3"
    where = f"--python={python}", f"--target={share}/site", "--link-mode=copy"
    run(*UV, "pip", "install", *FOR_THE_GUEST, *where, wheel, "hypothesis", "pytest")
    # Under emulation, compiling a module at its first import would take minutes in all.
    flags = "-qq", "-j0", "--invalidation-mode=unchecked-hash", "-x", "/kubernetes/|/tests?/"
    run(python, "-m", "compileall", *flags, "-s", share, "-p", "/share", share / "site")
    return share


@pytest.fixture(scope="session")
def installable(share):
    """Adds what `tests.support.guest.install` needs: the dependencies' wheels, and bytecode."""
    (wheel,) = share.glob("wheels/*.whl")
    run(*PIP, "download", *FOR_THE_GUEST, "-d", share / "wheels", wheel)
    compiled = (str(one.relative_to(share / "site")) for one in share.glob("site/**/__pycache__"))
    run("tar", "-cf", share / "bytecode.tar", "-C", share / "site", *compiled)


@pytest.fixture
def in_guest(share):
    def run_pytest(*arguments, kernel_arguments="", may_reboot=False, **variables):
        variables |= {"CI": "true", "PYTHONPATH": "/share/site", "KOORDLET_TEST_PATIENCE": "10"}
        command = ["env", *(f"{name}={value}" for name, value in variables.items())]
        command += ["python3", "-m", "pytest", "-v", "--tb=short", "--durations=3", *arguments]
        return vm.run(command, share, kernel_arguments, timeout=3000, may_reboot=may_reboot)

    return run_pytest
