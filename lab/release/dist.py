"""Build the wheel, the sdist and the packaged chart, all at pyproject.toml's version."""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

from lab.cluster.kube_api import helm
from lab.process import LabError, run
from lab.project import ROOT, VERSION
from lab.release.manifests import CHART


def package_chart(out: Path, image: str) -> None:
    """`image` becomes the default of image.repository."""
    with tempfile.TemporaryDirectory() as scratch:
        chart = Path(shutil.copytree(CHART, Path(scratch, "koordlet")))
        values = chart / "values.yaml"
        values.write_text(re.sub(r"(?m)^(  repository:) .*", rf"\1 {image}", values.read_text()))
        versions = f"--version={VERSION}", f"--app-version={VERSION}"
        helm("package", chart, *versions, f"--destination={out}", home=Path(scratch))


def build_package(out: Path) -> None:
    """The wheel is built from the sdist, which shows that the sdist is whole."""
    if not shutil.which("clang"):
        raise LabError("without clang, the wheel would lack its eBPF program")
    options = f"--python={sys.executable}", f"--out-dir={out}", "--no-create-gitignore"
    run(sys.executable, "-m", "uv", "build", *options, ROOT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the directory to put them in")
    parser.add_argument("--image", default="koordlet", help="the chart's image.repository")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:  # so that a failure leaves no partial release
        package_chart(Path(scratch), args.image)
        build_package(Path(scratch))
        args.out.mkdir(parents=True, exist_ok=True)
        for file in sorted(Path(scratch).iterdir()):
            print(shutil.move(file, args.out / file.name))


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"lab: {error}")
