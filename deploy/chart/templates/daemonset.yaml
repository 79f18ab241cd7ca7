{{- if not .Values.reset.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "koordlet.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "koordlet.selector" . | nindent 6 }}
      app.kubernetes.io/component: daemon
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "koordlet.selector" . | nindent 8 }}
        app.kubernetes.io/component: daemon
        koordinator.sh/qosClass: SYSTEM
    spec:
      {{- include "koordlet.pod" . | nindent 6 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .Values.hami.image }}
      initContainers:
        - name: hami
          image: {{ .Values.hami.image | quote }}
          # By a rename: running containers have the old one mapped.
          command: [sh, -c, 'cp "$0" /host/new.so && chmod 755 /host/new.so && mv /host/new.so /host/libvgpu.so']
          args: [{{ .Values.hami.library | quote }}]
          securityContext: {runAsUser: 0}
          volumeMounts: [{name: hami, mountPath: /host}]
      {{- end }}
      containers:
        - {{- include "koordlet.container" . | nindent 10 }}
          args: [run]
          ports: [{name: metrics, containerPort: {{ .Values.port }}}]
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
{{- end }}
