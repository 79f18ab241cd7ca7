{{- if and .Values.clusterRole.enabled (not .Values.reset.enabled) }}
{{- $name := printf "%s-cluster" .Release.Name }}
{{- $webhooks := .Values.clusterRole.webhooks.enabled }}
{{- $descheduling := include "koordlet.descheduling" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "koordlet.part" (list . "cluster") | nindent 2 }}
data:
  scoring.yaml: |
    {{- include "koordlet.scoring" . | nindent 4 }}
  {{- with $descheduling }}
  descheduling.yaml: |
    {{- . | nindent 4 }}
  {{- end }}
---
# The replicas fill it with their certificates.
apiVersion: v1
kind: Secret
metadata:
  {{- include "koordlet.part" (list . "cluster") | nindent 2 }}
---
# Nodes leave allocation to whoever may hold it, and take that up again once it is gone.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: koord-scheduler, namespace: {{ .Release.Namespace }}}
---
{{ include "koordlet.deployment" (list . "cluster" "cluster-role" (cat (include "koordlet.scoring" .) $descheduling)) }}
      volumes: [{name: config, configMap: {name: {{ $name }}}}]
      containers:
        - name: cluster-role
          image: {{ include "koordlet.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --cluster-role
            - --cluster-role-name={{ $name }}
            - --namespace={{ .Release.Namespace }}
            - --trusted-namespaces={{ include "koordlet.trusted" . }}
            - --scheduler-config=/config/scoring.yaml
            - --addr=:9316
            - --extender-addr=:9317
            {{- if $webhooks }}
            - --webhook-addr=:9443
            {{- end }}
            {{- if $descheduling }}
            - --descheduler-config=/config/descheduling.yaml
            {{- end }}
            {{- with .Values.clusterRole.yarn.resourceManagers }}
            - --yarn-resource-managers={{ join "," . }}
            - --yarn-user={{ $.Values.clusterRole.yarn.user }}
            {{- end }}
            {{- range $flag, $value := pick .Values.settings "min-shared-cpus" "lease-duration" "log-format" "log-level" }}
            - --{{ $flag }}={{ $value }}
            {{- end }}
          env: [{name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          ports:
            - {name: metrics, containerPort: 9316}
            - {name: extender, containerPort: 9317}
            - {name: webhooks, containerPort: 9443}
          {{- include "koordlet.confined" . | nindent 10 }}
          resources: {{- toYaml .Values.clusterRole.resources | nindent 12 }}
          volumeMounts: [{name: config, mountPath: /config}]
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  {{- include "koordlet.part" (list . "cluster-leader") | nindent 2 }}
spec:
  selector: {scheduling.koordinator.sh/leader: {{ $name }}} # the leader labels itself
  publishNotReadyAddresses: true
  ports:
    - {name: extender, port: 9317, targetPort: extender}
    - {name: webhooks, port: 443, targetPort: webhooks}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "koordlet.part" (list . "cluster") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "koordlet.selector" . | nindent 6 }}
      app.kubernetes.io/component: cluster-role
{{- end }}
