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
