{{- if .Values.reset.enabled }}
{{- $nodes := .Values.reset.nodes }}
{{- if not $nodes }}
  {{- range $node := (lookup "v1" "Node" "" "").items }}
    {{- $labels := $node.metadata.labels | default dict }}
    {{- if deepEqual (merge dict $.Values.nodeSelector $labels) $labels }}
      {{- $nodes = append $nodes $node.metadata.name }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $nodes }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ printf "%s-reset-%s" $.Release.Name . | replace "." "-" | trunc 54 | trimSuffix "-" }}-{{ sha256sum . | trunc 6 }}
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "koordlet.selector" $ | nindent 4 }}
spec:
  backoffLimit: 10 # it is refused for as long as the daemon is still stopping
  template:
    metadata:
      labels:
        {{- include "koordlet.selector" $ | nindent 8 }}
        app.kubernetes.io/component: reset
    spec:
      {{- include "koordlet.pod" $ | nindent 6 }}
      nodeName: {{ . | quote }}
      restartPolicy: OnFailure
      containers:
        - {{- include "koordlet.container" $ | nindent 10 }}
          args: [reset]
{{- end }}
{{- end }}
