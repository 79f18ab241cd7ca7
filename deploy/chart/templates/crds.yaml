{{- /* Not from a crds/ directory: Helm 4 applies those over anyone's, and never upgrades them. */}}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $kind := printf "%s/v1alpha1/%s" $crd.spec.group $crd.spec.names.kind }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $isOurs := include "koordlet.owns" (list $ $live) }}
{{- range dig "metadata" "managedFields" list $live }}
  {{- /* Someone has since put their own schema over ours. */}}
  {{- if and (ne .manager "helm") (hasKey (dig "fieldsV1" "f:spec" dict .) "f:versions") }}
    {{- $isOurs = "" }}
  {{- end }}
{{- end }}
{{- if and $.Values.installCrds (or $isOurs (not (or $live ($.Capabilities.APIVersions.Has $kind)))) }}
---
{{ merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
