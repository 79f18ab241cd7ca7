"""Every setting. Each is a flag, a KOORDLET_* variable and a key of the --config file."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from koordlet.api.colocation import MemoryPolicy
from koordlet.api.duration import parse_delay
from koordlet.api.errors import InputError
from koordlet.api.gates import Gates
from koordlet.api.placement import Scoring
from koordlet.collectors.options import ColdMode
from koordlet.host.files import HostRoots
from koordlet.model.cluster import KoordinatorComponents
from koordlet.model.device import Isolation
from koordlet.model.node import EvictBy, Mode, Options, Protection
from koordlet.qos.registry import parse_gates
from koordlet.runtimeproxy.hook_servers.registry import FailurePolicy
from koordlet.settings import in_pod
from koordlet.settings.config_file import GivenValue, read_config
from koordlet.settings.flags import Flag, Subject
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
    parse_name,
    parse_names,
    parse_on_off,
    parse_paths,
    parse_protection,
    parse_resource_managers,
    parse_two_digits,
    parse_weights,
)

_MODES = {None: Mode.AUTO, True: Mode.ON, False: Mode.OFF}  # for a switch that has no default
_STRATEGIES = "LeastAllocated|MostAllocated"

GENERAL = Subject("General")
PROTECTION = Subject("Protection, QoS and eviction")
RUNTIME = Subject("Container runtime")
PROXIES = Subject("Proxies and hook servers")
ALLOCATION = Subject("CPU and NUMA allocation")
DEVICES = Subject("GPUs and other devices")
KUBERNETES = Subject("Kubernetes")
CLUSTER_ROLE = Subject("The cluster role")
COLLECTORS = Subject("Collectors")
PREDICTION = Subject("Peak prediction")
KUBELET = Subject("The kubelet")
HOST = Subject("Host paths")


@dataclass(frozen=True, slots=True)
class Settings:
    """The value of each flag. The field `state_dir` is the flag --state-dir."""

    slo_file: Path | None = GENERAL.file("", "The policy file. It is reloaded when it changes.")
    state_dir: Path = GENERAL.directory(
        "/var/lib/koordlet",
        "The directory for the journal, the allocation ledger and the control socket.",
    )
    addr: tuple[str, int] = GENERAL.value(
        "127.0.0.1:9316",
        parse_address,
        "HOST:PORT",
        "The address that serves /metrics, /healthz and /readyz, read-only. In a pod, the"
        " default is :9316.",
    )
    node_name: str | None = GENERAL.value(
        "",
        str,
        "NAME",
        "The name of this node's Node object, also used in metrics. By default it is $NODE_NAME,"
        " or else the host's name.",
    )
    feature_gates: Gates = GENERAL.value(
        "AllBeta=true",
        parse_gates,
        "NAME=BOOL,...",
        "Feature gates. NAME=false switches a feature off and undoes it. NAME=true turns on what"
        " is off by default, such as CPICollector, ColdPageCollector and the eviction gates."
        " AllAlpha=true turns on all of Koordinator's alpha gates, those collectors among them.",
    )
    dry_run: bool = GENERAL.switch("false", "Decide and explain, but change nothing.")
    reconcile_interval: float = GENERAL.duration(
        "10s", "The time between the passes that repair drift."
    )
    log_format: LogFormat = GENERAL.choice(
        "text", LogFormat, "The format of the log. json writes one object a line."
    )
    log_level: LogLevel = GENERAL.choice(
        "info", LogLevel, "The least severe level that is logged. debug adds each hook's time."
    )

    protection: Protection | None = PROTECTION.value(
        "",
        parse_protection,
        "on|observe|off",
        "Protect services from batch work. observe only reports what it would do. The default is"
        " on, or off beside koord-manager.",
    )
    protection_evicts: bool = PROTECTION.switch(
        "true", "Let protection evict batch pods when services need their memory."
    )
    trusted_namespaces: frozenset[str] | None = PROTECTION.value(
        "",
        parse_names,
        "NAME,...",
        "The namespaces whose pods may ask for settings that could hurt other pods. By default"
        " they are kube-system and --namespace.",
    )
    refuse_unisolated: bool | None = PROTECTION.switch(
        "",
        "Refuse every pod that asks for core isolation and cannot have it."
        " --no-refuse-unisolated refuses none. By default such a pod is refused if the kernel"
        " lacks core scheduling.",
    )
    disable_unset_cpu_quota: bool = PROTECTION.switch(
        "false", "Keep the CPU quota of pods that have pinned CPUs."
    )
    evict_by: EvictBy = PROTECTION.choice(
        "auto",
        EvictBy,
        "How to evict a pod: through the Eviction API, by killing its containers, or by killing"
        " them if the API refuses. auto is api in a cluster, and kill elsewhere.",
    )
    cpu_evict_cool_time: float = PROTECTION.value(
        "20s", parse_delay, "DURATION", "The pause after an eviction for CPU or I/O."
    )
    memory_evict_cool_time: float = PROTECTION.value(
        "4s", parse_delay, "DURATION", "The pause after an eviction for memory."
    )
    network_interface: tuple[str, ...] | None = PROTECTION.value(
        "",
        parse_interfaces,
        "NAME,...",
        "The NICs to shape and to protect. By default they are those of the default routes.",
    )
    terway_dir: Path | None = PROTECTION.directory(
        "",
        "The directory from which Terway QoS reads its files. By default it is the host's"
        " /var/lib/terway/qos.",
    )

    nri_socket: Path = RUNTIME.socket(
        "/var/run/nri/nri.sock",
        "The runtime's NRI socket. The daemon waits for it if it is absent.",
    )
    runtime_socket: Path | None = RUNTIME.socket(
        "", "The runtime's CRI socket. By default it is the one beside the NRI socket."
    )
    nri_plugin_name: str = RUNTIME.value(
        "koordlet", str, "NAME", "The name under which the NRI plugin registers."
    )
    nri_plugin_index: str = RUNTIME.value(
        "00",
        parse_two_digits,
        "NN",
        "The NRI plugin's index. The runtime calls plugins in order of index.",
    )
    cede: frozenset[str] | None = RUNTIME.value(
        "",
        parse_fields,
        "FIELD,...",
        f"Fields to leave to another NRI plugin: any of {', '.join(CEDABLE)}.",
    )
    docker_socket: Path | None = RUNTIME.socket(
        "", "Docker's socket. By default it is docker.sock in --run-root-dir."
    )

    proxy_socket: Path | None = PROXIES.socket(
        "", "Serve the CRI proxy on this socket. By default the proxy is off."
    )
    hook_timeout: float = PROXIES.duration(
        "2s", "How long the CRI proxy waits for each hook server."
    )
    hook_server: Mode = PROXIES.mode(
        "Be a hook server for koord-runtime-proxy. auto does so if that proxy is on the node, or"
        " if --runtime-hooks-addr is given."
    )
    runtime_hooks_addr: Path = PROXIES.socket(
        "/var/run/koordlet/koordlet.sock", "The hook server's socket, as the daemon sees it."
    )
    runtime_hooks_host_endpoint: Path | None = PROXIES.socket(
        "",
        "The hook server's socket, as the host sees it. By default it is --runtime-hooks-addr,"
        " or in a pod /var/run/koordlet/koordlet.sock.",
    )
    runtime_hooks_config_path: Path = PROXIES.directory(
        "/etc/runtime/hookserver.d", "The directory in which hook servers register."
    )
    runtime_hooks_failure_policy: FailurePolicy = PROXIES.choice(
        "Ignore",
        FailurePolicy,
        "What a fault in koordlet does to a proxied call. Ignore passes the call on, and Fail"
        " refuses it.",
    )
    pod_resources_proxy_path: Path = PROXIES.directory(
        "/var/run/koordlet/pod-resources",
        "The directory for the pod-resources proxy's kubelet.sock. Giving this flag turns the"
        " proxy on, as does the PodResourcesProxy gate.",
    )

    local_allocation: Mode = ALLOCATION.mode(
        "Allocate CPUs and devices on the node, for pods that no scheduler has allocated for."
        " auto is on until koord-scheduler or the cluster role is seen."
    )
    min_shared_cpus: int = ALLOCATION.value(
        "1", parse_count, "N", "How many CPUs allocation always leaves in the shared pool."
    )
    numa_scoring: Scoring = ALLOCATION.value(
        "LeastAllocated",
        Scoring.parse,
        _STRATEGIES,
        "How to choose among NUMA nodes. LeastAllocated spreads pods, and MostAllocated fills"
        " one NUMA node after another.",
    )
    numa_weights: dict[str, int] = ALLOCATION.value(
        "cpu=1,memory=1",
        parse_weights,
        "RESOURCE=N,...",
        "Each resource's weight in a NUMA node's score, such as cpu=2,memory=1,batch-cpu=0. A"
        " resource that is not named has the weight 1.",
    )
    bind_memory: Mode = ALLOCATION.mode(
        "Bind a pod's memory to its NUMA nodes with cpuset.mems. auto does so under the"
        " Restricted and SingleNUMANode policies."
    )

    own_devices: Mode = DEVICES.mode(
        "Allocate this node's devices. auto leaves a device plugin's cards alone, on also takes"
        " a plugin's idle cards, and off leaves all devices alone."
    )
    dra: bool = DEVICES.value(
        "off",
        parse_on_off,
        "on|off",
        "Serve this node's GPUs, RDMA NICs and whole cores as a DRA driver. Its GPUs and NICs are"
        " then no longer extended resources.",
    )
    device_scoring: Scoring | None = DEVICES.value(
        "",
        Scoring.parse,
        _STRATEGIES,
        "How to choose a device for a share. By default GPU shares are packed and NIC shares are"
        " spread.",
    )
    restart_missed: bool | None = DEVICES.switch(
        "",
        "Restart every container that started without its devices. --no-restart-missed restarts"
        " none. By default they are restarted where that is safe.",
    )
    nvidia_driver_root: Path | None = DEVICES.directory(
        "",
        "The root under which NVIDIA's driver and NVML are installed. By default the usual"
        " places are tried.",
    )
    xid_recovery: float = DEVICES.duration(
        "5m", "How long a GPU stays unhealthy after a critical Xid error."
    )
    xpu_device_infos_dir: Path = DEVICES.directory(
        "/var/run/koordlet/xpu-device-infos",
        "The directory of files that describe other accelerators.",
    )
    cdi_spec_dirs: tuple[Path, ...] = DEVICES.value(
        "/etc/cdi,/var/run/cdi",
        parse_paths,
        "DIR,...",
        "The directories of CDI specs. They must be the ones that the runtime reads. The specs of"
        " ResourceClaims are written to the last.",
    )
    hami_library: Path = DEVICES.file(
        Isolation().library, "HAMi-core's library, which holds a container to its share of a GPU."
    )
    hami_lock_dir: Path = DEVICES.directory(
        Isolation().lock_dir,
        "The lock directory that HAMi-core's containers share. It is made if the library exists."
        " The systemd install moves it to the state directory.",
    )

    kubeconfig: Path | None = KUBERNETES.file(
        "",
        "The kubeconfig of the cluster to join. In a pod, the default is the pod's service"
        " account. The daemon never reads ~/.kube/config by itself.",
    )
    namespace: str = KUBERNETES.value(
        "koordinator-system",
        parse_name,
        "NAME",
        "The namespace of the policy ConfigMap, and of Koordinator's Leases.",
    )
    configmap_name: str = KUBERNETES.value(
        "slo-controller-config",
        parse_name,
        "NAME",
        "The name of the ConfigMap that holds the cluster's policy.",
    )
    local_manager: Mode = KUBERNETES.mode(
        "Publish this node's Batch, Mid and device resources. auto is on until koord-manager is"
        " seen, and off withdraws them."
    )
    mid_caps_sum: bool = KUBERNETES.switch(
        "false",
        "Calculate Mid resources as Koordinator does after 1.6, where the threshold caps the sum.",
    )
    end_refused: bool = KUBERNETES.switch(
        "true", "Fail a pod that the node refuses, if a controller will replace it."
    )
    evict_refused: bool = KUBERNETES.switch(
        "false", "Evict a pod that the node refuses, instead of failing it."
    )
    enable_node_metric_report: bool = KUBERNETES.switch(
        "true", "Report this node's usage in a NodeMetric."
    )
    kube_resync_interval: float = KUBERNETES.duration(
        "5m", "The time between checks of Leases, and of reports that have not changed."
    )

    cluster_role: bool = CLUSTER_ROLE.switch(
        "false",
        "Run only the cluster role: the scheduler extender, its controllers and the webhooks.",
    )
    extender_addr: tuple[str, int] = CLUSTER_ROLE.value(
        "127.0.0.1:9317",
        parse_address,
        "HOST:PORT",
        "The address at which the leader serves the scheduler extender: with plain HTTP on"
        " loopback, and with mutual TLS elsewhere.",
    )
    webhook_addr: tuple[str, int] | None = CLUSTER_ROLE.value(
        "",
        parse_address,
        "HOST:PORT",
        "Serve the admission webhooks at this address, over TLS. By default they are off.",
    )
    scheduler_config: Path | None = CLUSTER_ROLE.file(
        "", "A KubeSchedulerConfiguration with the settings for scoring, quotas and gangs."
    )
    descheduler_config: Path | None = CLUSTER_ROLE.file(
        "", "A DeschedulerConfiguration. Without one, no pod is migrated."
    )
    yarn_resource_managers: Mapping[str, tuple[str, ...]] | None = CLUSTER_ROLE.value(
        "",
        parse_resource_managers,
        "[ID=]URL,...",
        "The web addresses of the YARN ResourceManagers that share Batch resources. With several"
        " YARN clusters, put each one's id in front.",
    )
    yarn_user: str = CLUSTER_ROLE.value(
        "yarn", str, "NAME", "The YARN administrator as whom ResourceManagers are called."
    )
    cluster_role_name: str = CLUSTER_ROLE.value(
        "koordlet-cluster",
        parse_name,
        "NAME",
        "The name of the cluster role's Secret, its webhook configurations and their Service."
        " The extender's Service ends in -leader, and $POD_NAME says which pod to label for it.",
    )
    lease_duration: float = CLUSTER_ROLE.duration(
        "15s", "How long a standby replica waits for a silent leader."
    )

    sample_interval: float = COLLECTORS.duration(
        "1s", "The time between readings of CPU and memory use."
    )
    detail_interval: float = COLLECTORS.duration(
        "10s",
        "The time between readings of pressure, disks, the network, NUMA nodes, caches and GPUs.",
    )
    sample_expiry: float = COLLECTORS.duration(
        "10s", "How long a sample is still served once the next one is overdue."
    )
    history: float = COLLECTORS.duration(
        "30m", "How long a sample counts towards means and percentiles."
    )
    memory_policy: MemoryPolicy | None = COLLECTORS.choice(
        "",
        MemoryPolicy,
        "What counts as memory in use. By default the ConfigMap says, or else it is"
        " usageWithoutPageCache.",
    )
    cold_memory: ColdMode = COLLECTORS.choice(
        "auto", ColdMode, "The mechanism that finds cold memory."
    )
    cold_age: float = COLLECTORS.duration(
        "2m",
        "How long memory must be untouched to count as cold. It is also the pause between scans.",
    )
    scan_budget: float = COLLECTORS.value(
        "10m",
        parse_cores,
        "CPU",
        "The CPU that cold memory scans may use. Perf events may use as much again.",
    )
    perf_events: tuple[tuple[str, ...], ...] | None = COLLECTORS.value(
        "",
        parse_event_groups,
        "NAME[+NAME],...",
        "Perf events to count beside cycles and instructions. + joins events into a group.",
    )
    perf_interval: float = COLLECTORS.duration(
        "1m",
        "The time between rounds of counting perf events. Each container is counted once a round.",
    )
    perf_window: float = COLLECTORS.duration(
        "10s", "The longest time for which a container's perf events are counted in one round."
    )
    perf_descriptors: int = COLLECTORS.value(
        "4096", parse_count, "N", "The most file descriptors that perf events hold at once."
    )

    prediction_training_interval: float = PREDICTION.duration(
        "1m", "The time between the samples that train the prediction models."
    )
    prediction_cold_start_duration: float = PREDICTION.value(
        "24h", parse_delay, "DURATION", "How long a pod is watched before its peak is predicted."
    )
    prediction_safety_margin_percent: int = PREDICTION.value(
        "10", parse_count, "N", "The percentage that is added to each predicted peak."
    )
    prediction_cpu_histogram_decay_halflife: float = PREDICTION.duration(
        "12h", "The time in which the weight of a CPU sample halves."
    )
    prediction_memory_histogram_decay_halflife: float = PREDICTION.duration(
        "24h", "The time in which the weight of a memory sample halves."
    )
    prediction_model_expiration_duration: float = PREDICTION.duration(
        "30m", "How long a pod's prediction model is kept after the pod has gone."
    )
    prediction_model_checkpoint_interval: float = PREDICTION.duration(
        "10m", "The time between saves of the prediction models."
    )

    kubelet_cgroup_root: str | None = KUBELET.value(
        "",
        parse_cgroup,
        "CGROUP",
        "The cgroup that holds kubepods. When it is given, no pod outside it is touched. By"
        " default it is discovered.",
    )
    var_lib_kubelet_dir: Path = KUBELET.directory(
        "/var/lib/kubelet",
        "The directory with the kubelet's checkpoints, and in which DRA drivers register. Unless"
        " this flag is given, the kubelet's own --root-dir wins.",
    )
    device_plugins_dir: Path | None = KUBELET.directory(
        "",
        "The directory with the device plugins' checkpoint. By default it is the host's"
        " /var/lib/kubelet/device-plugins, which the kubelet uses whatever its own directory is.",
    )
    kubelet_config: Path | None = KUBELET.file(
        "",
        "The kubelet's configuration, which is read for its topology policy and reserved CPUs."
        " By default it is the file that the kubelet's command line names, or else config.yaml in"
        " its directory. With this flag or --var-lib-kubelet-dir, that command line is not read.",
    )

    cgroup_root_dir: Path = HOST.directory(
        "/sys/fs/cgroup",
        "Where the host's cgroups are mounted. In a pod, the default is /host-cgroup if it exists.",
    )
    sys_root_dir: Path = HOST.directory(
        "/sys", "Where the host's /sys is mounted. In a pod, the default is /host-sys if it exists."
    )
    sys_fs_root_dir: Path | None = HOST.directory(
        "",
        "The directory that holds resctrl. By default it is fs in --sys-root-dir, or in a pod"
        " /host-sys-fs if it exists.",
    )
    proc_root_dir: Path = HOST.directory("/proc", "Where the host's /proc is mounted.")
    dev_root_dir: Path = HOST.directory("/dev", "Where the host's /dev is mounted.")
    run_root_dir: Path = HOST.directory(
        "/run",
        "Where the host's /run is mounted, for D-Bus. In a pod, the default is /host-run if it"
        " exists.",
    )
    host_root_dir: Path = HOST.directory(
        "/",
        "The root under which the host's GPU driver, CDI specs and HAMi-core are seen. In a pod,"
        " the default is /proc/1/root.",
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
        """Resolve the `auto` settings, given which of Koordinator's components have been seen."""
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
            dra=self.dra,
            restart_missed=_MODES[self.restart_missed],
            refuse_unisolated=_MODES[self.refuse_unisolated],
            evicts_by=usual if self.evict_by is EvictBy.AUTO else self.evict_by,
            protection=self.protection or (Protection.OFF if seen.manager else Protection.ON),
            protection_evicts=self.protection_evicts,
            trusted_namespaces=self.trusted_namespaces
            or frozenset({"kube-system", self.namespace}),
        )


FLAGS: dict[str, Flag] = {
    one.name.replace("_", "-"): one.metadata["flag"] for one in fields(Settings) if one.metadata
}


def variable_of(flag: str) -> str:
    return "KOORDLET_" + flag.upper().replace("-", "_")


def load(
    flags: Mapping[str, str], config: Path | None, environ: Mapping[str, str] = os.environ
) -> tuple[Settings, list[str]]:
    """Return the settings and any warnings. Flags override variables, which override the file."""
    warnings: list[str] = []
    sources = read_config(config, FLAGS, warnings) if config else {}
    for flag in FLAGS:
        if text := environ.get(variable_of(flag)):
            sources[flag] = GivenValue(variable_of(flag), text)
    sources.update((flag, GivenValue(f"--{flag}", text)) for flag, text in flags.items())
    sources = {flag: source for flag, source in sources.items() if source.text.strip()}
    given = frozenset(sources)
    has_account = False
    if "KUBERNETES_SERVICE_HOST" in environ:
        has_account = os.path.exists(in_pod.TOKEN)
        if not (has_account or "kubeconfig" in given):
            warnings.append(f"this pod has no {in_pod.TOKEN}, so its cluster is not used")
        for flag, text in in_pod.defaults():
            sources.setdefault(flag, GivenValue(f"--{flag}", text))

    values: dict[str, Any] = {}
    for flag, about in FLAGS.items():
        source = sources.get(flag, GivenValue(flag, about.default))
        try:
            values[flag.replace("-", "_")] = (
                about.parse(source.text.strip()) if source.text else None
            )
        except InputError as error:
            raise InputError(f"{source.place}: {error}") from None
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
