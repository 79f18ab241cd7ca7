"""Tells cffi how to build `koordlet.host._native`. setup.py names this file."""

import re
from pathlib import Path

from cffi import FFI

PARTS = ("sweep", "perf", "pages", "cookies", "resctrl")
WARNINGS = ("-Wall", "-Wextra", "-Wshadow", "-Werror")

builder = FFI()
for part in PARTS:
    header = Path(__file__).with_name(f"{part}.h").read_text()
    builder.cdef(re.sub(r"(?m)^#.*", "", header))  # cffi takes C, but not the preprocessor's lines
builder.set_source(
    "koordlet.host._native",
    "".join(f'#include "{part}.h"\n' for part in PARTS),
    sources=[f"native/{part}.c" for part in PARTS],
    depends=[f"native/{part}.h" for part in PARTS],
    include_dirs=["native"],
    libraries=["dl", "pthread"],
    extra_compile_args=list(WARNINGS),
    py_limited_api=True,
)
