# In namespaces labelled colocate=true, the pods of Jobs run on idle capacity, as Batch work.
apiVersion: config.koordinator.sh/v1alpha1
kind: ClusterColocationProfile
metadata:
  name: jobs-are-batch
spec:
  namespaceSelector:
    matchLabels: {colocate: "true"}
  selector:
    matchExpressions: [{key: batch.kubernetes.io/job-name, operator: Exists}]
  qosClass: BE
  priorityClassName: koord-batch
  schedulerName: koord-scheduler
