"""How the kubelet and the runtimes name cgroups.

A cgroup is always a path from the root of its hierarchy, such as "/kubepods/besteffort".

              cgroupfs driver                      systemd driver
    root      <any>/kubepods                       <any>/[<any>-]kubepods.slice
    tier      burstable, besteffort                <root's name>-besteffort.slice
    pod       pod<uid>                             <tier's name>-pod<uid, with _ for ->.slice
    container <id>, or crio-<id>                   <runtime>-<id>.scope
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from koordlet.api.classes import KubeQos


@dataclass(frozen=True, slots=True)
class Kubepods:
    """The cgroup that holds all of a kubelet's pods."""

    path: str

    @property
    def systemd(self) -> bool:
        return self.path.endswith(".slice")

    def qos_cgroup(self, qos: KubeQos) -> str:
        if qos is KubeQos.GUARANTEED:
            return self.path
        if self.systemd:
            name = posixpath.basename(self.path).removesuffix(".slice")
            return f"{self.path}/{name}-{qos.lower()}.slice"
        return f"{self.path}/{qos.lower()}"


def is_kubepods(name: str) -> bool:
    return name in ("kubepods", "kubepods.slice") or name.endswith("-kubepods.slice")


def locate(pod_cgroup: str) -> tuple[Kubepods, KubeQos] | None:
    """The root and tier that hold a pod's cgroup, or None if no kubelet made it."""
    return _locate_tier(pod_cgroup.rpartition("/")[0] or "/")


@lru_cache(16)
def _locate_tier(tier: str) -> tuple[Kubepods, KubeQos] | None:
    for path in (tier, posixpath.dirname(tier)):
        if is_kubepods(posixpath.basename(path)):
            root = Kubepods(path)
            return next(((root, qos) for qos in KubeQos if root.qos_cgroup(qos) == tier), None)
    return None


def belongs_to(cgroup: str, uid: str) -> bool:
    """Whether a cgroup is one pod's own. By hand, pods get parents like system.slice too."""
    name = posixpath.basename(cgroup).removesuffix(".slice")
    return name.endswith((f"pod{uid}", f"pod{uid.replace('-', '_')}"))


def belongs_to_kubelet(cgroup: str, kubepods: Kubepods) -> bool:
    """Whether a cgroup is or holds one of the tiers, or is or is in a pod's."""
    inner = cgroup[len(kubepods.path) :] if is_within(cgroup, kubepods.path) else ""
    is_pods = re.search(r"[/-]pod[0-9a-f_-]{32,}", inner) is not None
    return is_pods or any(is_within(kubepods.qos_cgroup(qos), cgroup) for qos in KubeQos)


def resolve(spelling: str) -> str | None:
    """The cgroup that a runtime means by a path, a slice's name or "slice:prefix:name".

    None if there is no telling: a relative path depends on where the runtime itself runs.
    """
    if spelling.count(":") == 2:
        parent, prefix, name = spelling.split(":")
        unit = name if name.endswith(".slice") else f"{prefix}-{name}.scope".lstrip("-")
        spelling = f"{_expand_slice(posixpath.basename(parent) or 'system.slice')}/{unit}"
    elif spelling.endswith(".slice") and "/" not in spelling:
        spelling = _expand_slice(spelling)
    parts = [part for part in spelling.split("/") if part not in ("", ".")]
    if not spelling.startswith("/") or not parts or ".." in parts:
        return None
    return "/" + "/".join(parts)


def _expand_slice(name: str) -> str:
    """systemd nests "a-b.slice" in "a.slice"."""
    words = [word for word in name.removesuffix(".slice").split("-") if word]
    return "".join(f"/{'-'.join(words[: n + 1])}.slice" for n in range(len(words)))


def is_crio(runtime: str) -> bool:
    return runtime.lower().replace("-", "") == "crio"


def conventional_child(pod_cgroup: str, runtime: str, container_id: str) -> str:
    """A container's cgroup, for when the runtime does not say."""
    crio = is_crio(runtime)
    if pod_cgroup.endswith(".slice"):
        return f"{pod_cgroup}/{'crio' if crio else 'cri-containerd'}-{container_id}.scope"
    return f"{pod_cgroup}/{'crio-' if crio else ''}{container_id}"


def unit_of(cgroup: str) -> str | None:
    """The systemd unit that owns a cgroup, going by its name."""
    *parents, name = cgroup.strip("/").split("/")
    is_unit = name.endswith((".slice", ".scope", ".service"))
    return name if is_unit and all(parent.endswith(".slice") for parent in parents) else None


def ancestors(cgroup: str) -> Iterator[str]:
    """From the parent up to "/"."""
    while cgroup != "/":
        cgroup = posixpath.dirname(cgroup)
        yield cgroup


def is_within(cgroup: str, root: str) -> bool:
    return f"{cgroup}/".startswith(root.rstrip("/") + "/")


def outermost(cgroups: Iterable[str]) -> list[str]:
    """Those that are not inside another of them, each once."""
    given = dict.fromkeys(cgroups)
    return [one for one in given if given.keys().isdisjoint(ancestors(one))]
