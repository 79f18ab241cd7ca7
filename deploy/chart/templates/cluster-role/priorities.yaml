{{- /* The classes that Koordinator's examples name. As with the CRDs, none is replaced or removed. */}}
{{- if .Values.clusterRole.enabled }}
{{- range $name, $value := dict "koord-prod" 9000 "koord-mid" 7000 "koord-batch" 5000 "koord-free" 3000 }}
{{- if not (lookup "scheduling.k8s.io/v1" "PriorityClass" "" $name) }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
  annotations: {helm.sh/resource-policy: keep}
value: {{ $value }}
{{- end }}
{{- end }}
{{- end }}
