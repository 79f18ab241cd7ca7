"""How the engine hears of pods just now, and what that way allows. No I/O."""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from koordlet.model.feature import Feature

_CDI_SINCE = {"containerd": (2, 1), "cri-o": (1, 34)}  # older ones may ignore CDI names


class Channel(StrEnum):
    """The best comes first."""

    NRI = "NRI"
    PROXY = "CRI proxy"
    HOOK_SERVER = "hook server"
    POLLING = "reconcile-only"


_NEEDS_FILES = Feature.GPU_ISOLATION, Feature.RDMA
_OUT_OF_REACH = {
    Channel.HOOK_SERVER: dict.fromkeys(
        _NEEDS_FILES, "koord-runtime-proxy cannot carry devices or mounts; use NRI or our proxy"
    ),
    Channel.POLLING: dict.fromkeys(
        (Feature.GPU, *_NEEDS_FILES, Feature.NUMA_MEMORY),
        "it can be given only as a container is created, which needs NRI or the CRI proxy",
    ),
}


@dataclass(slots=True)
class Link:
    channel: Channel | None = None  # while we are in step with the runtime
    name: str = ""  # the runtime's, which outlasts a disconnection
    version: str = ""
    problems: dict[Channel, str] = field(default_factory=dict)

    @property
    def runtime(self) -> str:
        return f"{self.name} {self.version}" if self.channel else ""

    @property
    def problem(self) -> str:
        """Why we are not in step with it, if we are not."""
        said = self.problems.get(Channel.PROXY) or self.problems.get(Channel.NRI)
        return "" if self.channel else said or "not yet connected to the runtime"

    @property
    def takes_cdi(self) -> bool:
        version = tuple(map(int, re.findall(r"\d+", self.version)[:2]))
        return self.gives_devices and version >= _CDI_SINCE.get(self.name.lower(), (0,))

    @property
    def gives_devices(self) -> bool:
        return self.channel not in _OUT_OF_REACH

    @property
    def out_of_reach(self) -> dict[Feature, str]:
        return _OUT_OF_REACH.get(self.channel or Channel.NRI, {})

    def connected(self, channel: Channel, name: str, version: str) -> None:
        self.channel, self.name, self.version = channel, name, version
        self.problems.pop(channel, None)

    def disconnected(self, channel: Channel, problem: str) -> None:
        self.problems[channel] = problem
        if self.channel is channel:
            self.channel = None
