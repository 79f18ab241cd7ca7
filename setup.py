"""What pyproject.toml cannot say: the C in native/, as one wheel for every Python from 3.11."""

import sys

from setuptools import setup

# Only the daemon needs the C, and it runs only on Linux. `kubectl koordlet` runs anywhere.
setup(
    cffi_modules=["native/build.py:builder"] if sys.platform == "linux" else [],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
