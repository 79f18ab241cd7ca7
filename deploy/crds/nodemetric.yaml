# What one node and its pods use, named after it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodemetrics.slo.koordinator.sh
spec:
  group: slo.koordinator.sh
  scope: Cluster
  names: {kind: NodeMetric, listKind: NodeMetricList, plural: nodemetrics, singular: nodemetric}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: CPU, type: string, jsonPath: .status.nodeMetric.nodeUsage.resources.cpu}
        - {name: Memory, type: string, jsonPath: .status.nodeMetric.nodeUsage.resources.memory}
        - {name: Batch-CPU, type: number, jsonPath: .status.koordlet.batchCpuCores}
        - {name: Core-Hours, type: number, jsonPath: .status.koordlet.gainedCoreHours}
        - {name: Suffering, type: integer, jsonPath: .status.koordlet.sufferingCount}
        - {name: Problem, type: string, priority: 1, jsonPath: '.status.koordlet.problems[0]'}
        - {name: Updated, type: date, jsonPath: .status.updateTime}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                metricCollectPolicy:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    aggregateDurationSeconds: {type: integer, format: int64}
                    reportIntervalSeconds: {type: integer, format: int64}
                    nodeAggregatePolicy:
                      type: object
                      properties: {durations: {type: array, items: {type: string}}}
                    nodeMemoryCollectPolicy:
                      type: string
                      enum: [usageWithoutPageCache, usageWithPageCache, usageWithHotPageCache]
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                updateTime: {type: string, format: date-time}
                nodeMetric: {type: object, x-kubernetes-preserve-unknown-fields: true}
                podsMetric: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
                hostApplicationMetric: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
                prodReclaimableMetric: {type: object, x-kubernetes-preserve-unknown-fields: true}
                prodPeakMetric: {type: object, x-kubernetes-preserve-unknown-fields: true}
                koordlet: {type: object, x-kubernetes-preserve-unknown-fields: true}
