# koordlet plan -f examples/nodes/8-gpu-server.yaml -f examples/pods/inference.yaml
apiVersion: v1
kind: Pod
metadata:
  name: best-partition
  annotations:
    scheduling.koordinator.sh/gpu-partition-spec: |
      {
        # or BestEffort, which also takes partitions with a lower score
        "allocatePolicy": "Restricted",
      }
spec:
  containers:
    - name: main
      resources:
        limits: {koordinator.sh/gpu: 100}
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu-direct  # a GPU, and a VF of a NIC on the same PCIe switch
  annotations:
    scheduling.koordinator.sh/device-joint-allocate: '{"deviceTypes": ["gpu","rdma"]}'
    scheduling.koordinator.sh/device-allocate-hint: |-
      {
        "rdma": {
          "vfSelector": {} // any VF
        }
      }
spec:
  containers:
    - name: main
      resources:
        limits: {koordinator.sh/gpu: 100, koordinator.sh/rdma: 100}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: half-a-gpu  # two replicas share one card, each held to its half
spec:
  replicas: 2
  template:
    metadata:
      labels:
        koordinator.sh/gpu-isolation-provider: hami-core
    spec:
      containers:
        - name: main
          resources:
            limits:
              cpu: 40m
              memory: 40Mi
              koordinator.sh/gpu-shared: 1
              koordinator.sh/gpu-core: 50
              koordinator.sh/gpu-memory-ratio: 50
