# The layers of switches above the nodes, for gangs that must be close together.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusternetworktopologies.scheduling.koordinator.sh
spec:
  group: scheduling.koordinator.sh
  scope: Cluster
  names:
    kind: ClusterNetworkTopology
    listKind: ClusterNetworkTopologyList
    plural: clusternetworktopologies
    singular: clusternetworktopology
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Top, type: string, jsonPath: ".spec.networkTopologySpec[0].topologyLayer"}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              description: The cluster role checks the values.
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
