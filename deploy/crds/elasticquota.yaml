# A team's share of the cluster: at least min on demand, and at most max.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotas.scheduling.sigs.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, compatible with Koordinator's
spec:
  group: scheduling.sigs.k8s.io
  scope: Namespaced
  names: {kind: ElasticQuota, listKind: ElasticQuotaList, plural: elasticquotas, singular: elasticquota, shortNames: [eq, eqs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Min, type: string, jsonPath: .spec.min}
        - {name: Max, type: string, jsonPath: .spec.max}
        - {name: Used, type: string, jsonPath: .status.used}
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
