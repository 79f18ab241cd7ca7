# Move pods off nodes that stay hot. For --descheduler-config, or the chart's clusterRole.descheduler.
apiVersion: descheduler/v1alpha2
kind: DeschedulerConfiguration
dryRun: true # read the log first, and then turn this off
deschedulingInterval: 120s
maxNoOfPodsToEvictTotal: 20
profiles:
  - name: koord-descheduler
    plugins:
      balance:
        enabled: [{name: LowNodeLoad}]
    pluginConfig:
      - name: LowNodeLoad
        args:
          lowThresholds: {cpu: 35, memory: 60}
          highThresholds: {cpu: 65, memory: 85}
          prodLowThresholds: {cpu: 25}
          prodHighThresholds: {cpu: 50}
          evictableNamespaces: {exclude: [kube-system, koordinator-system]}
      - name: MigrationController
        args:
          maxMigratingGlobally: 10
          maxUnavailablePerWorkload: 10%
          objectLimiters:
            namespace: {duration: 10m, maxMigrating: 5}
