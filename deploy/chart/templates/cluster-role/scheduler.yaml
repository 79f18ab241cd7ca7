{{- if and .Values.clusterRole.enabled (not .Values.reset.enabled) }}
{{- $name := printf "%s-scheduler" .Release.Name }}
{{- $subject := include "koordlet.subject" (list . "scheduler") }}
{{- $version := regexFind "v[0-9]+[.][0-9]+[.][0-9]+" .Capabilities.KubeVersion.Version }}
{{- $beside := printf "%skube-scheduler:%s" (regexFind ".*/" .Values.image.repository) $version }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "koordlet.part" (list . "scheduler") | nindent 2 }}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $.Release.Name }}-{{ . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects: {{ $subject }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}-authentication, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: {{ $subject }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "koordlet.part" (list . "scheduler") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "koordlet.part" (list . "scheduler") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ $subject }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "koordlet.part" (list . "scheduler") | nindent 2 }}
data:
  config.yaml: |
    {{- include "koordlet.scheduling" . | nindent 4 }}
---
{{ include "koordlet.deployment" (list . "scheduler" "scheduler" (include "koordlet.scheduling" .)) }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - name: tls # the pod starts once the cluster role has issued these
          secret:
            secretName: {{ .Release.Name }}-cluster
            items:
              {{- range list "ca.crt" "client.crt" "client.key" }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
      containers:
        - name: kube-scheduler
          image: {{ .Values.clusterRole.scheduler.image | default $beside | quote }}
          command: [kube-scheduler, --config=/config/config.yaml]
          {{- include "koordlet.confined" . | nindent 10 }}
          resources: {{- toYaml .Values.clusterRole.scheduler.resources | nindent 12 }}
          volumeMounts: [{name: config, mountPath: /config}, {name: tls, mountPath: /tls}]
          livenessProbe:
            httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
            initialDelaySeconds: 15
            timeoutSeconds: 10
{{- end }}
