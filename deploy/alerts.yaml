# Prometheus alert rules. They expect the daemon's scrape job to be named koordlet.
groups:
  - name: koordlet
    rules:
      - alert: KoordletDown
        expr: up{job="koordlet"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "koordlet on {{ $labels.instance }} does not answer"
          description: New containers there start without their limits, CPUs and devices, and its Node goes on offering Batch resources.
      - alert: KoordletNotHooked
        expr: koordlet_runtime_connected == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "koordlet on {{ $labels.instance }} is not registered with the runtime"
          description: Run `koordlet doctor` there.
      - alert: KoordletOutOfStepWithApi
        expr: koordlet_api_in_step == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "koordlet on {{ $labels.node }} cannot work with the API server"
          description: Its /readyz names the cause, or the permission that is missing.
      - alert: KoordletClusterRoleHasNoLeader
        expr: sum(koordlet_cluster_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of the cluster role serves the scheduler
          description: Pods for koord-scheduler stay pending. The replicas' /readyz names the cause.
      - alert: KoordletPolicyRejected
        expr: koordlet_policy_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "koordlet on {{ $labels.instance }} is still on its last good policy"
          description: "`koordlet doctor` names the key that is wrong."
      - alert: KoordletHookFaults
        expr: increase(koordlet_late_hooks_total[10m]) > 0 or increase(koordlet_hook_faults_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Hooks on {{ $labels.instance }} are late, or have failed open"
          description: Containers started before they had their settings. See the daemon's log.
      - alert: KoordletInternalFaults
        expr: increase(koordlet_internal_faults_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "koordlet on {{ $labels.instance }} has met a bug of its own"
          description: Some object or task is not being served. The log names it, with a traceback.
      - alert: KoordletWritesRefused
        expr: increase(koordlet_write_errors_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The kernel on {{ $labels.instance }} keeps refusing a setting"
          description: The log names the pod, and `koordlet explain` shows the cause.
      - alert: KoordletContainersMissed
        expr: koordlet_missed_containers > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} containers on {{ $labels.instance }} lack their devices or limits"
          description: They started while the daemon was away, and need a restart.
      - alert: KoordletDeviceUnhealthy
        expr: koordlet_device_healthy == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.type }} {{ $labels.minor }} on {{ $labels.instance }} is unhealthy"
          description: It is not being allocated. `koordlet topology` says why.
      - alert: KoordletSamplesStale
        expr: koordlet_start_time unless on (instance) koordlet_node_used_cpu_cores
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "koordlet on {{ $labels.node }} has no current samples"
          description: A read of /proc or of a cgroup is failing, or is stuck.

  - name: koordlet-services
    rules:
      - alert: ServiceThrottled
        # Either the container's quota or the pod's runs out first, and only that one counts it.
        expr: |
          (
            rate(koordlet_container_cpu_throttled_periods_total[5m])
            / rate(koordlet_container_cpu_periods_total[5m]) > 0.25
            or on (pod_uid)
            rate(koordlet_pod_cpu_throttled_periods_total[5m])
            / rate(koordlet_pod_cpu_periods_total[5m]) > 0.25
          )
          and on (pod_uid) koordlet_pod_info{qos!="BE"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod_namespace }}/{{ $labels.pod_name }} is often throttled"
          description: "It hits its own CPU limit in {{ $value | humanizePercentage }} of periods."
      - alert: ServiceWaitsForCPU
        # Waiting includes being throttled, which is no neighbour's fault.
        expr: |
          rate(koordlet_pod_cpu_wait_seconds_total[5m]) > 0.2
          and on (pod_uid) koordlet_pod_info{qos!="BE"}
          unless on (pod_uid) rate(koordlet_container_cpu_throttled_seconds_total[5m]) > 0.05
          unless on (pod_uid) rate(koordlet_pod_cpu_throttled_seconds_total[5m]) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod_namespace }}/{{ $labels.pod_name }} waits for CPUs on {{ $labels.node }}"
          description: "`koordlet top` there shows who has them."
      - alert: ServiceStallsOnMemory
        expr: |
          koordlet_pod_psi{psi_resource_type="mem", psi_degree="full", psi_precision="avg60"} > 5
          and on (pod_uid) koordlet_pod_info{qos!="BE"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod_namespace }}/{{ $labels.pod_name }} stalls on memory"
          description: 'It does no work for {{ $value | printf "%.0f" }}% of the time.'
