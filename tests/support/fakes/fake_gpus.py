"""GPUs that only the C stand-in for NVIDIA's library can see."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from lab import programs
from lab.process import run
from tests.support.sysfs import put

GPU_IS_LOST = 15


@dataclass
class FakeCard:
    uuid: str
    minor: int
    bus: str
    mig: bool = False
    error: int = 0  # what every query fails with
    links: list = field(default_factory=list)


def bus_of(number):
    """As NVML spells it."""
    return f"00000000:{0x1A + number:02X}:00.0"


def put_cdi_spec(directory, kind, library, devices, hooks=()):
    """In the shape that nvidia-ctk writes. `devices` has each one's files, by its name."""
    mount = {"hostPath": str(library), "containerPath": f"/usr/lib/{library.name}"}
    mount["options"] = ["ro", "nosuid", "nodev", "rbind", "rprivate"]
    common = {"env": ["NVIDIA_VISIBLE_DEVICES=void"], "mounts": [mount], "hooks": list(hooks)}
    nodes = {
        name: [{"path": path, "hostPath": "/dev/null"} for path in paths]
        for name, paths in devices.items()
    }
    entries = [{"name": n, "containerEdits": {"deviceNodes": own}} for n, own in nodes.items()]
    spec = {"cdiVersion": "0.5.0", "kind": kind, "devices": entries, "containerEdits": common}
    put(directory / f"{kind.replace('/', '-')}.json", json.dumps(spec))


def compile_library(root, output):
    programs.require("cc")
    source = Path(__file__).with_name("fake_nvml.c")
    run("cc", "-shared", "-fPIC", f'-DHOME="{root}"', "-o", output, source)


class FakeDriver:
    def __init__(self, root):
        self.root = root
        self.cards = []
        self.library = root / "usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1"

    def install(self, count=0, prebuilt=None):
        """`prebuilt` is for the guest, which has no compiler."""
        self.library.parent.mkdir(parents=True, exist_ok=True)
        self.cards = self.cards or [FakeCard(f"GPU-{n}", n, bus_of(n)) for n in range(count)]
        self.save()
        draft = self.root / "draft.so"
        shutil.copy(prebuilt, draft) if prebuilt else compile_library(self.root, draft)
        draft.rename(self.library)
        return self

    def save(self):
        lines = (
            f"{c.uuid} {c.minor} {c.bus} {c.mig:d} {c.error} {','.join(c.links) or '-'}\n"
            for c in self.cards
        )
        (self.root / "draft").write_text("".join(lines))
        (self.root / "draft").rename(self.root / "cards")

    def run(self, *processes):
        """Each is a card's index, a pid, its bytes there, and the percentage that it keeps busy."""
        lines = (" ".join(map(str, process)) + "\n" for process in processes)
        (self.root / "draft").write_text("".join(lines))
        (self.root / "draft").rename(self.root / "processes")

    def raise_xid(self, index, xid):
        with open(self.root / "xids", "a") as file:
            file.write(f"{index} {xid}\n")

    def users(self):
        """The processes that have the library loaded, and so would block a driver upgrade."""
        found = []
        for maps in Path("/proc").glob("[0-9]*/maps"):
            try:
                found += [int(maps.parent.name)] * (str(self.library) in maps.read_text())
            except OSError:
                continue
        return found
