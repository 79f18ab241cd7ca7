# Room on a node, kept for pods that are yet to come. The cluster role places and tends it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  scope: Cluster
  names: {kind: Reservation, listKind: ReservationList, plural: reservations, singular: reservation}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Node, type: string, jsonPath: .status.nodeName}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Why, type: string, priority: 1, jsonPath: '.status.conditions[?(@.status=="False")].message'}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              description: The cluster role checks the values, and sets a condition for a bad one.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
