{{- if and .Values.clusterRole.enabled (not .Values.reset.enabled) }}
{{- $name := printf "%s-cluster" .Release.Name }}
{{- $subject := include "koordlet.subject" (list . "cluster") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "koordlet.part" (list . "cluster") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [""], resources: [pods, nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [slo.koordinator.sh], resources: [nodemetrics], verbs: [list, watch]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
  - {apiGroups: [scheduling.koordinator.sh], resources: [devices, clusternetworktopologies], verbs: [list, watch]}
  - {apiGroups: [scheduling.koordinator.sh], resources: [reservations], verbs: [list, watch, patch, delete]}
  - {apiGroups: [scheduling.koordinator.sh], resources: [reservations/status], verbs: [patch]}
  - {apiGroups: [scheduling.sigs.k8s.io], resources: [elasticquotas], verbs: [create]}
  - {apiGroups: [scheduling.sigs.k8s.io], resources: [elasticquotas, podgroups], verbs: [list, watch, patch]}
  - {apiGroups: [scheduling.sigs.k8s.io], resources: [elasticquotas/status, podgroups/status], verbs: [patch]}
  - {apiGroups: [quota.koordinator.sh], resources: [elasticquotaprofiles], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [patch]} # to lift a gang's gates
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]} # to preempt, and to reclaim quota
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices, deviceclasses], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  {{- $descheduler := .Values.clusterRole.descheduler }}
  {{- if $descheduler }}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [scheduling.koordinator.sh], resources: [reservations], verbs: [create]}
  - {apiGroups: [scheduling.koordinator.sh], resources: [podmigrationjobs], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [scheduling.koordinator.sh], resources: [podmigrationjobs/status], verbs: [patch]}
  {{- end }}
  {{- if regexMatch "(?i)\"evictionPolicy\":\"Delete" (toJson $descheduler) }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- end }}
  {{- if or .Values.clusterRole.webhooks.enabled .Values.clusterRole.yarn.resourceManagers }}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if .Values.clusterRole.webhooks.enabled }}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [config.koordinator.sh], resources: [clustercolocationprofiles], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{ $subject }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "koordlet.part" (list . "cluster") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [koord-scheduler], verbs: [get, patch]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [get, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [slo-controller-config], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]} # reserve pods
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "koordlet.part" (list . "cluster") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ $subject }}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
---
# Privileged pods are allowed in this namespace, so the right to make pods here must not reach far.
# Nor must the right to patch pods, which could change their images.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-stand-ins
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}]
  matchConditions:
    - name: from-the-cluster-role
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  validations:
    - expression: >-
        oldObject != null || object.spec.?volumes.orValue([]).size() == 0
        && !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false)
        && !object.spec.?hostIPC.orValue(false)
        && (object.spec.containers + object.spec.?initContainers.orValue([])).all(one,
          one.image == "stand-in" && !one.?securityContext.?privileged.orValue(false))
      message: the cluster role may create only reserve pods
      reason: Forbidden
    - expression: >-
        oldObject == null || (oldObject.spec.?schedulingGates.orValue([]).size() > 0
        && object.spec.containers == oldObject.spec.containers
        && object.spec.?initContainers == oldObject.spec.?initContainers)
      message: the cluster role may change a pod only to lift its gate
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-stand-ins
spec:
  policyName: {{ $name }}-stand-ins
  validationActions: [Deny]
{{- end }}
{{- end }}
