{{- $there := lookup "v1" "ConfigMap" .Release.Namespace "slo-controller-config" }}
{{- $owner := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $there }}
{{- if and .Values.config (or (not $there) (eq $owner .Release.Name)) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: slo-controller-config
  namespace: {{ .Release.Namespace }}
data:
  {{- range $key, $value := .Values.config }}
  {{ $key }}: |
    {{- kindIs "string" $value | ternary $value (toPrettyJson $value) | nindent 4 }}
  {{- end }}
{{- end }}
