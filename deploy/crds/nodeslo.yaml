# One node's policy, named after it. It replaces the ConfigMap's strategies there.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeslos.slo.koordinator.sh
spec:
  group: slo.koordinator.sh
  scope: Cluster
  names: {kind: NodeSLO, listKind: NodeSLOList, plural: nodeslos, singular: nodeslo}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Suppress, type: boolean, jsonPath: .spec.resourceUsedThresholdWithBE.enable}
        - {name: CPU-Threshold, type: integer, jsonPath: .spec.resourceUsedThresholdWithBE.cpuSuppressThresholdPercent}
        - {name: Memory-Threshold, type: integer, jsonPath: .spec.resourceUsedThresholdWithBE.memoryEvictThresholdPercent}
        - {name: Burst, type: string, jsonPath: .spec.cpuBurstStrategy.policy}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              description: The daemon checks the values, and raises an Event for a bad one.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                resourceUsedThresholdWithBE: {type: object, x-kubernetes-preserve-unknown-fields: true}
                resourceQOSStrategy: {type: object, x-kubernetes-preserve-unknown-fields: true}
                cpuBurstStrategy: {type: object, x-kubernetes-preserve-unknown-fields: true}
                systemStrategy: {type: object, x-kubernetes-preserve-unknown-fields: true}
                hostApplications: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
