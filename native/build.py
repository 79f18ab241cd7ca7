"""Tells cffi how to build `koordlet.host._native`. setup.py names this file."""

import re
import shutil
import subprocess
from pathlib import Path

from cffi import FFI

PARTS = ("sweep", "perf", "pages", "cookies", "resctrl", "cpu_waits")
WARNINGS = ("-Wall", "-Wextra", "-Wshadow", "-Werror")
BPF_SOURCE = "native/cpu_waits.bpf.c"


def bpf_object() -> bytes:
    """Compile the eBPF program. Without clang there is none, and `koordlet doctor` says so."""
    if not shutil.which("clang"):
        return b""
    flags = "--target=bpf", "-O2", "-g", "-fdebug-compilation-dir=.", *WARNINGS
    return subprocess.check_output(["clang", *flags, "-c", BPF_SOURCE, "-o", "-"])


def bpf_object_as_c() -> str:
    data = bpf_object()
    numbers = ",".join(map(str, data or b"\0"))  # C has no empty arrays
    return (
        f"_Alignas(8) const unsigned char kl_bpf_object[] = {{{numbers}}};\n"
        f"const size_t kl_bpf_object_size = {len(data)};\n"
    )


builder = FFI()
for part in PARTS:
    header = Path(__file__).with_name(f"{part}.h").read_text()
    builder.cdef(re.sub(r"(?m)^#.*", "", header))  # cffi takes C, but not the preprocessor's lines
builder.set_source(
    "koordlet.host._native",
    "".join(f'#include "{part}.h"\n' for part in PARTS) + bpf_object_as_c(),
    sources=[f"native/{part}.c" for part in PARTS],
    depends=[BPF_SOURCE, *(f"native/{part}.h" for part in PARTS)],
    include_dirs=["native"],
    libraries=["dl", "pthread"],
    extra_compile_args=list(WARNINGS),
    py_limited_api=True,
)
