# The comment above each value is its description in docs/reference/chart-values.md and in
# values.schema.json. After a change, run `make manifests docs`.

image:
  # The image's repository. Build the image from `deploy/Containerfile`, and push it to your registry.
  repository: koordlet
  # The image's tag. If it is empty, the chart's `appVersion` is used.
  tag: ""
  # The image's pull policy.
  pullPolicy: IfNotPresent
  # The `imagePullSecrets` of the chart's pods.
  pullSecrets: []

# Install the CRDs that are missing. The chart upgrades those that it made, and never removes one.
installCrds: true

# Any of the daemon's flags, such as `{min-shared-cpus: 2, feature-gates: CPICollector=true}`.
settings: {}

# The policy, as the keys of the `slo-controller-config` ConfigMap. If someone else has made that
# ConfigMap, it is left alone.
config:
  colocation-config:
    enable: true
    # For nodes that protect their services. Others offer up to 60%, and
    # cpuReclaimThresholdPercent overrides both figures.
    protectedCPUReclaimThresholdPercent: 90

# Evict a pod whose CPUs or devices the node cannot give, instead of failing it. Admission cannot
# tell which node an eviction is about, so each daemon may then evict any pod.
evictRefused: false

# Serve `/run/koordlet/pod-resources/kubelet.sock`, from which Multus learns a pod's VF.
podResourcesProxy: false

dra:
  # Serve each node's GPUs, RDMA NICs and whole cores as a DRA driver, and create their
  # DeviceClasses. GPUs and NICs are then no longer extended resources. It needs Kubernetes 1.34.
  enabled: false

# The daemon's port for metrics and probes, on the host's network.
port: 9316
# The daemon's state directory on the host.
stateDir: /var/lib/koordlet
# The kubelet's directory on the host.
kubeletDir: /var/lib/kubelet

# The daemon's resources. It has no CPU limit, because containers wait for its hooks.
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 256Mi}
# The nodes on which the daemon runs.
nodeSelector: {kubernetes.io/os: linux}
# The affinity of the daemon's pods.
affinity: {}
# The tolerations of the daemon's pods.
tolerations: [{operator: Exists}]
# The PriorityClass of the daemon's pods.
priorityClassName: system-node-critical

clusterRole:
  # Run the cluster role, and a scheduler named `koord-scheduler` that knows CPUs, NUMA nodes,
  # devices, load and reservations. While it is on, nodes allocate nothing themselves.
  enabled: false
  # How many replicas the cluster role has. The scheduler has as many.
  replicas: 2
  # The resources of each replica of the cluster role.
  resources:
    requests: {cpu: 200m, memory: 256Mi}
  # The nodes on which the cluster role and its scheduler run.
  nodeSelector: {kubernetes.io/os: linux}
  # The tolerations of the cluster role and its scheduler.
  tolerations: []
  # The PriorityClass of the cluster role and its scheduler.
  priorityClassName: system-cluster-critical
  # The settings for scoring, quotas and gangs: the `profiles` of a KubeSchedulerConfiguration, as
  # koord-scheduler takes them.
  profiles: []
  # A DeschedulerConfiguration, as koord-descheduler takes it. While it is empty, no pod is migrated.
  descheduler: {}
  yarn:
    # The web addresses of YARN's ResourceManagers, such as `http://rm1.hadoop:8088`.
    resourceManagers: []
    # The YARN administrator as whom ResourceManagers are called.
    user: yarn
  webhooks:
    # Serve the admission webhooks.
    enabled: true
    # What happens to a new pod while the webhooks are down: `Ignore` admits it, and `Fail` refuses
    # it. System pods never wait for the webhooks.
    failurePolicy: Ignore
  scheduler:
    # The image of the stock kube-scheduler. If it is empty, it is `kube-scheduler` beside
    # `image.repository`, at the cluster's version.
    image: ""
    # The resources of each replica of the scheduler.
    resources:
      requests: {cpu: 100m, memory: 256Mi}
    # Resources that the scheduler's own fit check ignores. With no device plugin, put
    # `nvidia.com/gpu` here for pods that ask by that name.
    ignoredResources: []

admission:
  # Let each daemon write only about its own Node and that node's pods. It needs Kubernetes 1.30,
  # and is left out on older clusters.
  confineDaemons: true
  # Keep tenants from claiming the SYSTEM class and from writing allocation results. It needs
  # Kubernetes 1.30, and is left out on older clusters.
  confineTenants: true
  # The namespaces, beside the release's own, whose pods may ask for what could hurt other pods.
  # It sets `--trusted-namespaces`.
  trustedNamespaces: [kube-system]

podMonitor:
  # Create PodMonitors for the daemon and the cluster role. It needs the Prometheus operator.
  enabled: false
  # The PodMonitors' scrape interval.
  interval: 15s
  # The daemon's route to scrape. `/metrics` has every pod's and container's series, about ten times as many.
  path: /lean-metrics
  # Labels to add to the PodMonitors.
  labels: {}
prometheusRule:
  # Create a PrometheusRule with koordlet's alerts. It needs the Prometheus operator.
  enabled: false
  # Labels to add to the PrometheusRule.
  labels: {}

hami:
  # An image of yours that has HAMi-core's library and a shell. The library is copied from it onto
  # each node.
  image: ""
  # The path of HAMi-core's library in `hami.image`.
  library: /usr/local/vgpu/libvgpu.so

reset:
  # Replace the daemons by a Job on each node that undoes everything. Use it before uninstalling.
  enabled: false
  # The nodes to reset. If it is empty, they are all nodes that have the labels of `nodeSelector`.
  nodes: []
