# Generated from the chart by `make manifests`. The CRDs are in ../crds.
apiVersion: v1
kind: Namespace
metadata: {name: koordinator-system}
---
# Source: koordlet/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: koordlet
  namespace: koordinator-system
  labels:
    app.kubernetes.io/name: koordlet
    app.kubernetes.io/instance: koordlet
---
# Source: koordlet/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: slo-controller-config
  namespace: koordinator-system
data:
  colocation-config: |
    {
      "enable": true,
      "protectedCPUReclaimThresholdPercent": 90
    }

---
# Source: koordlet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: koordlet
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
---
# Source: koordlet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: koordlet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: koordlet}
subjects: [{kind: ServiceAccount, name: koordlet, namespace: koordinator-system}]
---
# Source: koordlet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: koordlet
  namespace: koordinator-system
  labels:
    app.kubernetes.io/name: koordlet
    app.kubernetes.io/instance: koordlet
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [slo-controller-config], verbs: [list, watch]}
  # To see whether Koordinator's own components are here.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [koordinator-manager, koord-scheduler]
    verbs: [get]
---
# Source: koordlet/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: koordlet
  namespace: koordinator-system
  labels:
    app.kubernetes.io/name: koordlet
    app.kubernetes.io/instance: koordlet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: koordlet}
subjects: [{kind: ServiceAccount, name: koordlet, namespace: koordinator-system}]

---
# Source: koordlet/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: koordlet
  namespace: koordinator-system
  labels:
    app.kubernetes.io/name: koordlet
    app.kubernetes.io/instance: koordlet
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: koordlet
      app.kubernetes.io/instance: koordlet
      app.kubernetes.io/component: daemon
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: koordlet
        app.kubernetes.io/instance: koordlet
        app.kubernetes.io/component: daemon
        koordinator.sh/qosClass: SYSTEM
    spec:
      serviceAccountName: koordlet
      hostNetwork: true
      hostPID: true
      priorityClassName: "system-node-critical"
      terminationGracePeriodSeconds: 10
      tolerations:
        - operator: Exists
      volumes:
        - {name: cgroup, hostPath: {path: /sys/fs/cgroup}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: run, hostPath: {path: /run}}
        - {name: dev, hostPath: {path: /dev}}
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet"}}
        - {name: state, hostPath: {path: "/var/lib/koordlet", type: DirectoryOrCreate}}
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        -
          name: koordlet
          image: "koordlet:0.1.0"
          imagePullPolicy: IfNotPresent
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: KOORDLET_ADDR, value: ":9316"}
            - {name: KOORDLET_EVICT_REFUSED, value: "false"}
            - {name: KOORDLET_NAMESPACE, value: "koordinator-system"}
            - {name: KOORDLET_TRUSTED_NAMESPACES, value: "kube-system,koordinator-system"}
            - {name: KOORDLET_XPU_DEVICE_INFOS_DIR, value: "/host-run/koordlet/xpu-device-infos"}
          # NVML opens every GPU, and the host's driver and the kubelet's files are reached through /proc.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 50m
              memory: 128Mi
          volumeMounts:
            - {name: cgroup, mountPath: /host-cgroup}
            - {name: sys, mountPath: /host-sys, mountPropagation: HostToContainer}
            - {name: run, mountPath: /host-run, readOnly: true, mountPropagation: HostToContainer}
            - {name: dev, mountPath: /dev, mountPropagation: HostToContainer}
            - {name: kubelet, mountPath: /var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /var/lib/koordlet}
          args: [run]
          ports: [{name: metrics, containerPort: 9316}]
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5

---
# Source: koordlet/templates/admission.yaml
# RBAC cannot say "its own node". A pod's token names its node, and this holds it to that.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: koordlet-own-node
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
      expression: request.userInfo.username == "system:serviceaccount:koordinator-system:koordlet"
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
# Source: koordlet/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: koordlet-tenants
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: ["kube-system","koordinator-system"]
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
        request.userInfo.username == "system:serviceaccount:koordinator-system:koordlet"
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
# Source: koordlet/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: koordlet-own-node
spec:
  policyName: koordlet-own-node
  validationActions: [Deny]
---
# Source: koordlet/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: koordlet-tenants
spec:
  policyName: koordlet-tenants
  validationActions: [Deny]
