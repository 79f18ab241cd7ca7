# An invented inference server: 2 sockets, 64 CPUs and 512 GiB. Each socket has 2 GPUs, with no
# NVLink, and an RDMA NIC.
apiVersion: topology.node.k8s.io/v1alpha1
kind: NodeResourceTopology
topologyPolicies: [None]
zones:
  - name: node-0
    type: Node
    resources:
      - {name: cpu, capacity: "32", allocatable: "32", available: "32"}
      - {name: memory, capacity: "256Gi", allocatable: "256Gi", available: "256Gi"}
  - name: node-1
    type: Node
    resources:
      - {name: cpu, capacity: "32", allocatable: "32", available: "32"}
      - {name: memory, capacity: "256Gi", allocatable: "256Gi", available: "256Gi"}
metadata:
  name: 4-gpu-server
  annotations:
    node.koordinator.sh/l3-caches: '["0-31","32-63"]'
    node.koordinator.sh/cpu-topology: |
      {"detail": [
        {"id":0,"core":0,"socket":0,"node":0},{"id":1,"core":0,"socket":0,"node":0},
        {"id":2,"core":1,"socket":0,"node":0},{"id":3,"core":1,"socket":0,"node":0},
        {"id":4,"core":2,"socket":0,"node":0},{"id":5,"core":2,"socket":0,"node":0},
        {"id":6,"core":3,"socket":0,"node":0},{"id":7,"core":3,"socket":0,"node":0},
        {"id":8,"core":4,"socket":0,"node":0},{"id":9,"core":4,"socket":0,"node":0},
        {"id":10,"core":5,"socket":0,"node":0},{"id":11,"core":5,"socket":0,"node":0},
        {"id":12,"core":6,"socket":0,"node":0},{"id":13,"core":6,"socket":0,"node":0},
        {"id":14,"core":7,"socket":0,"node":0},{"id":15,"core":7,"socket":0,"node":0},
        {"id":16,"core":8,"socket":0,"node":0},{"id":17,"core":8,"socket":0,"node":0},
        {"id":18,"core":9,"socket":0,"node":0},{"id":19,"core":9,"socket":0,"node":0},
        {"id":20,"core":10,"socket":0,"node":0},{"id":21,"core":10,"socket":0,"node":0},
        {"id":22,"core":11,"socket":0,"node":0},{"id":23,"core":11,"socket":0,"node":0},
        {"id":24,"core":12,"socket":0,"node":0},{"id":25,"core":12,"socket":0,"node":0},
        {"id":26,"core":13,"socket":0,"node":0},{"id":27,"core":13,"socket":0,"node":0},
        {"id":28,"core":14,"socket":0,"node":0},{"id":29,"core":14,"socket":0,"node":0},
        {"id":30,"core":15,"socket":0,"node":0},{"id":31,"core":15,"socket":0,"node":0},
        {"id":32,"core":16,"socket":1,"node":1},{"id":33,"core":16,"socket":1,"node":1},
        {"id":34,"core":17,"socket":1,"node":1},{"id":35,"core":17,"socket":1,"node":1},
        {"id":36,"core":18,"socket":1,"node":1},{"id":37,"core":18,"socket":1,"node":1},
        {"id":38,"core":19,"socket":1,"node":1},{"id":39,"core":19,"socket":1,"node":1},
        {"id":40,"core":20,"socket":1,"node":1},{"id":41,"core":20,"socket":1,"node":1},
        {"id":42,"core":21,"socket":1,"node":1},{"id":43,"core":21,"socket":1,"node":1},
        {"id":44,"core":22,"socket":1,"node":1},{"id":45,"core":22,"socket":1,"node":1},
        {"id":46,"core":23,"socket":1,"node":1},{"id":47,"core":23,"socket":1,"node":1},
        {"id":48,"core":24,"socket":1,"node":1},{"id":49,"core":24,"socket":1,"node":1},
        {"id":50,"core":25,"socket":1,"node":1},{"id":51,"core":25,"socket":1,"node":1},
        {"id":52,"core":26,"socket":1,"node":1},{"id":53,"core":26,"socket":1,"node":1},
        {"id":54,"core":27,"socket":1,"node":1},{"id":55,"core":27,"socket":1,"node":1},
        {"id":56,"core":28,"socket":1,"node":1},{"id":57,"core":28,"socket":1,"node":1},
        {"id":58,"core":29,"socket":1,"node":1},{"id":59,"core":29,"socket":1,"node":1},
        {"id":60,"core":30,"socket":1,"node":1},{"id":61,"core":30,"socket":1,"node":1},
        {"id":62,"core":31,"socket":1,"node":1},{"id":63,"core":31,"socket":1,"node":1}
      ]}
---
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Device
metadata:
  name: 4-gpu-server
  labels:
    node.koordinator.sh/gpu-vendor: nvidia
    node.koordinator.sh/gpu-model: A100-PCIe
spec:
  devices:
    - type: gpu
      id: "GPU-0"
      minor: 0
      health: true
      resources: {koordinator.sh/gpu-core: "100", koordinator.sh/gpu-memory-ratio: "100", koordinator.sh/gpu-memory: "80Gi"}
      topology: {socketID: 0, nodeID: 0, pcieID: "0000:08:00.0", busID: "0000:09:00.0"}
    - type: gpu
      id: "GPU-1"
      minor: 1
      health: true
      resources: {koordinator.sh/gpu-core: "100", koordinator.sh/gpu-memory-ratio: "100", koordinator.sh/gpu-memory: "80Gi"}
      topology: {socketID: 0, nodeID: 0, pcieID: "0000:08:00.0", busID: "0000:0a:00.0"}
    - type: gpu
      id: "GPU-2"
      minor: 2
      health: true
      resources: {koordinator.sh/gpu-core: "100", koordinator.sh/gpu-memory-ratio: "100", koordinator.sh/gpu-memory: "80Gi"}
      topology: {socketID: 1, nodeID: 1, pcieID: "0000:10:00.0", busID: "0000:11:00.0"}
    - type: gpu
      id: "GPU-3"
      minor: 3
      health: true
      resources: {koordinator.sh/gpu-core: "100", koordinator.sh/gpu-memory-ratio: "100", koordinator.sh/gpu-memory: "80Gi"}
      topology: {socketID: 1, nodeID: 1, pcieID: "0000:10:00.0", busID: "0000:12:00.0"}
    - type: rdma
      id: "0000:0d:00.0"
      minor: 0
      health: true
      resources: {koordinator.sh/rdma: "100"}
      topology: {socketID: 0, nodeID: 0, pcieID: "0000:08:00.0", busID: "0000:0d:00.0"}
      vfGroups: [{vfs: [{minor: -1, busID: "0000:0d:00.1"}, {minor: -1, busID: "0000:0d:00.2"}]}]
    - type: rdma
      id: "0000:15:00.0"
      minor: 1
      health: true
      resources: {koordinator.sh/rdma: "100"}
      topology: {socketID: 1, nodeID: 1, pcieID: "0000:10:00.0", busID: "0000:15:00.0"}
      vfGroups: [{vfs: [{minor: -1, busID: "0000:15:00.1"}, {minor: -1, busID: "0000:15:00.2"}]}]
