apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "koordlet.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}
rules:
  - {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch]}
  # Annotations and labels are written through the status, which cannot change a spec.
  - {apiGroups: [""], resources: [pods/status, nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [slo.koordinator.sh], resources: [nodeslos], verbs: [get, list, watch]}
  - {apiGroups: [slo.koordinator.sh], resources: [nodemetrics], verbs: [get, create]}
  - {apiGroups: [slo.koordinator.sh], resources: [nodemetrics/status], verbs: [patch]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [get, create, patch]}
  - {apiGroups: [scheduling.koordinator.sh], resources: [devices], verbs: [get, list, watch, create, patch]}
  # To leave a DRA driver's devices alone, and to put a pod's CPUs beside those that it claims.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  # With DRA off too, so that the daemon can withdraw what it published while DRA was on.
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [delete]}
  {{- if include "koordlet.dra" . }}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [create, patch]}
  {{- end }}
  {{- if or .Values.evictRefused (regexMatch "(?i)(Evict|AllAlpha) *= *true" (get .Values.settings "feature-gates")) }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if .Values.reset.enabled }}
  - apiGroups: [slo.koordinator.sh, topology.node.k8s.io, scheduling.koordinator.sh]
    resources: [nodemetrics, noderesourcetopologies, devices]
    verbs: [delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "koordlet.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [slo-controller-config], verbs: [list, watch]}
  # To see whether Koordinator's own components are here.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [koordinator-manager, koord-scheduler]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "koordlet.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}, namespace: {{ .Release.Namespace }}}]
