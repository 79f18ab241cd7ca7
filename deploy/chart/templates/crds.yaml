{{- /* Not from a crds/ directory: Helm 4 applies those over the ones that are there. */}}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $kind := printf "%s/v1alpha1/%s" $crd.spec.group $crd.spec.names.kind }}
{{- $there := or ($.Capabilities.APIVersions.Has $kind) (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name) }}
{{- if and $.Values.installCrds (not $there) }}
---
{{ merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
