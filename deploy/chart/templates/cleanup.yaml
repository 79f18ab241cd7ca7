{{- /* Removes from the API server what koordlet made there, and then itself. It takes the root, the
hook, the end of the name, and whether the cluster role was on.

It is a CronJob because Helm would wait for a Job, and a cluster that cannot run one could then not
be rid of koordlet. */}}
{{- define "koordlet.cleanup" -}}
{{- $root := index . 0 -}}
{{- $name := printf "%s-%s" ($root.Release.Name | trunc 38 | trimSuffix "-") (index . 2) -}}
{{- $everyNode := eq (index . 1) "post-delete" -}}
{{- $hook := printf "annotations: {helm.sh/hook: %s}" (index . 1) -}}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: {{ $root.Release.Namespace }}, {{ $hook }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}, {{ $hook }}}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [koordinator-manager], verbs: [get]}
  {{- if index . 3 }}
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
  - {apiGroups: [scheduling.sigs.k8s.io], resources: [elasticquotas], verbs: [list, delete]}
  - {apiGroups: [scheduling.koordinator.sh], resources: [podmigrationjobs, reservations], verbs: [list, delete]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [koord-scheduler, {{ $root.Release.Name }}-scheduler]
    verbs: [get, delete]
  {{- end }}
  {{- if $everyNode }}
  - apiGroups: [slo.koordinator.sh, topology.node.k8s.io, scheduling.koordinator.sh]
    resources: [nodemetrics, noderesourcetopologies, devices]
    verbs: [get, delete]
  {{- end }}
  - apiGroups: ["", batch, rbac.authorization.k8s.io]
    resources: [serviceaccounts, cronjobs, clusterrolebindings]
    resourceNames: [{{ $name }}]
    verbs: [patch, delete] # naming an owner takes the right to delete
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ $name }}], verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}, {{ $hook }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace }}}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: {{ $name }}, namespace: {{ $root.Release.Namespace }}, {{ $hook }}}
spec:
  schedule: "* * * * *" # until it has succeeded
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: {{ $name }}
          restartPolicy: Never
          nodeSelector: {{- toYaml $root.Values.clusterRole.nodeSelector | nindent 12 }}
          tolerations: {{- toYaml $root.Values.tolerations | nindent 12 }}
          {{- with $root.Values.image.pullSecrets }}
          imagePullSecrets: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: cleanup
              image: {{ include "koordlet.image" $root }}
              imagePullPolicy: {{ $root.Values.image.pullPolicy }}
              args:
                - reset
                - --namespace={{ $root.Release.Namespace }}
                - --cron-job={{ $name }}
                {{- if index . 3 }}
                - --cluster-role
                - --cluster-role-name={{ $root.Release.Name }}-cluster
                {{- end }}
                {{- if $everyNode }}
                - --every-node
                {{- end }}
              {{- include "koordlet.confined" $root | nindent 14 }}
{{- end }}

{{- /* `lookup` finds nothing under `helm template`, whose output may be applied with no regard for hooks. */}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- $hasRole := and .Values.clusterRole.enabled (not .Values.reset.enabled) }}
{{- if and (not $hasRole) (lookup "v1" "ServiceAccount" .Release.Namespace (printf "%s-cluster" .Release.Name)) }}
---
{{ include "koordlet.cleanup" (list . "post-upgrade" "role-cleanup" true) }}
{{- end }}
{{- if not .Values.reset.enabled }}
---
{{ include "koordlet.cleanup" (list . "post-delete" "cleanup" $hasRole) }}
{{- end }}
{{- end }}
