{{- /* The classes that Koordinator's examples name. One that someone else has made is left alone. */}}
{{- if and .Values.clusterRole.enabled (not .Values.reset.enabled) }}
{{- range $name, $value := dict "koord-prod" 9000 "koord-mid" 7000 "koord-batch" 5000 "koord-free" 3000 }}
{{- $live := lookup "scheduling.k8s.io/v1" "PriorityClass" "" $name }}
{{- if or (not $live) (include "koordlet.owns" (list $ $live)) }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name }}
value: {{ $value }}
{{- end }}
{{- end }}
{{- end }}
