"""How the kubelet and the runtimes name cgroups.

A cgroup is always a path from the root of its hierarchy, such as "/kubepods/besteffort".

              cgroupfs driver                      systemd driver
    root      <any>/kubepods                       <any>/[<any>-]kubepods.slice
    QoS class burstable, besteffort                <root's name>-besteffort.slice
    pod       pod<uid>                             <parent's name>-pod<uid, with _ for ->.slice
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
    """Return the root and QoS class that hold a pod's cgroup, or None if no kubelet made it."""
    return _locate_qos_cgroup(pod_cgroup.rpartition("/")[0] or "/")


@lru_cache(16)
def _locate_qos_cgroup(cgroup: str) -> tuple[Kubepods, KubeQos] | None:
    for path in (cgroup, posixpath.dirname(cgroup)):
        if is_kubepods(posixpath.basename(path)):
            root = Kubepods(path)
            return next(((root, qos) for qos in KubeQos if root.qos_cgroup(qos) == cgroup), None)
    return None


def belongs_to(cgroup: str, uid: str) -> bool:
    """Return whether a cgroup is this pod's own.

    A pod that was started by hand can have a shared parent, such as system.slice.
    """
    name = posixpath.basename(cgroup).removesuffix(".slice")
    return name.endswith((f"pod{uid}", f"pod{uid.replace('-', '_')}"))


def belongs_to_kubelet(cgroup: str, kubepods: Kubepods) -> bool:
    """Return whether a cgroup is or holds a QoS-class cgroup, or is at or below a pod's."""
    inner = cgroup[len(kubepods.path) :] if is_within(cgroup, kubepods.path) else ""
    is_in_pod = re.search(r"[/-]pod[0-9a-f_-]{32,}", inner) is not None
    return is_in_pod or any(is_within(kubepods.qos_cgroup(qos), cgroup) for qos in KubeQos)


def resolve(path: str) -> str | None:
    """Return the cgroup that a runtime means by a path, a slice's name or "slice:prefix:name".

    Return None for a relative path, which depends on where the runtime itself runs.
    """
    if path.count(":") == 2:
        parent, prefix, name = path.split(":")
        unit = name if name.endswith(".slice") else f"{prefix}-{name}.scope".lstrip("-")
        path = f"{_expand_slice(posixpath.basename(parent) or 'system.slice')}/{unit}"
    elif path.endswith(".slice") and "/" not in path:
        path = _expand_slice(path)
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not path.startswith("/") or not parts or ".." in parts:
        return None
    return "/" + "/".join(parts)


def _expand_slice(name: str) -> str:
    """Return a slice's path. systemd nests "a-b.slice" in "a.slice"."""
    words = [word for word in name.removesuffix(".slice").split("-") if word]
    return "".join(f"/{'-'.join(words[: n + 1])}.slice" for n in range(len(words)))


def is_crio(runtime: str) -> bool:
    return runtime.lower().replace("-", "") == "crio"


def conventional_child(pod_cgroup: str, runtime: str, container_id: str) -> str:
    """Guess a container's cgroup, for a runtime that does not report it."""
    crio = is_crio(runtime)
    if pod_cgroup.endswith(".slice"):
        return f"{pod_cgroup}/{'crio' if crio else 'cri-containerd'}-{container_id}.scope"
    return f"{pod_cgroup}/{'crio-' if crio else ''}{container_id}"


def unit_of(cgroup: str) -> str | None:
    """Return the systemd unit that owns a cgroup, going by its name."""
    *parents, name = cgroup.strip("/").split("/")
    is_unit = name.endswith((".slice", ".scope", ".service"))
    return name if is_unit and all(parent.endswith(".slice") for parent in parents) else None


def ancestors(cgroup: str) -> Iterator[str]:
    """Yield a cgroup's ancestors, from its parent up to "/"."""
    while cgroup != "/":
        cgroup = posixpath.dirname(cgroup)
        yield cgroup


def is_within(cgroup: str, root: str) -> bool:
    return f"{cgroup}/".startswith(root.rstrip("/") + "/")


def outermost(cgroups: Iterable[str]) -> list[str]:
    """Return the cgroups that are not inside another of them, each once."""
    given = dict.fromkeys(cgroups)
    return [cgroup for cgroup in given if given.keys().isdisjoint(ancestors(cgroup))]
