"""What pyproject.toml cannot say: the C in native/, as one wheel for every Python from 3.11."""

from setuptools import setup

setup(
    cffi_modules=["native/build.py:builder"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
