"""Which channel the runtime is heard through, and what that channel allows. No I/O."""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from koordlet.model.layout import is_crio
from koordlet.model.node import RuntimeAbilities
from koordlet.qos.devices import injection
from koordlet.qos.memory import memory_nodes


class RuntimeChannel(StrEnum):
    """A way to hear of the runtime's pods, from the best to the worst."""

    NRI = "NRI"
    PROXY = "CRI proxy"
    HOOK_SERVER = "hook server"
    POLLING = "reconcile-only"


@dataclass(frozen=True, slots=True)
class ContainerdConfig:
    enables_cdi: bool
    defaults_to_nvidia: bool


_NEEDS_FILES = [
    feature.name for feature in (injection.GPU_ISOLATION, *injection.GENERIC_FEATURES.values())
]
_OUT_OF_REACH = {
    RuntimeChannel.HOOK_SERVER: dict.fromkeys(
        _NEEDS_FILES, "koord-runtime-proxy cannot carry devices or mounts; use NRI or our proxy"
    ),
    RuntimeChannel.POLLING: dict.fromkeys(
        (injection.GPU.name, *_NEEDS_FILES, memory_nodes.FEATURE.name),
        "it can be given only as a container is created, which needs NRI or the CRI proxy",
    ),
}


@dataclass(slots=True)
class RuntimeConnection:
    channel: RuntimeChannel | None = None  # while we are in step with the runtime
    name: str = ""  # the runtime's, which outlasts a disconnection
    version: str = ""
    config: ContainerdConfig | None = None  # once containerd has told it
    # NRI did not say whether these have stopped, so they count as running until CRI does.
    sandboxes_in_doubt: set[str] = field(default_factory=set)
    problems: dict[RuntimeChannel, str] = field(default_factory=dict)

    @property
    def runtime(self) -> str:
        return f"{self.name} {self.version}" if self.channel else ""

    @property
    def problem(self) -> str:
        """Why we are not in step with the runtime. Empty if we are."""
        problem = self.problems.get(RuntimeChannel.PROXY) or self.problems.get(RuntimeChannel.NRI)
        return "" if self.channel else problem or "not yet connected to the runtime"

    @property
    def is_containerd(self) -> bool:
        return self.name.lower() == "containerd"

    @property
    def has_cdi(self) -> bool | None:
        """Whether the runtime adds the CDI devices that the kubelet names. None while unknown."""
        if self.config:
            return self.config.enables_cdi
        is_off_by_default = self.is_containerd and self._version_numbers < (2,)
        return None if is_off_by_default or not self.name else True

    @property
    def _version_numbers(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:3]))

    @property
    def abilities(self) -> RuntimeAbilities:
        return RuntimeAbilities(
            takes_cdi_names=self.gives_devices and self._takes_cdi_names(),
            takes_oci_edits=self.channel is RuntimeChannel.NRI,
            defaults_to_nvidia=bool(self.config and self.config.defaults_to_nvidia),
        )

    def _takes_cdi_names(self) -> bool:
        """Return whether the runtime accepts CDI names on this channel.

        An older one ignores them.
        """
        version = self._version_numbers
        is_nri = self.channel is RuntimeChannel.NRI
        if is_crio(self.name):
            return version >= ((1, 34) if is_nri else (1, 28))
        if not self.is_containerd:
            return True
        # With CDI off, a name may fail the container. Through NRI there is no need to guess, as
        # we can apply the spec ourselves. Through CRI we go by the default, which is on from 2.0.
        if self.config is None:
            return not is_nri and version >= (2,)
        if not self.config.enables_cdi:
            return False
        return not is_nri or version >= (2, 1) or (1, 7, 30) <= version < (2,)

    @property
    def gives_devices(self) -> bool:
        return self.channel not in _OUT_OF_REACH

    @property
    def out_of_reach(self) -> dict[str, str]:
        return _OUT_OF_REACH.get(self.channel or RuntimeChannel.NRI, {})

    def connected(self, channel: RuntimeChannel, name: str, version: str) -> None:
        self.channel = channel
        self.name = name
        self.version = version
        self.config = None
        self.sandboxes_in_doubt = set()
        self.problems.pop(channel, None)

    def disconnected(self, channel: RuntimeChannel, problem: str) -> None:
        self.problems[channel] = problem
        if self.channel is channel:
            self.channel = None
