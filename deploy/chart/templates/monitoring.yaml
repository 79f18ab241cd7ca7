{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "koordlet.metadata" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "koordlet.selector" . | nindent 6 }}
      app.kubernetes.io/component: daemon
  podMetricsEndpoints:
    - {port: metrics, path: {{ .Values.podMonitor.path | quote }}, interval: {{ .Values.podMonitor.interval }}}
{{- if .Values.clusterRole.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "koordlet.part" (list . "cluster") | nindent 2 }}
    {{- with .Values.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "koordlet.selector" . | nindent 6 }}
      app.kubernetes.io/component: cluster-role
  podMetricsEndpoints:
    - {port: metrics, interval: {{ .Values.podMonitor.interval }}}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "koordlet.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
