"""How Koordinator's DaemonSet starts the daemon."""

# Where Koordinator's chart mounts what; True is read-only.
MOUNTS = {
    "/host-cgroup/": ("/sys/fs/cgroup/", False),
    "/host-sys-fs/": ("/sys/fs/", False),
    "/host-var-run/": ("/var/run/", True),
    "/host-run/": ("/run/", True),
    "/host-var-run-koordlet/": ("/var/run/koordlet", False),
    "/prediction-checkpoints": ("/var/run/koordlet/prediction-checkpoints", False),
    "/host-sys/": ("/sys/", True),
    "/etc/kubernetes/": ("/etc/kubernetes/", True),
    "/host-etc-hookserver/": ("/etc/runtime/hookserver.d/", False),
    "/var/lib/kubelet": ("/var/lib/kubelet/", True),
    "/dev": ("/dev", False),
}
FLAGS = [
    "-addr=:9316",
    "-cgroup-root-dir=/host-cgroup/",
    "-feature-gates=BECPUEvict=true,BEMemoryEvict=true,CgroupReconcile=true,Accelerators=true",
    "-runtime-hooks-host-endpoint=/var/run/koordlet/koordlet.sock",
    "--logtostderr=true",
    "--v=4",
]
FLAGS_WITH_NO_EFFECT = ["logtostderr"]
