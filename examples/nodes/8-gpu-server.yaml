# An invented training server: 2 sockets, 192 CPUs and 2 TiB. Each of its 4 PCIe switches has
# 2 NVLinked GPUs and 2 RDMA NICs. For a real one, run `koordlet topology -o yaml` there.
apiVersion: topology.node.k8s.io/v1alpha1
kind: NodeResourceTopology
topologyPolicies: [None]
zones:
  - name: node-0
    type: Node
    resources:
      - {name: cpu, capacity: "96", allocatable: "96", available: "96"}
      - {name: memory, capacity: "1Ti", allocatable: "1Ti", available: "1Ti"}
  - name: node-1
    type: Node
    resources:
      - {name: cpu, capacity: "96", allocatable: "96", available: "96"}
      - {name: memory, capacity: "1Ti", allocatable: "1Ti", available: "1Ti"}
metadata:
  name: 8-gpu-server
  annotations:
    node.koordinator.sh/l3-caches: '["0-15","16-31","32-47","48-63","64-79","80-95","96-111","112-127","128-143","144-159","160-175","176-191"]'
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
        {"id":32,"core":16,"socket":0,"node":0},{"id":33,"core":16,"socket":0,"node":0},
        {"id":34,"core":17,"socket":0,"node":0},{"id":35,"core":17,"socket":0,"node":0},
        {"id":36,"core":18,"socket":0,"node":0},{"id":37,"core":18,"socket":0,"node":0},
        {"id":38,"core":19,"socket":0,"node":0},{"id":39,"core":19,"socket":0,"node":0},
        {"id":40,"core":20,"socket":0,"node":0},{"id":41,"core":20,"socket":0,"node":0},
        {"id":42,"core":21,"socket":0,"node":0},{"id":43,"core":21,"socket":0,"node":0},
        {"id":44,"core":22,"socket":0,"node":0},{"id":45,"core":22,"socket":0,"node":0},
        {"id":46,"core":23,"socket":0,"node":0},{"id":47,"core":23,"socket":0,"node":0},
        {"id":48,"core":24,"socket":0,"node":0},{"id":49,"core":24,"socket":0,"node":0},
        {"id":50,"core":25,"socket":0,"node":0},{"id":51,"core":25,"socket":0,"node":0},
        {"id":52,"core":26,"socket":0,"node":0},{"id":53,"core":26,"socket":0,"node":0},
        {"id":54,"core":27,"socket":0,"node":0},{"id":55,"core":27,"socket":0,"node":0},
        {"id":56,"core":28,"socket":0,"node":0},{"id":57,"core":28,"socket":0,"node":0},
        {"id":58,"core":29,"socket":0,"node":0},{"id":59,"core":29,"socket":0,"node":0},
        {"id":60,"core":30,"socket":0,"node":0},{"id":61,"core":30,"socket":0,"node":0},
        {"id":62,"core":31,"socket":0,"node":0},{"id":63,"core":31,"socket":0,"node":0},
        {"id":64,"core":32,"socket":0,"node":0},{"id":65,"core":32,"socket":0,"node":0},
        {"id":66,"core":33,"socket":0,"node":0},{"id":67,"core":33,"socket":0,"node":0},
        {"id":68,"core":34,"socket":0,"node":0},{"id":69,"core":34,"socket":0,"node":0},
        {"id":70,"core":35,"socket":0,"node":0},{"id":71,"core":35,"socket":0,"node":0},
        {"id":72,"core":36,"socket":0,"node":0},{"id":73,"core":36,"socket":0,"node":0},
        {"id":74,"core":37,"socket":0,"node":0},{"id":75,"core":37,"socket":0,"node":0},
        {"id":76,"core":38,"socket":0,"node":0},{"id":77,"core":38,"socket":0,"node":0},
        {"id":78,"core":39,"socket":0,"node":0},{"id":79,"core":39,"socket":0,"node":0},
        {"id":80,"core":40,"socket":0,"node":0},{"id":81,"core":40,"socket":0,"node":0},
        {"id":82,"core":41,"socket":0,"node":0},{"id":83,"core":41,"socket":0,"node":0},
        {"id":84,"core":42,"socket":0,"node":0},{"id":85,"core":42,"socket":0,"node":0},
        {"id":86,"core":43,"socket":0,"node":0},{"id":87,"core":43,"socket":0,"node":0},
        {"id":88,"core":44,"socket":0,"node":0},{"id":89,"core":44,"socket":0,"node":0},
        {"id":90,"core":45,"socket":0,"node":0},{"id":91,"core":45,"socket":0,"node":0},
        {"id":92,"core":46,"socket":0,"node":0},{"id":93,"core":46,"socket":0,"node":0},
        {"id":94,"core":47,"socket":0,"node":0},{"id":95,"core":47,"socket":0,"node":0},
        {"id":96,"core":48,"socket":1,"node":1},{"id":97,"core":48,"socket":1,"node":1},
        {"id":98,"core":49,"socket":1,"node":1},{"id":99,"core":49,"socket":1,"node":1},
        {"id":100,"core":50,"socket":1,"node":1},{"id":101,"core":50,"socket":1,"node":1},
        {"id":102,"core":51,"socket":1,"node":1},{"id":103,"core":51,"socket":1,"node":1},
        {"id":104,"core":52,"socket":1,"node":1},{"id":105,"core":52,"socket":1,"node":1},
        {"id":106,"core":53,"socket":1,"node":1},{"id":107,"core":53,"socket":1,"node":1},
        {"id":108,"core":54,"socket":1,"node":1},{"id":109,"core":54,"socket":1,"node":1},
        {"id":110,"core":55,"socket":1,"node":1},{"id":111,"core":55,"socket":1,"node":1},
        {"id":112,"core":56,"socket":1,"node":1},{"id":113,"core":56,"socket":1,"node":1},
        {"id":114,"core":57,"socket":1,"node":1},{"id":115,"core":57,"socket":1,"node":1},
        {"id":116,"core":58,"socket":1,"node":1},{"id":117,"core":58,"socket":1,"node":1},
        {"id":118,"core":59,"socket":1,"node":1},{"id":119,"core":59,"socket":1,"node":1},
        {"id":120,"core":60,"socket":1,"node":1},{"id":121,"core":60,"socket":1,"node":1},
        {"id":122,"core":61,"socket":1,"node":1},{"id":123,"core":61,"socket":1,"node":1},
        {"id":124,"core":62,"socket":1,"node":1},{"id":125,"core":62,"socket":1,"node":1},
        {"id":126,"core":63,"socket":1,"node":1},{"id":127,"core":63,"socket":1,"node":1},
        {"id":128,"core":64,"socket":1,"node":1},{"id":129,"core":64,"socket":1,"node":1},
        {"id":130,"core":65,"socket":1,"node":1},{"id":131,"core":65,"socket":1,"node":1},
        {"id":132,"core":66,"socket":1,"node":1},{"id":133,"core":66,"socket":1,"node":1},
        {"id":134,"core":67,"socket":1,"node":1},{"id":135,"core":67,"socket":1,"node":1},
        {"id":136,"core":68,"socket":1,"node":1},{"id":137,"core":68,"socket":1,"node":1},
        {"id":138,"core":69,"socket":1,"node":1},{"id":139,"core":69,"socket":1,"node":1},
        {"id":140,"core":70,"socket":1,"node":1},{"id":141,"core":70,"socket":1,"node":1},
        {"id":142,"core":71,"socket":1,"node":1},{"id":143,"core":71,"socket":1,"node":1},
        {"id":144,"core":72,"socket":1,"node":1},{"id":145,"core":72,"socket":1,"node":1},
        {"id":146,"core":73,"socket":1,"node":1},{"id":147,"core":73,"socket":1,"node":1},
        {"id":148,"core":74,"socket":1,"node":1},{"id":149,"core":74,"socket":1,"node":1},
        {"id":150,"core":75,"socket":1,"node":1},{"id":151,"core":75,"socket":1,"node":1},
        {"id":152,"core":76,"socket":1,"node":1},{"id":153,"core":76,"socket":1,"node":1},
        {"id":154,"core":77,"socket":1,"node":1},{"id":155,"core":77,"socket":1,"node":1},
        {"id":156,"core":78,"socket":1,"node":1},{"id":157,"core":78,"socket":1,"node":1},
        {"id":158,"core":79,"socket":1,"node":1},{"id":159,"core":79,"socket":1,"node":1},
        {"id":160,"core":80,"socket":1,"node":1},{"id":161,"core":80,"socket":1,"node":1},
        {"id":162,"core":81,"socket":1,"node":1},{"id":163,"core":81,"socket":1,"node":1},
        {"id":164,"core":82,"socket":1,"node":1},{"id":165,"core":82,"socket":1,"node":1},
        {"id":166,"core":83,"socket":1,"node":1},{"id":167,"core":83,"socket":1,"node":1},
        {"id":168,"core":84,"socket":1,"node":1},{"id":169,"core":84,"socket":1,"node":1},
        {"id":170,"core":85,"socket":1,"node":1},{"id":171,"core":85,"socket":1,"node":1},
        {"id":172,"core":86,"socket":1,"node":1},{"id":173,"core":86,"socket":1,"node":1},
        {"id":174,"core":87,"socket":1,"node":1},{"id":175,"core":87,"socket":1,"node":1},
        {"id":176,"core":88,"socket":1,"node":1},{"id":177,"core":88,"socket":1,"node":1},
        {"id":178,"core":89,"socket":1,"node":1},{"id":179,"core":89,"socket":1,"node":1},
        {"id":180,"core":90,"socket":1,"node":1},{"id":181,"core":90,"socket":1,"node":1},
        {"id":182,"core":91,"socket":1,"node":1},{"id":183,"core":91,"socket":1,"node":1},
        {"id":184,"core":92,"socket":1,"node":1},{"id":185,"core":92,"socket":1,"node":1},
        {"id":186,"core":93,"socket":1,"node":1},{"id":187,"core":93,"socket":1,"node":1},
        {"id":188,"core":94,"socket":1,"node":1},{"id":189,"core":94,"socket":1,"node":1},
        {"id":190,"core":95,"socket":1,"node":1},{"id":191,"core":95,"socket":1,"node":1}
      ]}
---
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Device
metadata:
  name: 8-gpu-server
  labels:
    node.koordinator.sh/gpu-vendor: nvidia
    node.koordinator.sh/gpu-model: H100
    node.koordinator.sh/gpu-partition-policy: Prefer
  annotations:
    scheduling.koordinator.sh/gpu-partitions: |
      {
        "1": [
          {"minors": [0], "gpuLinkType": "NVLink", "allocationScore": 1},
          {"minors": [1], "gpuLinkType": "NVLink", "allocationScore": 1},
          {"minors": [2], "gpuLinkType": "NVLink", "allocationScore": 1},
          {"minors": [3], "gpuLinkType": "NVLink", "allocationScore": 1},
          {"minors": [4], "gpuLinkType": "NVLink", "allocationScore": 1},
          {"minors": [5], "gpuLinkType": "NVLink", "allocationScore": 1},
          {"minors": [6], "gpuLinkType": "NVLink", "allocationScore": 1},
          {"minors": [7], "gpuLinkType": "NVLink", "allocationScore": 1}
        ],
        "2": [
          {"minors": [0, 1], "gpuLinkType": "NVLink", "allocationScore": 1},
          {"minors": [2, 3], "gpuLinkType": "NVLink", "allocationScore": 1},
          {"minors": [4, 5], "gpuLinkType": "NVLink", "allocationScore": 1},
          {"minors": [6, 7], "gpuLinkType": "NVLink", "allocationScore": 1}
        ],
        "4": [
          {"minors": [0, 1, 2, 3], "gpuLinkType": "NVLink", "allocationScore": 1},
          {"minors": [4, 5, 6, 7], "gpuLinkType": "NVLink", "allocationScore": 1}
        ],
        "8": [
          {"minors": [0, 1, 2, 3, 4, 5, 6, 7], "gpuLinkType": "NVLink", "allocationScore": 1}
        ]
      }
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
      topology: {socketID: 0, nodeID: 0, pcieID: "0000:10:00.0", busID: "0000:11:00.0"}
    - type: gpu
      id: "GPU-3"
      minor: 3
      health: true
      resources: {koordinator.sh/gpu-core: "100", koordinator.sh/gpu-memory-ratio: "100", koordinator.sh/gpu-memory: "80Gi"}
      topology: {socketID: 0, nodeID: 0, pcieID: "0000:10:00.0", busID: "0000:12:00.0"}
    - type: gpu
      id: "GPU-4"
      minor: 4
      health: true
      resources: {koordinator.sh/gpu-core: "100", koordinator.sh/gpu-memory-ratio: "100", koordinator.sh/gpu-memory: "80Gi"}
      topology: {socketID: 1, nodeID: 1, pcieID: "0000:18:00.0", busID: "0000:19:00.0"}
    - type: gpu
      id: "GPU-5"
      minor: 5
      health: true
      resources: {koordinator.sh/gpu-core: "100", koordinator.sh/gpu-memory-ratio: "100", koordinator.sh/gpu-memory: "80Gi"}
      topology: {socketID: 1, nodeID: 1, pcieID: "0000:18:00.0", busID: "0000:1a:00.0"}
    - type: gpu
      id: "GPU-6"
      minor: 6
      health: true
      resources: {koordinator.sh/gpu-core: "100", koordinator.sh/gpu-memory-ratio: "100", koordinator.sh/gpu-memory: "80Gi"}
      topology: {socketID: 1, nodeID: 1, pcieID: "0000:20:00.0", busID: "0000:21:00.0"}
    - type: gpu
      id: "GPU-7"
      minor: 7
      health: true
      resources: {koordinator.sh/gpu-core: "100", koordinator.sh/gpu-memory-ratio: "100", koordinator.sh/gpu-memory: "80Gi"}
      topology: {socketID: 1, nodeID: 1, pcieID: "0000:20:00.0", busID: "0000:22:00.0"}
    - type: rdma
      id: "0000:0d:00.0"
      minor: 0
      health: true
      resources: {koordinator.sh/rdma: "100"}
      topology: {socketID: 0, nodeID: 0, pcieID: "0000:08:00.0", busID: "0000:0d:00.0"}
      vfGroups: [{vfs: [{minor: -1, busID: "0000:0d:00.1"}, {minor: -1, busID: "0000:0d:00.2"}]}]
    - type: rdma
      id: "0000:0e:00.0"
      minor: 1
      health: true
      resources: {koordinator.sh/rdma: "100"}
      topology: {socketID: 0, nodeID: 0, pcieID: "0000:08:00.0", busID: "0000:0e:00.0"}
      vfGroups: [{vfs: [{minor: -1, busID: "0000:0e:00.1"}, {minor: -1, busID: "0000:0e:00.2"}]}]
    - type: rdma
      id: "0000:15:00.0"
      minor: 2
      health: true
      resources: {koordinator.sh/rdma: "100"}
      topology: {socketID: 0, nodeID: 0, pcieID: "0000:10:00.0", busID: "0000:15:00.0"}
      vfGroups: [{vfs: [{minor: -1, busID: "0000:15:00.1"}, {minor: -1, busID: "0000:15:00.2"}]}]
    - type: rdma
      id: "0000:16:00.0"
      minor: 3
      health: true
      resources: {koordinator.sh/rdma: "100"}
      topology: {socketID: 0, nodeID: 0, pcieID: "0000:10:00.0", busID: "0000:16:00.0"}
      vfGroups: [{vfs: [{minor: -1, busID: "0000:16:00.1"}, {minor: -1, busID: "0000:16:00.2"}]}]
    - type: rdma
      id: "0000:1d:00.0"
      minor: 4
      health: true
      resources: {koordinator.sh/rdma: "100"}
      topology: {socketID: 1, nodeID: 1, pcieID: "0000:18:00.0", busID: "0000:1d:00.0"}
      vfGroups: [{vfs: [{minor: -1, busID: "0000:1d:00.1"}, {minor: -1, busID: "0000:1d:00.2"}]}]
    - type: rdma
      id: "0000:1e:00.0"
      minor: 5
      health: true
      resources: {koordinator.sh/rdma: "100"}
      topology: {socketID: 1, nodeID: 1, pcieID: "0000:18:00.0", busID: "0000:1e:00.0"}
      vfGroups: [{vfs: [{minor: -1, busID: "0000:1e:00.1"}, {minor: -1, busID: "0000:1e:00.2"}]}]
    - type: rdma
      id: "0000:25:00.0"
      minor: 6
      health: true
      resources: {koordinator.sh/rdma: "100"}
      topology: {socketID: 1, nodeID: 1, pcieID: "0000:20:00.0", busID: "0000:25:00.0"}
      vfGroups: [{vfs: [{minor: -1, busID: "0000:25:00.1"}, {minor: -1, busID: "0000:25:00.2"}]}]
    - type: rdma
      id: "0000:26:00.0"
      minor: 7
      health: true
      resources: {koordinator.sh/rdma: "100"}
      topology: {socketID: 1, nodeID: 1, pcieID: "0000:20:00.0", busID: "0000:26:00.0"}
      vfGroups: [{vfs: [{minor: -1, busID: "0000:26:00.1"}, {minor: -1, busID: "0000:26:00.2"}]}]
