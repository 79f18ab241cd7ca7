"""Names of labels, annotations and resources. "Ours" marks one that Koordinator lacks."""

from koordlet.api.device_types import GENERIC_TYPES, DeviceType

DOMAIN = "koordinator.sh/"  # the end of every prefix below

# Pod labels
QOS_CLASS = "koordinator.sh/qosClass"
PRIORITY_CLASS = "koordinator.sh/priority-class"
GPU_ISOLATION = "koordinator.sh/gpu-isolation-provider"
CORE_GROUP = "koordinator.sh/core-sched-group-id"
CORE_GROUP_IN_POSTS = "koordinator.sh/coreSchedulingGroup"
CORE_POLICY = "koordinator.sh/core-sched-policy"
EVICTION_ENABLED = "koordinator.sh/eviction-enabled"
SKIP_HOOKS = "runtimeproxy.koordinator.sh/skip-hookserver"
SUB_PRIORITY = "koordinator.sh/priority"
RESERVATION_IGNORED = "scheduling.koordinator.sh/reservation-ignored"
UNPREEMPTIBLE = "scheduling.koordinator.sh/disable-preemptible"
STANDS_FOR = "scheduling.koordinator.sh/stands-for"  # ours: the UID of a Reservation
LEADER = "scheduling.koordinator.sh/leader"  # ours: the cluster role's pod that holds the Lease

# Pod annotations: its requests
EXTENDED_RESOURCE_SPEC = "node.koordinator.sh/extended-resource-spec"
RESOURCE_SPEC = "scheduling.koordinator.sh/resource-spec"
NUMA_TOPOLOGY_SPEC = "scheduling.koordinator.sh/numa-topology-spec"
DEVICE_HINT = "scheduling.koordinator.sh/device-allocate-hint"
DEVICE_JOINT = "scheduling.koordinator.sh/device-joint-allocate"
GPU_PARTITION_SPEC = "scheduling.koordinator.sh/gpu-partition-spec"
CPU_QOS = "koordinator.sh/cpuQOS"
CPU_BURST = "koordinator.sh/cpuBurst"
MEMORY_QOS = "koordinator.sh/memoryQOS"
BLKIO_QOS = "koordinator.sh/blkioQOS"
NETWORK_QOS = "koordinator.sh/networkQOS"
RESCTRL = "node.koordinator.sh/resctrl"
OOM_SCORE = "koordinator.sh/oom-score-adj"
OOM_SCORES = "koordinator.sh/oom-score-adj-spec"
EVICTION_PRIORITY = "koordinator.sh/eviction-priority"
EVICTION_POLICY = "koordinator.sh/eviction-policy"
RESERVATION_AFFINITY = "scheduling.koordinator.sh/reservation-affinity"
EXACT_MATCH = "scheduling.koordinator.sh/exact-match-reservation"
ESTIMATE_FACTORS = "scheduling.koordinator.sh/load-estimated-scaling-factors"
ESTIMATE_AFTER_SCHEDULED = "scheduling.koordinator.sh/load-estimated-seconds-after-pod-scheduled"
ESTIMATE_AFTER_INITIALIZED = "scheduling.koordinator.sh/load-estimated-seconds-after-initialized"

# Pod annotations: what a scheduler gave it
RESOURCE_STATUS = "scheduling.koordinator.sh/resource-status"
DEVICE_ALLOCATED = "scheduling.koordinator.sh/device-allocated"
RESULTS = (RESOURCE_STATUS, DEVICE_ALLOCATED)
RESERVATION_ALLOCATED = "scheduling.koordinator.sh/reservation-allocated"
RETRY_AT = "scheduling.koordinator.sh/retry-at"  # ours: any change makes kube-scheduler try again
REJECTED_AT = "node.koordinator.sh/rejected-at"  # ours
EVICTED_AT = "node.koordinator.sh/evicted-at"  # ours
ALLOCATED_BY = "node.koordinator.sh/allocated-by"  # ours: the node itself wrote the results

# Pod annotations: the kubelet's
CONFIG_SOURCE = "kubernetes.io/config.source"  # "api", or where a static pod came from
CONFIG_MIRROR = "kubernetes.io/config.mirror"  # on a static pod's mirror: its UID in the runtime

# On a Reservation, and on a ClusterColocationProfile
RESERVATION_ORDER = "scheduling.koordinator.sh/reservation-order"
RESTRICTED_OPTIONS = "scheduling.koordinator.sh/reservation-restricted-options"
PRE_ALLOCATION_REQUIRED = "scheduling.koordinator.sh/pre-allocation-required"
ADOPTED_POD = "scheduling.koordinator.sh/adopted-pod"  # ours: its UID
SKIP_UPDATE_RESOURCES = "config.koordinator.sh/skip-update-resources"

# Elastic quotas: on a pod, on an ElasticQuota, and on an ElasticQuotaProfile
_QUOTA = "quota.scheduling.koordinator.sh/"
QUOTA_NAME = _QUOTA + "name"
QUOTA_PREEMPTIBLE = _QUOTA + "preemptible"
QUOTA_PARENT = _QUOTA + "parent"
QUOTA_IS_PARENT = _QUOTA + "is-parent"
QUOTA_IS_ROOT = _QUOTA + "is-root"
QUOTA_LENDS = _QUOTA + "allow-lent-resource"
QUOTA_TREE = _QUOTA + "tree-id"
QUOTA_PROFILE = _QUOTA + "profile"
QUOTA_BESIDE_DEFAULT_TREE = _QUOTA + "ignore-default-tree"
QUOTA_WEIGHT = _QUOTA + "shared-weight"
QUOTA_NAMESPACES = _QUOTA + "namespaces"
QUOTA_ALLOWED_NAMESPACES = _QUOTA + "allowed-namespaces"  # ours: whose pods may name it
QUOTA_TOTAL = _QUOTA + "total-resource"
QUOTA_RESOURCE_KEYS = _QUOTA + "resource-keys"
QUOTA_RUNTIME = _QUOTA + "runtime"
QUOTA_REQUEST = _QUOTA + "request"
QUOTA_CHILD_REQUEST = _QUOTA + "child-request"
QUOTA_GUARANTEED = _QUOTA + "guaranteed"
QUOTA_ALLOCATED = _QUOTA + "allocated"
QUOTA_FIRM_REQUEST = _QUOTA + "non-preemptible-request"
QUOTA_FIRM_USED = _QUOTA + "non-preemptible-used"

# Gangs: on a pod, or on a PodGroup
POD_GROUP = "pod-group.scheduling.sigs.k8s.io"
OLD_POD_GROUP = POD_GROUP + "/name"
OLD_GANG_MINIMUM = POD_GROUP + "/min-available"
OLD_GANG_POLICY = POD_GROUP + "/match-policy"
_GANG = "gang.scheduling.koordinator.sh/"
GANG_NAME = _GANG + "name"
GANG_MINIMUM = _GANG + "min-available"
GANG_WAIT = _GANG + "waiting-time"
GANG_MODE = _GANG + "mode"
GANG_GROUPS = _GANG + "groups"
GANG_POLICY = _GANG + "match-policy"
GANG_NETWORK = _GANG + "network-topology-spec"
GANG_NETWORK_INDEX = _GANG + "network-topology-index"
GANG_GATE = _GANG + "turn"  # ours: a scheduling gate

# Descheduling: on a pod, and on a PodMigrationJob
EVICT_ANYWAY = "descheduler.alpha.kubernetes.io/evict"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
EVICTION_COST = "scheduling.koordinator.sh/eviction-cost"
SOFT_EVICTION = "scheduling.koordinator.sh/soft-eviction"
MIGRATION_ROUTE = "scheduling.koordinator.sh/migration-route"  # ours: source, target and workload

# YARN: on a NodeManager's pod, or on its Node
YARN_NODE = "yarn.hadoop.apache.org/node-id"
YARN_CLUSTER = "yarn.hadoop.apache.org/cluster-id"
COMPONENT = "app.kubernetes.io/component"

# Labels of a Node or a Device
NUMA_POLICY = "node.koordinator.sh/numa-topology-policy"
CPU_BIND_POLICY = "node.koordinator.sh/cpu-bind-policy"
NUMA_STRATEGY = "node.koordinator.sh/numa-allocate-strategy"
GPU_VENDOR = "node.koordinator.sh/gpu-vendor"
GPU_MODEL = "node.koordinator.sh/gpu-model"
GPU_DRIVER_VERSION = "node.koordinator.sh/gpu-driver-version"
GPU_PARTITION_POLICY = "node.koordinator.sh/gpu-partition-policy"
NORMALIZATION_ENABLED = "node.koordinator.sh/cpu-normalization-enabled"
COLOCATION_RATIOS = {  # and the percentage in colocation-config that each replaces
    "node.koordinator.sh/cpu-reclaim-ratio": "cpu_reclaim_threshold_percent",
    "node.koordinator.sh/memory-reclaim-ratio": "memory_reclaim_threshold_percent",
    "node.koordinator.sh/mid-static-cpu-reserved-ratio": "mid_static_cpu_reserved_percent",
    "node.koordinator.sh/mid-static-memory-reserved-ratio": "mid_static_memory_reserved_percent",
}

# Annotations of a Node, a Device or a NodeResourceTopology
NODE_RESERVATION = "node.koordinator.sh/reservation"
SYSTEM_QOS_RESOURCE = "node.koordinator.sh/system-qos-resource"
AMPLIFICATION = "node.koordinator.sh/resource-amplification-ratio"
AMPLIFIED_BY = "node.koordinator.sh/amplified-by"  # ours: that ratio is not the operator's
RAW_ALLOCATABLE = "node.koordinator.sh/raw-allocatable"
USAGE_THRESHOLDS = "scheduling.koordinator.sh/usage-thresholds"
COLOCATION_STRATEGY = "node.koordinator.sh/colocation-strategy"
THIRD_PARTY_ALLOCATIONS = "node.koordinator.sh/thirdPartyAllocations"
ORIGIN_ALLOCATABLE = "node.koordinator.sh/originExtendedAllocatable"
NORMALIZATION_RATIO = "node.koordinator.sh/cpu-normalization-ratio"
NETWORK_BANDWIDTH = "node.koordinator.sh/network-bandwidth"
CPU_BASIC_INFO = "node.koordinator.sh/cpu-basic-info"
PUBLISHED = "node.koordinator.sh/published"  # ours: what we put on a Node, and so may remove
DISCOVERED = "node.koordinator.sh/discovered"  # ours: a Device's entries before anyone's edits
GPU_PARTITIONS = "scheduling.koordinator.sh/gpu-partitions"
CPU_TOPOLOGY = "node.koordinator.sh/cpu-topology"
ISOLATED_CPUS = "node.koordinator.sh/isolated-cpus"  # ours
L3_CACHES = "node.koordinator.sh/l3-caches"  # ours: Koordinator does not report them
POD_CPU_ALLOCS = "node.koordinator.sh/pod-cpu-allocs"
SHARED_POOLS = "node.koordinator.sh/cpu-shared-pools"
BE_SHARED_POOLS = "node.koordinator.sh/be-cpu-shared-pools"
CPU_MANAGER_POLICY = "kubelet.koordinator.sh/cpu-manager-policy"

# Resources. Unlike plain `cpu`, the extended CPU resources count millicores.
CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
HUGEPAGES = "hugepages-"  # and a size, such as "2Mi"
BATCH_CPU = "kubernetes.io/batch-cpu"
BATCH_MEMORY = "kubernetes.io/batch-memory"
MID_CPU = "kubernetes.io/mid-cpu"
MID_MEMORY = "kubernetes.io/mid-memory"
ANY_CPU = (CPU, BATCH_CPU, MID_CPU)
ANY_MEMORY = (MEMORY, BATCH_MEMORY, MID_MEMORY)

# Device resources. 100 is one whole device.
GPU = DeviceType.GPU.definition.resource
GPU_CORE = "koordinator.sh/gpu-core"
GPU_RATIO = "koordinator.sh/gpu-memory-ratio"
GPU_MEMORY = "koordinator.sh/gpu-memory"  # bytes
GPU_SHARED = "koordinator.sh/gpu.shared"  # a number of cards
WHOLE_GPUS = ("nvidia.com/gpu", "amd.com/gpu", "dcu.com/gpu")  # numbers of cards too
ANY_GPU = (*WHOLE_GPUS, GPU, GPU_CORE, GPU_RATIO, GPU_MEMORY, GPU_SHARED)
RDMA = DeviceType.RDMA.definition.resource
GENERIC_DEVICES = tuple(kind.definition.resource for kind in GENERIC_TYPES)
ANY_DEVICE = (*ANY_GPU, *GENERIC_DEVICES)

# Names that older Koordinator releases and its posts use, and the present name for each.
RESOURCE_ALIASES = {
    "koordinator.sh/gpu-shared": GPU_SHARED,
    **{
        name.replace(DOMAIN, "kubernetes.io/"): name
        for name in (GPU, GPU_CORE, GPU_RATIO, GPU_MEMORY, *GENERIC_DEVICES)
        if name.startswith(DOMAIN)
    },
}
