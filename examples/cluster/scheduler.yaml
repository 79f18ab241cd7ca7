# Scoring of your own, with Koordinator's plugins: GPU nodes are filled, CPU and memory are spread,
# and pods that want no card keep off the nodes that have them. It turns the default GPU packing
# off, which allocates more. For --scheduler-config, `plan -f`, or (its `profiles`) the chart's
# clusterRole.profiles.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: koord-scheduler
    plugins:
      score:
        enabled:
          - {name: NodeResourcesFitPlus, weight: 2}
          - {name: ScarceResourceAvoidance, weight: 2}
    pluginConfig:
      - name: NodeResourcesFitPlus
        args:
          resources:
            nvidia.com/gpu: {type: MostAllocated, weight: 2}
            koordinator.sh/gpu: {type: MostAllocated, weight: 2}
            cpu: {type: LeastAllocated, weight: 1}
            memory: {type: LeastAllocated, weight: 1}
      - name: ScarceResourceAvoidance
        args:
          resources: [nvidia.com/gpu]
