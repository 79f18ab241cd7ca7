{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- if .Values.admission.confineDaemons }}
# RBAC cannot say "its own node". A pod's token names its node, and this holds it to that.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-own-node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [nodes/status, pods/status, events]
      - apiGroups: [slo.koordinator.sh, topology.node.k8s.io, scheduling.koordinator.sh]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [nodemetrics, nodemetrics/status, noderesourcetopologies, devices]
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices]
  matchConditions:
    - name: from-a-daemon
      expression: request.userInfo.username == "{{ include "koordlet.user" . }}"
  variables:
    - name: node
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("")
    - name: kind
      expression: request.resource.resource
    - name: slice # an update can change neither its node nor its driver
      expression: 'dyn(object == null ? oldObject : object).?spec.orValue({})'
    - name: subject
      expression: >-
        variables.kind == "pods" ? dyn(oldObject).spec.?nodeName.orValue("")
        : variables.kind == "events" ? dyn(object).?source.?host.orValue("")
        : variables.kind == "resourceslices" ? variables.slice.?nodeName.orValue("")
        : request.name
    - name: changes
      expression: >-
        !(variables.kind in ["pods", "nodes"]) ? [] : [
          [object.metadata.?labels.orValue({}), oldObject.metadata.?labels.orValue({})],
          [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})],
          [dyn(object).status.?capacity.orValue({}), dyn(oldObject).status.?capacity.orValue({})],
          [dyn(object).status.?allocatable.orValue({}), dyn(oldObject).status.?allocatable.orValue({})]]
  validations:
    - expression: variables.node != "" && variables.subject == variables.node
      messageExpression: '"the koordlet of node \"" + variables.node + "\" may write only about that node"'
      reason: Forbidden
    - expression: >-
        variables.changes.all(pair, pair.all(side, side.all(key,
          key.matches("koordinator[.]sh/|^kubernetes[.]io/(batch|mid)-")
          || (key in pair[0] && key in pair[1] && pair[0][key] == pair[1][key]))))
      message: koordlet may change only Koordinator's labels, annotations and resources
      reason: Forbidden
    - expression: >-
        variables.kind != "resourceslices"
        || (variables.slice.driver.endsWith(".koordinator.sh") && variables.slice.pool.name == variables.node)
      message: koordlet may write only the ResourceSlices of its own drivers, in its own node's pool
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-own-node
spec:
  policyName: {{ .Release.Name }}-own-node
  validationActions: [Deny]
{{- end }}
{{- if .Values.admission.confineTenants }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-tenants
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ include "koordlet.trusted" . | splitList "," | toJson }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods, pods/status]
  variables:
    - name: class
      expression: object.metadata.?labels[?"koordinator.sh/qosClass"].orValue("")
    - name: oldClass
      expression: 'oldObject == null ? "" : oldObject.metadata.?labels[?"koordinator.sh/qosClass"].orValue("")'
    - name: notes
      expression: object.metadata.?annotations.orValue({})
    - name: oldNotes
      expression: 'oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})'
    # Whoever may bind pods to nodes is a scheduler, or an administrator.
    - name: isTrusted
      expression: >-
        request.userInfo.username == "{{ include "koordlet.user" . }}"
        || "system:nodes" in request.userInfo.groups
        || authorizer.group("").resource("pods").subresource("binding").check("create").allowed()
  validations:
    - expression: variables.class.upperAscii() != "SYSTEM" || variables.class == variables.oldClass || variables.isTrusted
      message: the SYSTEM class is only for pods in trusted namespaces
      reason: Forbidden
    - expression: >-
        ["scheduling.koordinator.sh/resource-status", "scheduling.koordinator.sh/device-allocated",
         "scheduling.koordinator.sh/reservation-allocated",
         "node.koordinator.sh/allocated-by"].all(key, variables.notes[?key] == variables.oldNotes[?key])
        || variables.isTrusted
      message: resource-status, device-allocated, reservation-allocated and allocated-by are written by whoever allocates
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-tenants
spec:
  policyName: {{ .Release.Name }}-tenants
  validationActions: [Deny]
{{- end }}
{{- end }}
