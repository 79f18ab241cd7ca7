# koordlet plan -f examples/nodes/8-gpu-server.yaml -f examples/pods/training.yaml
apiVersion: v1
kind: Pod
metadata:
  name: aligned  # GPUs, CPUs and memory on one NUMA node
  annotations:
    scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy":"Restricted", "singleNUMANodeExclusive":"Preferred"}'
spec:
  containers:
    - name: main
      resources:
        limits: {koordinator.sh/gpu: 200, cpu: 64, memory: 500Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: one-switch
  annotations:
    scheduling.koordinator.sh/device-allocate-hint: '{"gpu": {"requiredTopologyScope": "PCIe"}}'
spec:
  containers:
    - name: main
      resources:
        limits: {koordinator.sh/gpu: 200}
---
apiVersion: v1
kind: Pod
metadata:
  name: one-numa-node
  annotations:
    scheduling.koordinator.sh/device-allocate-hint: '{"gpu": {"requiredTopologyScope": "NUMANode"}}'
spec:
  containers:
    - name: main
      resources:
        limits: {koordinator.sh/gpu: 400}
