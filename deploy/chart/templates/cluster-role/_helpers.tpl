{{/* These take the root and the end of a name: (list . "cluster"). */}}
{{- define "koordlet.part" -}}
{{- $root := first . -}}
name: {{ $root.Release.Name }}-{{ last . }}
namespace: {{ $root.Release.Namespace }}
labels:
  {{- include "koordlet.selector" $root | nindent 2 }}
{{- end }}

{{- define "koordlet.subject" -}}
[{kind: ServiceAccount, name: {{ (first .).Release.Name }}-{{ last . }}, namespace: {{ (first .).Release.Namespace }}}]
{{- end }}

{{/* The cluster role's Deployment and the scheduler's, up to the volumes. It takes the root, the end
of the name, the component and the text of its configuration. */}}
{{- define "koordlet.deployment" -}}
{{- $root := index . 0 -}}
{{- $labels := printf "%s\napp.kubernetes.io/component: %s" (include "koordlet.selector" $root) (index . 2) -}}
{{- $role := $root.Values.clusterRole -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "koordlet.part" (list $root (index . 1)) | nindent 2 }}
spec:
  replicas: {{ $role.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/config: {{ index . 3 | sha256sum }}
    spec:
      serviceAccountName: {{ $root.Release.Name }}-{{ index . 1 }}
      priorityClassName: {{ $role.priorityClassName | quote }}
      nodeSelector: {{- toYaml $role.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml $role.tolerations | nindent 8 }}
      {{- with $root.Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
{{- end }}

{{- define "koordlet.confined" -}}
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{- define "koordlet.scoring" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles: {{- toYaml .Values.clusterRole.profiles | nindent 2 }}
{{- end }}

{{- define "koordlet.descheduling" -}}
{{- with .Values.clusterRole.descheduler -}}
{{ merge (dict "apiVersion" "descheduler/v1alpha2" "kind" "DeschedulerConfiguration") . | toYaml }}
{{- end }}
{{- end }}

{{- define "koordlet.extender" -}}
urlPrefix: https://{{ .Release.Name }}-cluster-leader.{{ .Release.Namespace }}.svc:9317
nodeCacheCapable: true
enableHTTPS: true
tlsConfig: {caFile: /tls/ca.crt, certFile: /tls/client.crt, keyFile: /tls/client.key}
{{- end }}

{{- define "koordlet.scheduling" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {resourceName: {{ .Release.Name }}-scheduler, resourceNamespace: {{ .Release.Namespace }}}
# A sample might leave out the one node that has a pod's reservation.
percentageOfNodesToScore: 100
profiles:
  - schedulerName: koord-scheduler
    plugins:
      score:
        disabled: [{name: NodeResourcesFit}, {name: NodeResourcesBalancedAllocation}]
    pluginConfig:
      - name: NodeResourcesFit
        args: {ignoredResources: {{ toJson .Values.clusterRole.scheduler.ignoredResources }}}
extenders:
  - {{- include "koordlet.extender" . | nindent 4 }}
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 5
    httpTimeout: 10s
  # The binds of a gang wait for one another.
  - {{- include "koordlet.extender" . | nindent 4 }}
    bindVerb: bind
    httpTimeout: 60s
{{- end }}
