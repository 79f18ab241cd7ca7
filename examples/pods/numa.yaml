# koordlet plan -f examples/nodes/4-gpu-server.yaml -f examples/pods/numa.yaml
apiVersion: v1
kind: Pod
metadata:
  name: cache  # runs on the shared CPUs of one NUMA node
  annotations:
    scheduling.koordinator.sh/numa-topology-spec: |-
      {
        "numaTopologyPolicy": "SingleNUMANode",
      }
spec:
  containers:
    - name: main
      resources:
        requests: {cpu: '1'}
        limits: {cpu: '1'}
---
apiVersion: v1
kind: Pod
metadata:
  name: database  # has four whole cores, and its memory beside them
  labels:
    koordinator.sh/qosClass: LSR
  annotations:
    scheduling.koordinator.sh/resource-spec: '{"requiredCPUBindPolicy": "FullPCPUs"}'
    scheduling.koordinator.sh/numa-topology-spec: |-
      {
        "numaTopologyPolicy": "SingleNUMANode",
        "singleNUMANodeExclusive": "Required", # keeps off nodes that a wider cpuset touches
      }
spec:
  containers:
    - name: main
      resources:
        limits: {cpu: 8, memory: 32Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: solver  # 33 CPUs need both 32-CPU nodes; its GPU is on one of them
  annotations:
    scheduling.koordinator.sh/numa-topology-spec: |-
      {"numaTopologyPolicy": "Restricted", "singleNUMANodeExclusive": "Preferred"}
spec:
  containers:
    - name: main
      resources:
        limits: {cpu: 33, nvidia.com/gpu: 1}
