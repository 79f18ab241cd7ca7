# One whole GPU with at least 16 GiB.
# koordlet plan -f examples/nodes/8-gpu-server.yaml -f examples/dra/one-gpu.yaml
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: one-gpu
spec:
  devices:
    requests:
      - name: gpu
        exactly:
          deviceClassName: gpu.koordinator.sh
          selectors:
            - cel:
                expression: device.capacity["gpu.koordinator.sh"].memory.compareTo(quantity("16Gi")) >= 0
---
apiVersion: v1
kind: Pod
metadata:
  name: one-gpu
spec:
  resourceClaims:
    - {name: devices, resourceClaimName: one-gpu}
  containers:
    - name: main
      image: busybox
      command: [sleep, inf]
      resources:
        claims: [{name: devices}]
