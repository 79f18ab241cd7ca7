# koordlet run --slo-file examples/node-slo.yaml
apiVersion: slo.koordinator.sh/v1alpha1
kind: NodeSLO
spec:
  resourceQOSStrategy:
    beClass:
      cpuQOS:
        enable: true
        schedIdle: 1  # best-effort pods run only on a CPU that nothing else wants
---
apiVersion: v1
kind: Node
metadata:
  annotations:
    # No pool has CPU 0. It is for the host's own services, and for SYSTEM pods.
    node.koordinator.sh/reservation: '{"reservedCPUs": "0"}'
    node.koordinator.sh/system-qos-resource: '{"cpuset": "0"}'
