{{- define "koordlet.selector" -}}
app.kubernetes.io/name: koordlet
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "koordlet.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "koordlet.selector" . | nindent 2 }}
{{- end }}

{{- define "koordlet.user" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{- define "koordlet.trusted" -}}
{{- $more := regexFindAll "[-.a-z0-9]+" (get .Values.settings "trusted-namespaces" | toString) -1 -}}
{{ concat .Values.admission.trustedNamespaces (list .Release.Namespace) $more | uniq | join "," }}
{{- end }}

{{/* Not empty if this release made the object. It takes the root and what `lookup` found. */}}
{{- define "koordlet.owns" -}}
{{- $notes := dig "metadata" "annotations" dict (last .) -}}
{{- $release := (first .).Release -}}
{{- if and (eq (get $notes "meta.helm.sh/release-name") $release.Name) (eq (get $notes "meta.helm.sh/release-namespace") $release.Namespace) }}true{{ end }}
{{- end }}

{{/* Not empty if DRA is on, by its value or by its flag. */}}
{{- define "koordlet.dra" -}}
{{- if or .Values.dra.enabled (regexMatch "^(?i)(on|true|yes)$" (get .Values.settings "dra" | toString)) }}true{{ end }}
{{- end }}

{{- define "koordlet.image" -}}
"{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
{{- end }}

{{/* What the daemon's pod and the reset Job's have in common. */}}
{{- define "koordlet.pod" -}}
serviceAccountName: {{ .Release.Name }}
hostNetwork: true
hostPID: true
priorityClassName: {{ .Values.priorityClassName | quote }}
terminationGracePeriodSeconds: 10
tolerations: {{- toYaml .Values.tolerations | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
volumes:
  - {name: cgroup, hostPath: {path: /sys/fs/cgroup}}
  - {name: sys, hostPath: {path: /sys}}
  - {name: run, hostPath: {path: /run}}
  - {name: dev, hostPath: {path: /dev}}
  - {name: kubelet, hostPath: {path: {{ .Values.kubeletDir | quote }}}}
  - {name: state, hostPath: {path: {{ .Values.stateDir | quote }}, type: DirectoryOrCreate}}
  {{- if .Values.podResourcesProxy }}
  - {name: pod-resources, hostPath: {path: /run/koordlet/pod-resources, type: DirectoryOrCreate}}
  {{- end }}
  {{- if .Values.hami.image }}
  - {name: hami, hostPath: {path: /usr/local/vgpu, type: DirectoryOrCreate}}
  {{- end }}
{{- end }}

{{/* Settings are variables, so that commands run with `kubectl exec` have them too. */}}
{{- define "koordlet.container" -}}
{{- $ours := dict "addr" (printf ":%v" .Values.port) "namespace" .Release.Namespace -}}
{{- $_ := set $ours "evict-refused" .Values.evictRefused -}}
{{- if not (and .Values.admission.confineDaemons (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version)) -}}
{{- $_ := set $ours "protection-evicts" false -}}
{{- end -}}
{{- $settings := merge (dict "trusted-namespaces" (include "koordlet.trusted" .)) .Values.settings -}}
{{- $_ := set $ours "xpu-device-infos-dir" "/host-run/koordlet/xpu-device-infos" -}}
{{- if .Values.dra.enabled -}}
{{- $_ := set $ours "dra" "on" -}}
{{- end -}}
{{- if .Values.podResourcesProxy -}}
{{- $_ := set $ours "pod-resources-proxy-path" "/pod-resources" -}}
{{- end -}}
name: koordlet
image: {{ include "koordlet.image" . }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  {{- range $flag, $value := mergeOverwrite $ours $settings }}
  - {name: KOORDLET_{{ $flag | upper | replace "-" "_" }}, value: {{ $value | toString | quote }}}
  {{- end }}
# NVML opens every GPU, and the host's driver and the kubelet's files are reached through /proc.
securityContext: {privileged: true, readOnlyRootFilesystem: true}
resources: {{- toYaml .Values.resources | nindent 2 }}
volumeMounts:
  - {name: cgroup, mountPath: /host-cgroup}
  - {name: sys, mountPath: /host-sys, mountPropagation: HostToContainer}
  - {name: run, mountPath: /host-run, readOnly: true, mountPropagation: HostToContainer}
  - {name: dev, mountPath: /dev, mountPropagation: HostToContainer}
  - {name: kubelet, mountPath: /var/lib/kubelet, readOnly: true, mountPropagation: HostToContainer}
  - {name: state, mountPath: /var/lib/koordlet}
  {{- if .Values.podResourcesProxy }}
  - {name: pod-resources, mountPath: /pod-resources}
  {{- end }}
{{- end }}
