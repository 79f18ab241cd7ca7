"""The checkout's root directory, and what its pyproject.toml declares."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
METADATA = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
VERSION: str = METADATA["version"]
