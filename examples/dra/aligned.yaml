# Two GPUs and a NIC under one PCIe root, with two cores on that NUMA node.
# koordlet plan -f examples/nodes/8-gpu-server.yaml -f examples/dra/aligned.yaml
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: aligned
spec:
  devices:
    requests:
      - name: gpus
        exactly: {deviceClassName: gpu.koordinator.sh, count: 2}
      - name: nic
        exactly:
          deviceClassName: rdma.koordinator.sh
          selectors:
            - cel:
                expression: device.attributes["rdma.koordinator.sh"].type == "nic"  # or "vf"
      - name: cores
        exactly: {deviceClassName: cpu.koordinator.sh, count: 2}
    constraints:
      - {requests: [gpus, nic], matchAttribute: resource.kubernetes.io/pcieRoot}
      - {matchAttribute: koordinator.sh/numaNode}
---
apiVersion: v1
kind: Pod
metadata:
  name: aligned
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: aligned}
  containers:
    - name: main
      image: busybox
      command: [sleep, inf]
      resources:
        claims: [{name: devices}]
        requests: {cpu: 4}  # at least the CPUs of its cores: here 2 cores of 2 threads
