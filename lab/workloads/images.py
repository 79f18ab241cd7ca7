"""Container images built from one static busybox, so that nothing is pulled."""

import hashlib
import io
import json
import platform
import tarfile

from lab.process import run
from lab.programs import find_busybox

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def _tar(files: dict[str, bytes], symlinks: dict[str, str] | None = None) -> bytes:
    """Build a tar archive in memory. A name that ends in "/" is a directory."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            entry.mode = 0o755
            entry.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            archive.addfile(entry, io.BytesIO(data))
        for name, target in (symlinks or {}).items():
            entry = tarfile.TarInfo(name)
            entry.type = tarfile.SYMTYPE
            entry.linkname = target
            archive.addfile(entry)
    return buffer.getvalue()


def busybox_images(commands: dict[str, list[str]]) -> bytes:
    """An archive for `ctr images import`: one busybox image per name, with its command."""
    busybox = find_busybox()
    layer = _tar(
        {"bin/": b"", "etc/": b"", "tmp/": b"", "bin/busybox": busybox.read_bytes()},
        {f"bin/{a}": "busybox" for a in run(busybox, "--list").split() if a != "busybox"},
    )
    base = {
        "os": "linux",
        "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
        "rootfs": {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]},
    }
    files = {"layer.tar": layer}
    manifest = []
    for n, (name, command) in enumerate(commands.items()):
        config = {**base, "config": {"Cmd": command, "Env": ["PATH=/bin"]}}
        files[f"{n}.json"] = json.dumps(config).encode()
        manifest.append({"Config": f"{n}.json", "RepoTags": [name], "Layers": ["layer.tar"]})
    return _tar({**files, "manifest.json": json.dumps(manifest).encode()})
