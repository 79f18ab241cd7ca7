# Half of an 80 GiB GPU. It needs the cluster's DRAConsumableCapacity gate, and HAMi-core.
# koordlet plan -f examples/nodes/8-gpu-server.yaml -f examples/dra/half-gpu.yaml
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: half-gpu
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.koordinator.sh
          capacity:
            requests: {memory: 40Gi, cores: 50}  # cores are percent of the card
---
apiVersion: v1
kind: Pod
metadata:
  name: half-gpu
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: half-gpu}
  containers:
    - name: main
      image: busybox
      command: [sleep, inf]
      resources:
        claims: [{name: devices}]
