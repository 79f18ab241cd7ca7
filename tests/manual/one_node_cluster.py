"""A real control plane for a tutorial, with one node whose kubelet is played by the test."""

from lab.downloads import conda_bin
from tests.manual.tutorial import koordlet_function
from tests.support.cluster import NAMESPACE, ClusterNode

NODE = "node-1"
_ACCOUNT = {
    "metadata": {
        "name": "koordlet",
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {
            "meta.helm.sh/release-name": "koordlet",
            "meta.helm.sh/release-namespace": NAMESPACE,
        },
    }
}
# No kubelet serves exec. So the target is looked up, and the command runs beside the daemon.
_KUBECTL = """
kubectl() {
    if [[ $3 == exec && $5 == -- && $6 == koordlet ]]; then
        command kubectl "$1" "$2" get "$4" >/dev/null
        koordlet_on_the_node "${@:7}"
    else
        command kubectl "$@"
    fi
}
"""


class OneNodeCluster:
    """The DaemonSet's pod is the real daemon, with the chart's account, on a fake machine."""

    def __init__(self, api, shell, daemon, runtime, cgroups):
        self._api = api
        for tier in ("burstable", "besteffort"):
            cgroups.make(f"/kubepods/{tier}")
        self._node = self._add_node(daemon, runtime, cgroups)
        api.start_controllers("daemonset")
        shell.add_program(api.bin / "kubectl")
        shell.add_program(conda_bin("helm-4", "kubernetes-helm=4") / "helm")
        shell.environment["KUBECONFIG"] = str(api.kubeconfig)
        shell.prelude += _KUBECTL + koordlet_function("koordlet_on_the_node", daemon.flags)
        shell.while_waiting = self._play_the_kubelet

    def _add_node(self, *machine):
        # The node needs a token of the chart's account. Helm adopts one that is marked as its own.
        self._api.kubectl("create", "namespace", NAMESPACE)
        self._api.create(f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts", _ACCOUNT)
        node = ClusterNode(self._api, NODE, *machine)
        node.patch("Node", {"metadata": {"labels": {"kubernetes.io/os": "linux"}}})
        return node

    def _play_the_kubelet(self):
        bound = self._api.request("GET", f"/api/v1/pods?fieldSelector=spec.nodeName={NODE}")
        for pod in bound["items"]:
            if "deletionTimestamp" in pod["metadata"]:
                self._remove(pod)
            elif pod["status"]["phase"] == "Pending":
                self._start(pod)

    def _start(self, pod):
        if pod["metadata"]["namespace"] == NAMESPACE:
            often = {"metricCollectPolicy": {"reportIntervalSeconds": 1}}  # and not each minute
            self._node.create("NodeMetric", spec=often)
            self._node.start()
        else:
            reply = self._node.run(pod, tier=pod["status"]["qosClass"].lower())
            assert not isinstance(reply, str), f"the node has refused the pod: {reply}"
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        self._api.request("PATCH", f"{_path_of(pod)}/status", {"status": status})

    def _remove(self, pod):
        sandbox, _ = self._node.running.pop(pod["metadata"]["name"])
        self._node.runtime.notify("StopPodSandbox", sandbox)
        self._api.request("DELETE", f"{_path_of(pod)}?gracePeriodSeconds=0")


def _path_of(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])
