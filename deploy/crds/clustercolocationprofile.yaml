# Classes, labels and a scheduler for the new pods that it selects. The cluster role applies it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustercolocationprofiles.config.koordinator.sh
spec:
  group: config.koordinator.sh
  scope: Cluster
  names:
    kind: ClusterColocationProfile
    listKind: ClusterColocationProfileList
    plural: clustercolocationprofiles
    singular: clustercolocationprofile
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: QoS, type: string, jsonPath: .spec.qosClass}
        - {name: Priority-Class, type: string, jsonPath: .spec.priorityClassName}
        - {name: Scheduler, type: string, jsonPath: .spec.schedulerName}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              description: A webhook checks the values.
              type: object
              x-kubernetes-preserve-unknown-fields: true
