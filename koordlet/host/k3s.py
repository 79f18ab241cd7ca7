"""The flags of the kubelet that runs inside k3s, which hides its own command line."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from koordlet.api.errors import InputError
from koordlet.api.parsing.text import first_mapping
from koordlet.host.files import read_input, read_text, resolve_in
from koordlet.host.processes import parse_flags

# The units that its installer writes, by the name of the process.
UNITS = {"k3s-server": "k3s.service", "k3s-agent": "k3s-agent.service"}
_CONFIG = "/etc/rancher/k3s/config.yaml"
_DATA_DIR = "/var/lib/rancher/k3s"


def kubelet_flags(process_name: str, root: Path) -> dict[str, str]:
    """Return the kubelet's flags.

    `root` is the k3s process's root directory. Raises OSError or InputError.
    """
    unit = read_text(resolve_in(root, f"/etc/systemd/system/{UNITS[process_name]}")) or ""
    k3s_flags = list(parse_flags(_command_in(unit)))
    config = _merged_config(root, dict(k3s_flags).get("config", _CONFIG))
    passed = _as_list(config.get("kubelet-arg"))
    passed += (value for name, value in k3s_flags if name == "kubelet-arg")
    flags = dict(parse_flags([f"--{str(argument).lstrip('-')}" for argument in passed]))
    # From 1.32 on, it gathers its defaults and the operator's files here.
    data_dir = dict(k3s_flags).get("data-dir") or config.get("data-dir") or _DATA_DIR
    if resolve_in(root, drop_ins := f"{data_dir}/agent/etc/kubelet.conf.d").is_dir():
        flags["config-dir"] = drop_ins
    return flags


def _command_in(unit: str) -> list[str]:
    lines = f"{unit}\n".replace("\\\n", " ").splitlines()  # its last line ends in a backslash too
    try:
        return shlex.split(next((line for line in lines if line.startswith("ExecStart=")), ""))
    except ValueError as error:
        raise InputError(f"the ExecStart of k3s: {error}") from None


def _merged_config(root: Path, path: str) -> dict[str, Any]:
    """Merge k3s's config files. A later file replaces a key, or appends if the key ends in "+"."""
    merged: dict[str, Any] = {}
    for file in _config_files(root, path):
        for key, value in first_mapping(read_input(file)).items():
            name = key.removesuffix("+")
            merged[name] = value if name == key else _as_list(merged.get(name)) + _as_list(value)
    return merged


def _config_files(root: Path, path: str) -> Iterator[Path]:
    names = sorted(file.name for file in resolve_in(root, f"{path}.d").glob("*"))
    drop_ins = (f"{path}.d/{name}" for name in names if name.endswith((".yaml", ".yml")))
    return filter(Path.is_file, (resolve_in(root, file_path) for file_path in (path, *drop_ins)))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
