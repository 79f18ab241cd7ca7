"""Translate Koordinator's command line, whose Go-style flags have one dash or two."""

from collections.abc import Sequence

from koordlet.api.errors import InputError
from koordlet.settings.settings import FLAGS
from koordlet.settings.values import parse_switch

_RENAMED = {
    "hami-core-library-directory-path": "hami-library",
    "runtime-hooks-reconcile-interval": "reconcile-interval",
    "runtime-hooks-nri-plugin-name": "nri-plugin-name",
    "runtime-hooks-nri-plugin-index": "nri-plugin-index",
    "configmap-namespace": "namespace",
    "containerd-endpoint": "runtime-socket",
    "remote-runtime-service-endpoint": "runtime-socket",
    "koord-runtimeproxy-endpoint": "proxy-socket",
    "docker-endpoint": "docker-socket",
    "collect-res-used-interval": "sample-interval",
    "collect-sys-metric-outdated-interval": "sample-expiry",
    "metric-expire-seconds": "history",
    "psi-collector-interval": "detail-interval",
    "cpi-collector-interval": "perf-interval",
    "collect-cpi-timewindow": "perf-window",
    "cpu-evict-cool-time-seconds": "cpu-evict-cool-time",
    "memory-evict-cool-time-seconds": "memory-evict-cool-time",
}
_SOCKET_PARTS = {"var-run-root-dir": "/var/run", "runtime-hooks-nri-socket-path": "nri/nri.sock"}
_NICS = "--network-interface="
_ONLY_BY_API = "only-evict-by-api"
_DEBUG_VERBOSITY = 5  # Koordinator's chart always passes --v=4

# These flags are accepted and have no effect. The switches take no separate value.
_IGNORED_SWITCHES = [
    "add_dir_header",
    "alsologtostderr",
    "disable-query-kubelet-config",
    "enable-nri-runtime-hook",
    "enable-pagecache-collector",
    "enable-pod-taskids",
    "enable-pprof",
    "enable-resctrl-collector",
    "kubelet-insecure-tls",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
    "tsdb-enable-prometheus-metric",
    "xpu-enforce-collect-from-device-infos",
]
_IGNORED = [
    "coldpage-collector-interval",
    "cpu-evict-interval-seconds",
    "cpu-suppress-interval-seconds",
    "default-runtime-type",
    "kube-api-burst",
    "kube-api-qps",
    "kubelet-preferred-address-type",
    "kubelet-read-only-port",
    "kubelet-sync-interval",
    "kubelet-sync-timeout",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "memory-evict-interval-seconds",
    "metric-gc-interval-seconds",
    "node-topology-sync-interval",
    "pouch-endpoint",
    "pprof-addr",
    "qos-extension-plugins",
    "reconcile-interval-seconds",
    "report-interval",
    "resctrl-collector-interval",
    "resource-force-update-seconds",
    "stderrthreshold",
    "vmodule",
]
_IGNORED_FAMILIES = ("audit-", "collect-", "prediction-", "runtime-hooks-", "tsdb-")


def translate(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the arguments of `run` in our spelling, and the flags that have no effect."""
    ours = []
    ignored = []
    socket_parts = {}
    pending = list(arguments)
    while pending:
        argument = pending.pop(0)
        name, equals, value = argument.lstrip("-").partition("=")
        name = _RENAMED.get(name, name)
        is_ours = name in FLAGS or name == "config"
        if not argument.startswith("-") or not (is_ours or _is_koordinators(name)):
            ours.append("--help" if argument == "-help" else argument)
        elif name == _ONLY_BY_API:  # false is Koordinator's default, so it asks for nothing
            ours += ["--evict-by=api"] * (not equals or _is_true(name, value))
        elif name in _IGNORED_SWITCHES:
            ignored.append(name)
        elif name in FLAGS and FLAGS[name].is_switch:
            ours.append(f"--{name}" if not equals or _is_true(name, value) else f"--no-{name}")
        else:
            if not equals and not pending:
                raise InputError(f"--{name} needs a value")
            value = value if equals else pending.pop(0)
            if is_ours:
                ours.append(f"--{name}={value}")
            elif name in _SOCKET_PARTS:
                socket_parts[name] = value
            elif name != "v":
                ignored.append(name)
            elif value.isdecimal() and int(value) >= _DEBUG_VERBOSITY:
                ours.insert(0, "--log-level=debug")
    # --network-interface may be repeated, once for each NIC.
    if len(nics := [word for word in ours if word.startswith(_NICS)]) > 1:
        ours.append(_NICS + ",".join(word.removeprefix(_NICS) for word in nics))
    if socket_parts:  # first, so that --nri-socket wins
        ours.insert(0, "--nri-socket=" + "/".join({**_SOCKET_PARTS, **socket_parts}.values()))
    return ours, list(dict.fromkeys(ignored))


def _is_koordinators(name: str) -> bool:
    known = (*_IGNORED, *_IGNORED_SWITCHES, *_SOCKET_PARTS, _ONLY_BY_API, "v")
    return name in known or name.startswith(_IGNORED_FAMILIES)


def _is_true(name: str, value: str) -> bool:
    try:
        return parse_switch(value)
    except InputError as error:
        raise InputError(f"--{name}: {error}") from None
