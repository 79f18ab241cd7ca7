# One node's CPUs and NUMA nodes, named after it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: noderesourcetopologies.topology.node.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, a compatible subset of the approved API
spec:
  group: topology.node.k8s.io
  scope: Cluster
  names: {kind: NodeResourceTopology, listKind: NodeResourceTopologyList, plural: noderesourcetopologies, singular: noderesourcetopology}
  versions:
    - name: v1alpha1
      served: true
      storage: false
      additionalPrinterColumns: &columns
        - {name: Policy, type: string, jsonPath: '.topologyPolicies[0]'}
        - {name: Last-Zone, type: string, jsonPath: '.zones[-1:].name'}
        - {name: Zone-CPUs, type: string, jsonPath: '.zones[0].resources[?(@.name=="cpu")].allocatable'}
        - {name: Zone-Memory, type: string, jsonPath: '.zones[0].resources[?(@.name=="memory")].allocatable'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema: &schema
        openAPIV3Schema:
          type: object
          x-kubernetes-preserve-unknown-fields: true
          required: [zones]
          properties:
            topologyPolicies: {type: array, items: {type: string}}
            zones:
              type: array
              items:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                required: [name, type]
                properties:
                  name: {type: string}
                  type: {type: string}
                  resources:
                    type: array
                    items:
                      type: object
                      required: [name, capacity, allocatable, available]
                      properties:
                        name: {type: string}
                        capacity: {x-kubernetes-int-or-string: true}
                        allocatable: {x-kubernetes-int-or-string: true}
                        available: {x-kubernetes-int-or-string: true}
    # The version that others' definitions store, so that theirs can replace this one.
    - name: v1alpha2
      served: true
      storage: true
      additionalPrinterColumns: *columns
      schema: *schema
