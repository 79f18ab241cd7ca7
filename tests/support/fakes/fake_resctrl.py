"""resctrl in a plain directory, with the kernel's rules (fs/resctrl/ctrlmondata.c, rdtgroup.c)."""

import errno
import re
import shutil

from koordlet.host.resctrl import Resctrl
from tests.support.sysfs import put


def write_tree(mount, ids=(0, 1), groups=16, bits=20, least_bits=1):
    """An invented Intel machine."""
    whole = f"{(1 << bits) - 1:x}"
    lines = (
        f"{name}:" + ";".join(f"{n}={v}" for n in ids) for name, v in (("L3", whole), ("MB", 100))
    )
    put(mount / "schemata", "\n".join(lines))
    files = {"L3/cbm_mask": whole, "L3/min_cbm_bits": least_bits, "L3/num_closids": groups}
    files |= {"MB/min_bandwidth": 10, "MB/bandwidth_gran": 10, "MB/num_closids": groups}
    for name, text in files.items():
        put(mount / "info" / name, text)
    return mount


class FakeResctrl(Resctrl):
    def __init__(self, mount):
        super().__init__(mount, mount, None)
        self.refusals = []
        self.changes = 0

    def lines(self, group):
        """As text, by resource and domain."""
        text = (self.mount / group / "schemata").read_text().replace(" ", "")
        named = (line.split(":") for line in text.split())
        return {name: dict(one.split("=") for one in rest.split(";")) for name, rest in named}

    def _info(self, resource, name, base=10):
        return int((self.mount / "info" / resource / name).read_text(), base)

    def _refuse(self, number, why):
        self.refusals.append(why)
        raise OSError(number, why)

    def make(self, group):
        most = min(int(path.read_text()) for path in self.mount.glob("info/*/num_closids"))
        if len(self.groups()) + 1 >= most:
            self._refuse(errno.ENOSPC, "Out of CLOSIDs")
        super().make(group)
        shutil.copy(self.mount / "schemata", self.mount / group)
        put(self.mount / group / "tasks", "")
        self.changes += 1

    def remove(self, group):
        shutil.rmtree(self.mount / group, ignore_errors=True)
        self.changes += 1

    def set_schemata(self, group, text):
        lines = self.lines(group)
        for name, rest in (line.split(":") for line in text.splitlines()):
            for domain, value in (one.split("=") for one in rest.split(";")):
                if domain not in lines.get(name, ()):
                    self._refuse(errno.EINVAL, f"no domain {domain} of {name}")
                check = self._bandwidth_kept if name == "MB" else self._mask_kept
                lines[name][domain] = check(name, domain, value)
        rows = (f"{name:>6}:" + ";".join(map("=".join, own.items())) for name, own in lines.items())
        put(self.mount / group / "schemata", "\n".join(rows))
        self.changes += 1

    def _bandwidth_kept(self, name, domain, value):
        least = self._info(name, "min_bandwidth")
        step = self._info(name, "bandwidth_gran")
        most = int(self.lines(".")[name][domain])
        if not least <= int(value) <= most:
            self._refuse(errno.EINVAL, f"MB value {value} out of range")
        return f"{int(value) if most > 2**20 else -(-int(value) // step) * step:4}"

    def _mask_kept(self, name, domain, value):
        mask = int(value, 16)
        whole = self._info(name, "cbm_mask", 16)
        if mask > whole or not re.fullmatch("1+0*", f"{mask:b}"):
            self._refuse(errno.EINVAL, f"the mask {value} is out of range, or has a gap")
        if mask.bit_count() < self._info(name, "min_cbm_bits"):
            self._refuse(errno.EINVAL, f"the mask {value} has too few bits")
        for mode in self.mount.glob("*/mode"):
            theirs = int(self.lines(mode.parent.name)[name][domain], 16)
            if mode.read_text().strip() == "exclusive" and mask & theirs:
                self._refuse(errno.EINVAL, "Overlaps with exclusive group")
        return f"{mask:0{len(f'{whole:x}')}x}"

    def move(self, tids, group):
        for other in (".", *self.groups()):
            staying = [tid for tid in self.members(other) if tid not in tids]
            if staying != self.members(other) or other == group:
                put(self.mount / other / "tasks", "\n".join(map(str, staying)))
        super().move(tids, group)
        self.changes += 1
