# The node's policy, reloaded on change. Batch limits, cpusets and the protection of services
# from batch work apply even when it is empty, as here.
apiVersion: slo.koordinator.sh/v1alpha1
kind: NodeSLO
spec: {}
