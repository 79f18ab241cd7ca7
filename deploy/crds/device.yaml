# One node's GPUs and RDMA NICs, named after it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: devices.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  scope: Cluster
  names: {kind: Device, listKind: DeviceList, plural: devices, singular: device}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Model, type: string, jsonPath: '.metadata.labels.node\.koordinator\.sh/gpu-model'}
        - {name: Driver, type: string, jsonPath: '.metadata.labels.node\.koordinator\.sh/gpu-driver-version'}
        - {name: GPU-Memory, type: string, jsonPath: '.spec.devices[?(@.type=="gpu")].resources.koordinator\.sh/gpu-memory'}
        - {name: Unhealthy, type: string, jsonPath: '.spec.devices[?(@.health==false)].id', description: The first such device.}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                devices:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      type: {type: string}
                      id: {type: string}
                      minor: {type: integer, format: int32}
                      health: {type: boolean, default: false}
                      labels: {type: object, additionalProperties: {type: string}}
                      resources: {type: object, additionalProperties: {x-kubernetes-int-or-string: true}}
                      topology: {type: object, x-kubernetes-preserve-unknown-fields: true}
                      vfGroups: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
                      conditions: {type: array, items: {type: object, x-kubernetes-preserve-unknown-fields: true}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
