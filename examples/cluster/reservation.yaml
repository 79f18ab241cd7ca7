# Keeps 8 pinned CPUs and 2 GPUs on one NUMA node for a day, for pods labelled app: inference.
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Reservation
metadata:
  name: inference
spec:
  allocateOnce: false
  allocatePolicy: Restricted
  owners:
    - labelSelector:
        matchLabels: {app: inference}
  template:
    metadata:
      labels: {koordinator.sh/qosClass: LSR}
      annotations:
        scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNUMANode"}'
    spec:
      containers:
        - name: main
          resources:
            limits: {cpu: 8, memory: 32Gi, koordinator.sh/gpu: 200}
