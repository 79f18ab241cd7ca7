{{- define "koordlet.webhook" -}}
{{- $root := first . -}}
name: {{ last . }}.koordinator.sh
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: 5
clientConfig: # the cluster role adds the caBundle
  service: {name: {{ $root.Release.Name }}-cluster, namespace: {{ $root.Release.Namespace }}, path: /{{ last . }}}
{{- end }}

{{- /* System pods are not sent to us at all, so that our outage cannot hold one up. */}}
{{- define "koordlet.forTenants" -}}
failurePolicy: {{ .Values.clusterRole.webhooks.failurePolicy }}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "koordlet.trusted" . | splitList "," | concat (list "kube-system") | uniq | toJson }}
objectSelector:
  matchExpressions: [{key: koordinator.sh/qosClass, operator: NotIn, values: [SYSTEM]}]
matchConditions:
  - name: not-critical
    expression: '!has(object.spec.priorityClassName) || !object.spec.priorityClassName.startsWith("system-")'
  - name: not-a-mirror
    expression: '!request.userInfo.username.startsWith("system:node:")'
{{- end }}

{{- if and .Values.clusterRole.enabled .Values.clusterRole.webhooks.enabled (not .Values.reset.enabled) }}
apiVersion: v1
kind: Service
metadata:
  {{- include "koordlet.part" (list . "cluster") | nindent 2 }}
spec:
  selector:
    {{- include "koordlet.selector" . | nindent 4 }}
    app.kubernetes.io/component: cluster-role
  ports: [{port: 443, targetPort: webhooks}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ .Release.Name }}-cluster
webhooks:
  - {{- include "koordlet.webhook" (list . "mutate-pod") | nindent 4 }}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    {{- include "koordlet.forTenants" . | nindent 4 }}
  - {{- include "koordlet.webhook" (list . "mutate-node") | nindent 4 }}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}]
    failurePolicy: Ignore
    matchConditions:
      - name: is-amplified
        expression: >-
          has(object.metadata.annotations)
          && "node.koordinator.sh/resource-amplification-ratio" in object.metadata.annotations
      - name: not-from-a-daemon # which may change no allocatable CPU, even by our hand
        expression: request.userInfo.username != "{{ include "koordlet.user" . }}"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ .Release.Name }}-cluster
webhooks:
  - {{- include "koordlet.webhook" (list . "validate-pod") | nindent 4 }}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}]
    {{- include "koordlet.forTenants" . | nindent 4 }}
      - name: new-or-relabelled # so that a finalizer can always be removed
        expression: >-
          oldObject == null || has(object.metadata.labels) != has(oldObject.metadata.labels)
          || (has(object.metadata.labels) && object.metadata.labels != oldObject.metadata.labels)
  - name: validate-resize.koordinator.sh
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun # an admitted resize is charged to its quota at once
    timeoutSeconds: 5
    clientConfig:
      service: {name: {{ .Release.Name }}-cluster-leader, namespace: {{ .Release.Namespace }}, path: /validate-resize}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/resize]}]
    failurePolicy: Fail # only pods of our scheduler, and a resize can wait
    matchConditions:
      - name: placed-by-us
        expression: object.spec.schedulerName == "koord-scheduler" && has(oldObject.spec.nodeName)
      - name: resized
        expression: >-
          object.spec.containers.map(c, c.?resources) != oldObject.spec.containers.map(c, c.?resources)
          || object.spec.?initContainers.orValue([]).map(c, c.?resources)
          != oldObject.spec.?initContainers.orValue([]).map(c, c.?resources)
          || object.spec.?resources != oldObject.spec.?resources
  - {{- include "koordlet.webhook" (list . "validate-profile") | nindent 4 }}
    rules:
      - apiGroups: [config.koordinator.sh]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [clustercolocationprofiles]
    failurePolicy: Ignore
  - {{- include "koordlet.webhook" (list . "validate-quota") | nindent 4 }}
    rules:
      - apiGroups: [scheduling.sigs.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [elasticquotas]
    failurePolicy: {{ .Values.clusterRole.webhooks.failurePolicy }}
    matchConditions:
      - name: not-from-the-cluster-role
        expression: request.userInfo.username != "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}-cluster"
      - name: not-clearing-a-namespace # which takes parents and children in any order
        expression: '!request.userInfo.username.matches("^system:(kube-controller-manager|serviceaccount:kube-system:namespace-controller)$")'
  - {{- include "koordlet.webhook" (list . "validate-quota-profile") | nindent 4 }}
    rules:
      - apiGroups: [quota.koordinator.sh]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [elasticquotaprofiles]
    failurePolicy: Ignore
{{- end }}
