image:
  repository: koordlet # build it from deploy/Containerfile, and push it to your registry
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

installCrds: true # those that are missing. Its own are upgraded, and none is ever removed

# Any of the daemon's flags, such as {min-shared-cpus: 2, feature-gates: CPICollector=true}.
settings: {}

# The keys of the slo-controller-config ConfigMap. One that is already there is left alone.
config:
  colocation-config:
    enable: true
    # On nodes that protect their services. Others offer up to 60%, and cpuReclaimThresholdPercent beats both.
    protectedCPUReclaimThresholdPercent: 90

# A pod whose CPUs or devices cannot be given is failed, if a controller will replace it. This evicts
# it instead. Admission cannot tell which node an eviction is about, so each daemon may then evict any pod.
evictRefused: false

# Serve /run/koordlet/pod-resources/kubelet.sock, from which Multus learns a pod's VF.
podResourcesProxy: false

port: 9316 # on the host's network
stateDir: /var/lib/koordlet # on the host
kubeletDir: /var/lib/kubelet # on the host

# No CPU limit: containers wait for the daemon's hooks.
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 256Mi}
nodeSelector: {kubernetes.io/os: linux}
affinity: {}
tolerations: [{operator: Exists}]
priorityClassName: system-node-critical

# A scheduler named koord-scheduler that knows CPUs, NUMA nodes, devices, load and reservations, and
# the admission webhooks. While it is on, nodes allocate nothing themselves.
clusterRole:
  enabled: false
  replicas: 2
  resources:
    requests: {cpu: 200m, memory: 256Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  priorityClassName: system-cluster-critical
  # Scoring, quotas and gangs: the `profiles` of a KubeSchedulerConfiguration, as koord-scheduler takes them.
  profiles: []
  # A DeschedulerConfiguration, as koord-descheduler takes it. While it is empty, no pod is migrated.
  descheduler: {}
  yarn:
    resourceManagers: [] # such as http://rm1.hadoop:8088
    user: yarn
  webhooks:
    enabled: true
    failurePolicy: Ignore # or Fail. System pods never wait for them.
  # The stock kube-scheduler.
  scheduler:
    image: "" # by default kube-scheduler beside image.repository, at the cluster's version
    resources:
      requests: {cpu: 100m, memory: 256Mi}
    # With no device plugin, put nvidia.com/gpu here for pods that ask by that name.
    ignoredResources: []

admission:
  # These two need Kubernetes 1.30, and are left out before it.
  confineDaemons: true # each to its own Node and that node's pods
  confineTenants: true # from the SYSTEM class and the result annotations
  # Beside the release's own. Their pods may also ask for what could hurt others: --trusted-namespaces.
  trustedNamespaces: [kube-system]

# These two need the Prometheus operator.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# Copies HAMi-core's library onto each node, from an image of yours that has it and a shell.
hami:
  image: ""
  library: /usr/local/vgpu/libvgpu.so # in that image

# Replaces the daemons by a Job on each node that undoes everything. Then uninstall.
reset:
  enabled: false
  nodes: [] # by default, every node that has the labels of nodeSelector
