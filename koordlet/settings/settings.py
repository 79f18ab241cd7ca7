"""Every setting, once. Each is a flag, a KOORDLET_* variable and a key of the --config file."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from koordlet.api.colocation import MemoryPolicy
from koordlet.api.duration import parse_delay, parse_duration
from koordlet.api.errors import InputError, suggest
from koordlet.api.gates import Gates
from koordlet.api.parsing.decode import decode, parse_choice
from koordlet.api.parsing.text import parse_documents
from koordlet.api.placement import Scoring
from koordlet.collectors.options import ColdMode
from koordlet.host.files import HostRoots, read_input
from koordlet.model.cluster import KoordinatorComponents
from koordlet.model.device import Isolation
from koordlet.model.node import EvictBy, Mode, Options, Protection
from koordlet.qos.registry import parse_gates
from koordlet.runtimeproxy.hook_servers.registry import FailurePolicy
from koordlet.settings import in_pod
from koordlet.settings.values import (
    CEDABLE,
    LogFormat,
    LogLevel,
    parse_address,
    parse_cgroup,
    parse_cores,
    parse_count,
    parse_event_groups,
    parse_fields,
    parse_interfaces,
    parse_mode,
    parse_name,
    parse_names,
    parse_path,
    parse_paths,
    parse_protection,
    parse_resource_managers,
    parse_switch,
    parse_two_digits,
    parse_weights,
)

_MODES = {None: Mode.AUTO, True: Mode.ON, False: Mode.OFF}  # of a switch that may be left unsaid


def _setting(default: str, parse: Callable[[str], Any], metavar: str, meaning: str) -> Any:
    """`default` is spelt as a user would spell it. Empty means none."""
    metadata = {"default": default, "parse": parse, "metavar": metavar, "meaning": meaning}
    return field(metadata=metadata)


def _directory(default: str, meaning: str) -> Any:
    return _setting(default, parse_path, "DIR", meaning)


def _path(default: str, meaning: str) -> Any:
    return _setting(default, parse_path, "PATH", meaning)


def _duration(default: str, meaning: str) -> Any:
    return _setting(default, parse_duration, "DURATION", meaning)


def _switch(meaning: str) -> Any:
    return _setting("false", parse_switch, "", meaning)


@dataclass(frozen=True, slots=True)
class Settings:
    nri_socket: Path = _path(
        "/var/run/nri/nri.sock", "The runtime's NRI socket; waited for if absent."
    )
    runtime_socket: Path | None = _path(
        "", "The runtime's CRI socket; by default the one beside the NRI socket."
    )
    proxy_socket: Path | None = _path("", "Serve the CRI proxy here.")
    hook_server: Mode = _setting(
        "auto", parse_mode, "auto|on|off", "Serve koord-runtime-proxy; auto does if it is here."
    )
    runtime_hooks_addr: Path = _path("/var/run/koordlet/koordlet.sock", "The hook server's socket.")
    runtime_hooks_host_endpoint: Path | None = _path("", "That socket, as the host sees it.")
    runtime_hooks_config_path: Path = _directory(
        "/etc/runtime/hookserver.d", "Where hook servers register."
    )
    runtime_hooks_failure_policy: FailurePolicy = _setting(
        "Ignore",
        lambda text: parse_choice(text, FailurePolicy),
        "Ignore|Fail",
        "What a fault of ours does to a proxied call.",
    )
    hook_timeout: float = _duration("2s", "How long the proxy waits for each hook server.")
    pod_resources_proxy_path: Path = _directory(
        "/var/run/koordlet/pod-resources", "Holds the pod-resources proxy's kubelet.sock."
    )
    docker_socket: Path | None = _path("", "By default docker.sock in --run-root-dir.")
    slo_file: Path | None = _setting("", parse_path, "FILE", "The policy; reloaded on change.")
    state_dir: Path = _directory(
        "/var/lib/koordlet", "Holds the ledger, journal and control socket."
    )
    addr: tuple[str, int] = _setting(
        "127.0.0.1:9316", parse_address, "HOST:PORT", "Serves /metrics, /healthz and /readyz."
    )
    kubelet_cgroup_root: str | None = _setting(
        "", parse_cgroup, "CGROUP", "The cgroup that holds kubepods. No pod outside it is touched."
    )
    feature_gates: Gates = _setting(
        "AllBeta=true", parse_gates, "NAME=BOOL,...", "Switch features off, or dear collectors on."
    )
    cede: frozenset[str] | None = _setting(
        "", parse_fields, "FIELD,...", f"Leave these to another plugin: {', '.join(CEDABLE)}."
    )
    protection: Protection | None = _setting(
        "",
        parse_protection,
        "on|observe|off",
        "Protect services from batch work; on, but off beside koord-manager.",
    )
    protection_evicts: bool = _setting(
        "true", parse_switch, "", "Let it evict batch pods when services need their memory."
    )
    dry_run: bool = _switch("Decide and explain, but change nothing.")
    disable_unset_cpu_quota: bool = _switch("Keep the CPU quota of pods with pinned CPUs.")
    reconcile_interval: float = _duration("10s", "Time between the passes that repair drift.")
    local_allocation: Mode = _setting(
        "auto", parse_mode, "auto|on|off", "Allocate here for pods that no scheduler has placed."
    )
    min_shared_cpus: int = _setting("1", parse_count, "N", "CPUs that are never pinned here.")
    numa_scoring: Scoring = _setting(
        "LeastAllocated", Scoring.parse, "STRATEGY", "Or MostAllocated, to fill NUMA nodes in turn."
    )
    numa_weights: dict[str, int] = _setting(
        "cpu=1,memory=1", parse_weights, "RESOURCE=N,...", "What counts in a NUMA node's score."
    )
    device_scoring: Scoring | None = _setting(
        "", Scoring.parse, "STRATEGY", "By default GPU shares are packed and NIC shares are spread."
    )
    bind_memory: Mode = _setting(
        "auto", parse_mode, "auto|on|off", "Set cpuset.mems; auto does under strict local policies."
    )
    own_devices: Mode = _setting(
        "auto", parse_mode, "auto|on|off", "Allocate devices; auto leaves a device plugin's alone."
    )
    restart_missed: bool | None = _setting(
        "", parse_switch, "", "Restart containers that lack their devices; by default where safe."
    )
    refuse_unisolated: bool | None = _setting(
        "", parse_switch, "", "Refuse pods that lack core isolation; by default if the kernel does."
    )
    evict_by: EvictBy = _setting(
        "auto",
        lambda text: parse_choice(text, EvictBy),
        "|".join(EvictBy),
        "Ask the API server, or stop containers. auto asks if there is one.",
    )
    cpu_evict_cool_time: float = _setting(
        "20s", parse_delay, "DURATION", "The pause after evicting for CPU or I/O."
    )
    memory_evict_cool_time: float = _setting("4s", parse_delay, "DURATION", "The same for memory.")
    network_interface: tuple[str, ...] | None = _setting(
        "", parse_interfaces, "NAME,...", "The NICs to shape; those of the default routes."
    )
    terway_dir: Path | None = _directory("", "Terway's; by default the host's /var/lib/terway/qos.")
    nvidia_driver_root: Path | None = _setting(
        "", parse_path, "DIR", "Where the driver is; by default the usual places are tried."
    )
    xid_recovery: float = _duration("5m", "How long a GPU stays unhealthy after a critical Xid.")
    xpu_device_infos_dir: Path = _directory(
        "/var/run/koordlet/xpu-device-infos", "Files that describe other accelerators."
    )
    cdi_spec_dirs: tuple[Path, ...] = _setting(
        "/etc/cdi,/var/run/cdi", parse_paths, "DIR,...", "Where the runtime finds CDI specs."
    )
    hami_library: Path = _setting(Isolation().library, parse_path, "FILE", "HAMi-core's library.")
    hami_lock_dir: Path = _directory(Isolation().lock_dir, "Shared by HAMi-core's containers.")
    sample_interval: float = _duration("1s", "Time between readings of CPU and memory.")
    detail_interval: float = _duration("10s", "The same for pressure, I/O, NUMA, caches and GPUs.")
    sample_expiry: float = _duration("10s", "How long a sample is served once the next is overdue.")
    history: float = _duration("30m", "How long samples count towards means and percentiles.")
    memory_policy: MemoryPolicy | None = _setting(
        "",
        lambda text: parse_choice(text, MemoryPolicy),
        "POLICY",
        f"What counts as memory in use: {', '.join(MemoryPolicy)}.",
    )
    cold_memory: ColdMode = _setting(
        "auto", lambda text: parse_choice(text, ColdMode), "|".join(ColdMode), "How to find it."
    )
    cold_age: float = _duration("2m", "How long memory must lie untouched to be cold.")
    scan_budget: float = _setting(
        "10m", parse_cores, "CPU", "For cold scans, and as much again for perf events."
    )
    perf_events: tuple[tuple[str, ...], ...] | None = _setting(
        "", parse_event_groups, "NAME[+NAME],...", "Count these too, beside CPI. + makes a group."
    )
    perf_interval: float = _duration("1m", "Time between rounds of counting perf events.")
    perf_window: float = _duration("10s", "How long each container is counted for in a round.")
    perf_descriptors: int = _setting("4096", parse_count, "N", "The most perf events open at once.")
    prediction_training_interval: float = _duration("1m", "Time between samples for prediction.")
    prediction_cold_start_duration: float = _setting(
        "24h", parse_delay, "DURATION", "How long a pod is watched before its peak is predicted."
    )
    prediction_safety_margin_percent: int = _setting("10", parse_count, "N", "Added to each peak.")
    prediction_cpu_histogram_decay_halflife: float = _duration("12h", "How fast CPU use fades.")
    prediction_memory_histogram_decay_halflife: float = _duration("24h", "The same for memory.")
    prediction_model_expiration_duration: float = _duration(
        "30m", "How long a model outlives its pod."
    )
    prediction_model_checkpoint_interval: float = _duration(
        "10m", "Time between saves of the models."
    )
    kubeconfig: Path | None = _setting("", parse_path, "FILE", "The cluster; in a pod, its own.")
    namespace: str = _setting(
        "koordinator-system", parse_name, "NAME", "Home of the ConfigMap and the Leases."
    )
    trusted_namespaces: frozenset[str] | None = _setting(
        "",
        parse_names,
        "NAME,...",
        "Whose pods may ask for what could hurt others; by default kube-system and --namespace.",
    )
    configmap_name: str = _setting(
        "slo-controller-config", parse_name, "NAME", "The cluster's policy."
    )
    local_manager: Mode = _setting(
        "auto", parse_mode, "auto|on|off", "Publish this node's Batch, Mid and device resources."
    )
    mid_caps_sum: bool = _switch("Work Mid out as Koordinator does after 1.6.")
    end_refused: bool = _setting(
        "true", parse_switch, "", "Fail a refused pod, if a controller will replace it."
    )
    evict_refused: bool = _switch("Evict such a pod instead.")
    enable_node_metric_report: bool = _setting("true", parse_switch, "", "Keep a NodeMetric.")
    kube_resync_interval: float = _duration("5m", "Time between looks at what is not watched.")
    cluster_role: bool = _switch(
        "Run only the cluster role: the scheduler's extender, and webhooks."
    )
    extender_addr: tuple[str, int] = _setting(
        "127.0.0.1:9317", parse_address, "HOST:PORT", "The extender; mutual TLS unless on loopback."
    )
    webhook_addr: tuple[str, int] | None = _setting(
        "", parse_address, "HOST:PORT", "Serve the cluster role's admission webhooks."
    )
    scheduler_config: Path | None = _setting(
        "", parse_path, "FILE", "A KubeSchedulerConfiguration, for the cluster role's scoring."
    )
    descheduler_config: Path | None = _setting(
        "", parse_path, "FILE", "A DeschedulerConfiguration. Without one, no pod is migrated."
    )
    yarn_resource_managers: Mapping[str, tuple[str, ...]] | None = _setting(
        "", parse_resource_managers, "[ID=]URL,…", "Share Batch resources with these YARN clusters."
    )
    yarn_user: str = _setting("yarn", str, "NAME", "An administrator of those clusters.")
    cluster_role_name: str = _setting(
        "koordlet-cluster",
        parse_name,
        "NAME",
        "Of its Secret, Services and webhook configurations.",
    )
    lease_duration: float = _duration("15s", "How long a standby waits for a silent leader.")
    node_name: str | None = _setting("", str, "NAME", "By default $NODE_NAME, or the host's name.")
    nri_plugin_name: str = _setting("koordlet", str, "NAME", "The name to register under.")
    nri_plugin_index: str = _setting(
        "00", parse_two_digits, "NN", "Plugins are called in this order."
    )
    cgroup_root_dir: Path = _directory("/sys/fs/cgroup", "Where the host's cgroups are mounted.")
    sys_root_dir: Path = _directory("/sys", "Where the host's /sys is mounted.")
    sys_fs_root_dir: Path | None = _directory("", "Holds resctrl; by default fs in --sys-root-dir.")
    proc_root_dir: Path = _directory("/proc", "Where the host's /proc is mounted.")
    dev_root_dir: Path = _directory("/dev", "Where the host's /dev is mounted.")
    run_root_dir: Path = _directory("/run", "Where the host's /run is mounted, for D-Bus.")
    host_root_dir: Path = _directory("/", "Where the host's drivers, CDI specs and HAMi are seen.")
    var_lib_kubelet_dir: Path = _directory("/var/lib/kubelet", "Holds the kubelet's checkpoints.")
    device_plugins_dir: Path | None = _directory(
        "", "By default the host's /var/lib/kubelet/device-plugins."
    )
    kubelet_config: Path | None = _setting(
        "",
        parse_path,
        "FILE",
        "The kubelet's configuration; by default config.yaml in its directory.",
    )
    log_format: LogFormat = _setting(
        "text", lambda text: parse_choice(text, LogFormat), "text|json", "How to write logs."
    )
    log_level: LogLevel = _setting(
        "info", lambda text: parse_choice(text, LogLevel), "LEVEL", "debug, info, warning or error."
    )
    given: frozenset[str] = frozenset()  # the flags that did not fall back to their defaults
    has_service_account: bool = False

    @property
    def name_of_node(self) -> str:
        return self.node_name or os.environ.get("NODE_NAME") or os.uname().nodename.lower()

    @property
    def has_cluster(self) -> bool:
        return self.has_service_account or self.kubeconfig is not None

    @property
    def roots(self) -> HostRoots:
        resctrl = (self.sys_fs_root_dir or self.sys_root_dir / "fs") / "resctrl"
        terway = self.terway_dir or self.host_root_dir / "var/lib/terway/qos"
        return HostRoots(self.proc_root_dir, self.sys_root_dir, self.dev_root_dir, resctrl, terway)

    @property
    def options(self) -> Options:
        return self.options_beside(KoordinatorComponents())

    def options_beside(self, seen: KoordinatorComponents) -> Options:
        yields = self.local_allocation is Mode.AUTO and seen.scheduler
        usual = EvictBy.API if self.has_cluster else EvictBy.KILL
        return Options(
            gates=replace(self.feature_gates, cautious=seen.manager),
            ceded=self.cede or frozenset(),
            cgroup_root=self.kubelet_cgroup_root,
            keep_pinned_quota=self.disable_unset_cpu_quota,
            dry_run=self.dry_run,
            local_allocation=self.local_allocation is not Mode.OFF and not yields,
            min_shared_cpus=self.min_shared_cpus,
            numa_scoring=self.numa_scoring,
            numa_weights=self.numa_weights,
            device_scoring=self.device_scoring,
            bind_memory=self.bind_memory,
            own_devices=self.own_devices,
            restart_missed=_MODES[self.restart_missed],
            refuse_unisolated=_MODES[self.refuse_unisolated],
            evicts_by=usual if self.evict_by is EvictBy.AUTO else self.evict_by,
            protection=self.protection or (Protection.OFF if seen.manager else Protection.ON),
            protection_evicts=self.protection_evicts,
            trusted_namespaces=self.trusted_namespaces
            or frozenset({"kube-system", self.namespace}),
        )


FLAGS = {one.name.replace("_", "-"): one.metadata for one in fields(Settings) if one.metadata}


def variable_of(flag: str) -> str:
    return "KOORDLET_" + flag.upper().replace("-", "_")


def load(
    flags: Mapping[str, str], config: Path | None, environ: Mapping[str, str] = os.environ
) -> tuple[Settings, list[str]]:
    """Flags beat variables, which beat the file. Also returns warnings."""
    warnings: list[str] = []
    sources = _read_config(config, warnings) if config else {}
    for flag in FLAGS:
        if text := environ.get(variable_of(flag)):
            sources[flag] = variable_of(flag), text
    sources.update((flag, (f"--{flag}", text)) for flag, text in flags.items())
    sources = {flag: source for flag, source in sources.items() if source[1].strip()}
    given = frozenset(sources)
    has_account = False
    if "KUBERNETES_SERVICE_HOST" in environ:
        has_account = os.path.exists(in_pod.TOKEN)
        if not (has_account or "kubeconfig" in given):
            warnings.append(f"this pod has no {in_pod.TOKEN}, so its cluster is not used")
        for flag, text in in_pod.defaults():
            sources.setdefault(flag, (f"--{flag}", text))

    values: dict[str, Any] = {}
    for flag, about in FLAGS.items():
        place, text = sources.get(flag, (flag, about["default"]))
        try:
            values[flag.replace("-", "_")] = about["parse"](text.strip()) if text else None
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    settings = Settings(**values, given=given, has_service_account=has_account)
    _check_proxy(settings)
    return settings, warnings


def _check_proxy(settings: Settings) -> None:
    if not (path := settings.proxy_socket):
        return
    if settings.has_service_account:
        raise InputError(
            "--proxy-socket is not for a pod: the kubelet would need it to start that pod"
        )
    if settings.runtime_socket and os.path.realpath(settings.runtime_socket) == os.path.realpath(
        path
    ):
        raise InputError(f"--proxy-socket and --runtime-socket are both {path}")
    if settings.hook_server is Mode.ON:
        raise InputError(
            "--proxy-socket takes the place of koord-runtime-proxy; drop --hook-server"
        )


def _read_config(path: Path, warnings: list[str]) -> dict[str, tuple[str, str]]:
    try:
        parsed = parse_documents(read_input(path), warnings)
        documents = [decode(one, dict[str, Any]) for one in parsed]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    by_letters = {flag.replace("-", ""): flag for flag in FLAGS}  # so stateDir and state_dir work
    sources = {}
    for key, value in (item for document in documents for item in document.items()):
        if flag := by_letters.get(re.sub("[-_]", "", key.lower())):
            sources[flag] = f"{path}: {key}", _as_flag(value)
        else:
            warnings.append(f"{path}: {key}: unknown key, ignored{suggest(key, FLAGS)}")
    return sources


def _as_flag(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={_as_flag(one)}" for key, one in value.items())
    if isinstance(value, list):
        return ",".join(map(_as_flag, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
