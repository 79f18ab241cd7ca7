"""Build the daemon's image with `make image`, where no registry is in reach.

The base is made of Debian's packages.
`python -m lab.release.node_image` prints it as a value for BASE.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from lab import downloads, vm_build
from lab.process import LabError, run
from lab.project import ROOT, VERSION

NAME = f"koordlet:{VERSION}"  # the chart's default
# What the official Python image has: apt, pip, venv and Python's headers, but no compiler.
_BASE_PACKAGES = ["ca-certificates", "libpython3-dev", "python3-pip", "python3-venv"]
# This machine's, so that the build trusts the mirror of PyPI that it may be behind.
_CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")


def build_base(out: Path, work: Path) -> None:
    vm_build.bootstrap(work / "root", "apt", _BASE_PACKAGES)
    shutil.copy(_CERTIFICATES, work / "root" / _CERTIFICATES.relative_to("/"))
    buildah = "buildah", f"--root={work}/storage", f"--runroot={work}/run", "--storage-driver=vfs"
    container = run(*buildah, "from", "scratch").strip()
    run(*buildah, "add", container, work / "root", "/")
    run(*buildah, "config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", container)
    run(*buildah, "commit", "--rm", container, f"docker-archive:{out}")


def base() -> str:
    downloads.apt_install("buildah")
    archive = vm_build.cached(build_base, _BASE_PACKAGES, _CERTIFICATES.read_text())
    return f"docker-archive:{archive}"


def build(archive: Path) -> None:
    """`archive` is for `ctr images import`."""
    variables = ["IMAGE=koordlet", f"BASE={base()}", "ARGS=--pull-never"]
    with tempfile.TemporaryDirectory(dir=downloads.CACHE) as work:
        buildah = ["buildah", f"--root={work}/storage", f"--runroot={work}/run"]
        # Its mounts go with this namespace, however the build ends.
        private = "unshare", "--mount"
        run(*private, "make", "image", f"BUILDER={' '.join(buildah)}", *variables, cwd=ROOT)
        archive.unlink(missing_ok=True)
        run(*private, *buildah, "push", NAME, f"docker-archive:{archive}:{NAME}")


if __name__ == "__main__":
    try:
        print(base())
    except LabError as error:
        sys.exit(f"lab: {error}")
