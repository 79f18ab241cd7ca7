"""The working tree, without what has been built in it."""

import shutil

from lab.project import ROOT


def copy_sources(target, *more_directories):
    """What the package is built from."""
    built = shutil.ignore_patterns("__pycache__", "*.so")
    for name in ("koordlet", "native", *more_directories):
        shutil.copytree(ROOT / name, target / name, ignore=built)
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, target)
