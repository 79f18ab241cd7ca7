"""The C's own tests, as it is shipped and under the sanitizers."""

import pytest

from lab import programs
from lab.process import run
from lab.project import ROOT
from native.build import PARTS, WARNINGS

BUILDS = {
    "optimised": ["-O2"],
    "sanitized": ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
}


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("part", PARTS)
def test_native(part, build, tmp_path):
    programs.require("cc")
    sources = ROOT / f"native/{part}.c", ROOT / f"tests/native/test_{part}.c"
    flags = *WARNINGS, *BUILDS[build], f"-I{ROOT}/native"
    run("cc", *flags, "-o", tmp_path / "test", *sources, "-ldl", "-pthread")
    needs = [f"LD_LIBRARY_PATH={programs.find_libpfm()}"] * (part == "perf")
    # Some compilers' sanitizers crash at random under the address randomisation of newer kernels.
    assert run("env", *needs, "setarch", "-R", tmp_path / "test", cwd=tmp_path) == ""
