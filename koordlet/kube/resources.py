"""The kinds of object that koordlet reads or writes."""

from dataclasses import dataclass

# The cluster role stands for koord-scheduler's own, so that the two never allocate side by side.
SCHEDULER_LEASE = "koord-scheduler"

MANAGER_LEASE = "koordinator-manager"


@dataclass(frozen=True, slots=True)
class Resource:
    kind: str
    plural: str
    group: str = ""
    version: str = "v1"

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".lstrip("/")

    def path(self, namespace: str, *rest: str) -> str:
        scope = ("namespaces", namespace) if namespace else ()
        parts = "apis" if self.group else "api", self.api_version, *scope, self.plural, *rest
        return "/" + "/".join(filter(None, parts))

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")


class _NonResource(Resource):
    def path(self, namespace: str, *rest: str) -> str:
        return f"/{self.plural}"


SERVER_VERSION = _NonResource("Info", "version")
POD = Resource("Pod", "pods")
NODE = Resource("Node", "nodes")
CONFIG_MAP = Resource("ConfigMap", "configmaps")
EVENT = Resource("Event", "events")
NAMESPACE = Resource("Namespace", "namespaces")
SECRET = Resource("Secret", "secrets")
LIMIT_RANGE = Resource("LimitRange", "limitranges")
RESOURCE_QUOTA = Resource("ResourceQuota", "resourcequotas")
PRIORITY_CLASS = Resource("PriorityClass", "priorityclasses", "scheduling.k8s.io")
LEASE = Resource("Lease", "leases", "coordination.k8s.io")
NODE_SLO = Resource("NodeSLO", "nodeslos", "slo.koordinator.sh", "v1alpha1")
NODE_METRIC = Resource("NodeMetric", "nodemetrics", "slo.koordinator.sh", "v1alpha1")
DEVICE = Resource("Device", "devices", "scheduling.koordinator.sh", "v1alpha1")
RESERVATION = Resource("Reservation", "reservations", "scheduling.koordinator.sh", "v1alpha1")
PROFILE = Resource(
    "ClusterColocationProfile", "clustercolocationprofiles", "config.koordinator.sh", "v1alpha1"
)
QUOTA = Resource("ElasticQuota", "elasticquotas", "scheduling.sigs.k8s.io", "v1alpha1")
POD_GROUP = Resource("PodGroup", "podgroups", "scheduling.sigs.k8s.io", "v1alpha1")
QUOTA_PROFILE = Resource(
    "ElasticQuotaProfile", "elasticquotaprofiles", "quota.koordinator.sh", "v1alpha1"
)
MIGRATION = Resource("PodMigrationJob", "podmigrationjobs", "scheduling.koordinator.sh", "v1alpha1")
NETWORK_TOPOLOGY = Resource(
    "ClusterNetworkTopology", "clusternetworktopologies", "scheduling.koordinator.sh", "v1alpha1"
)
BUDGET = Resource("PodDisruptionBudget", "poddisruptionbudgets", "policy")
RESOURCE_SLICES = tuple(  # Kubernetes 1.34, 1.33 and 1.32
    Resource("ResourceSlice", "resourceslices", "resource.k8s.io", version)
    for version in ("v1", "v1beta2", "v1beta1")
)
RESOURCE_SLICE = RESOURCE_SLICES[0]
RESOURCE_CLAIM = Resource("ResourceClaim", "resourceclaims", "resource.k8s.io")
DEVICE_CLASS = Resource("DeviceClass", "deviceclasses", "resource.k8s.io")
WORKLOADS = tuple(
    Resource(kind, f"{kind.lower()}s", "apps")
    for kind in ("Deployment", "ReplicaSet", "StatefulSet")
)
TOPOLOGY = Resource(
    "NodeResourceTopology", "noderesourcetopologies", "topology.node.k8s.io", "v1alpha1"
)
