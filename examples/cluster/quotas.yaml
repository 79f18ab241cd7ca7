# A department and two teams. Whatever one team leaves idle, the other may borrow.
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: research
  labels: {quota.scheduling.koordinator.sh/is-parent: "true"}
spec:
  min: {cpu: 40, memory: 160Gi}
  max: {cpu: 80, memory: 320Gi}
---
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: vision
  labels: {quota.scheduling.koordinator.sh/parent: research}
spec:
  min: {cpu: 30, memory: 120Gi}
  max: {cpu: 80, memory: 320Gi}
---
apiVersion: scheduling.sigs.k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: speech
  labels: {quota.scheduling.koordinator.sh/parent: research}
  annotations: {quota.scheduling.koordinator.sh/namespaces: '["speech", "speech-dev"]'}
spec:
  min: {cpu: 10, memory: 40Gi}
  max: {cpu: 40, memory: 160Gi}
