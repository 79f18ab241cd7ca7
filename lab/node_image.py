"""The daemon's image, made with no container engine and no registry.

The last stage of the Containerfile is run in a chroot. Debian's Python stands in for its base.
"""

import hashlib
import json
import re
import shutil
import tempfile
from pathlib import Path

from lab import vm_build
from lab.process import run

NAME = "koordlet:0.1.0"  # the chart's default
_BASE_PACKAGES = ["base-files", "coreutils", "dash", "libstdc++6", "python3", "python3-venv"]


def build_base(out: Path, work: Path) -> None:
    vm_build.bootstrap(out, "extract", _BASE_PACKAGES)
    # No package's scripts have run, and pip will not start without this.
    bundle = b"".join(map(Path.read_bytes, (out / "usr/share/ca-certificates").rglob("*.crt")))
    (out / "etc/ssl/certs/ca-certificates.crt").write_bytes(bundle)


def assemble(containerfile: Path, wheels: Path, archive: Path) -> None:
    """`archive` is for `ctr images import`."""
    stage = containerfile.read_text().replace("\\\n", "").rpartition("\nFROM ")[2]
    config: dict[str, list[str]] = {"Env": []}
    with tempfile.TemporaryDirectory() as scratch:
        work, root = Path(scratch), Path(scratch, "root")
        shutil.copytree(
            vm_build.cached(build_base, _BASE_PACKAGES), root, symlinks=True, ignore=_devices
        )
        shutil.copytree(wheels, root / "wheels")
        for verb, rest in re.findall(r"(?m)^(RUN|ENV|ENTRYPOINT) (?:--mount=\S+)?(.*)", stage):
            if verb == "RUN":
                run("env", "-i", "PATH=/usr/sbin:/usr/bin:/bin", "chroot", root, "sh", "-c", rest)
            elif verb == "ENV":
                config["Env"] += rest.split()
            else:
                config["Entrypoint"] = json.loads(rest)
        run("tar", "-C", root, "--exclude=./wheels", "-cf", work / "layer.tar", ".")
        with (work / "layer.tar").open("rb") as layer:
            digest = hashlib.file_digest(layer, "sha256").hexdigest()
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{digest}"]}
        image = {"os": "linux", "architecture": "amd64", "config": config, "rootfs": rootfs}
        manifest = [{"Config": "config.json", "RepoTags": [NAME], "Layers": ["layer.tar"]}]
        (work / "config.json").write_text(json.dumps(image))
        (work / "manifest.json").write_text(json.dumps(manifest))
        run("tar", "-C", work, "-cf", archive, "manifest.json", "config.json", "layer.tar")


def _devices(directory: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(directory, name).is_char_device()]
