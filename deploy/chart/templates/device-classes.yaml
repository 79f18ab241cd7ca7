{{- if and (include "koordlet.dra" .) (not .Values.reset.enabled) }}
{{- if not (semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version) }}
{{- fail (printf "dra.enabled needs Kubernetes 1.34, and this cluster has %s" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- range list "gpu" "rdma" "cpu" }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ . }}.koordinator.sh
  labels:
    {{- include "koordlet.selector" $ | nindent 4 }}
spec:
  selectors:
    - cel: {expression: 'device.driver == "{{ . }}.koordinator.sh"'}
{{- end }}
{{- end }}
