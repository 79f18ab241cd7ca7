# Some nodes, as the top of a quota tree of their own.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotaprofiles.quota.koordinator.sh
spec:
  group: quota.koordinator.sh
  scope: Namespaced
  names: {kind: ElasticQuotaProfile, listKind: ElasticQuotaProfileList, plural: elasticquotaprofiles, singular: elasticquotaprofile, shortNames: [eqp]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Quota, type: string, jsonPath: .spec.quotaName}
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
