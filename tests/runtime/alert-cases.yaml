# For `promtool test rules`.
rule_files: [../../deploy/alerts.yaml]
tests:
  - name: only a service that is not held back by its own limit is waiting on its neighbours
    interval: 1m
    input_series:
      - {series: 'koordlet_pod_info{pod_uid="web", qos="LS"}', values: 1x30}
      - {series: 'koordlet_pod_info{pod_uid="capped", qos="LS"}', values: 1x30}
      - {series: 'koordlet_pod_info{pod_uid="job", qos="BE"}', values: 1x30}
      - {series: 'koordlet_pod_cpu_wait_seconds_total{pod_uid="web"}', values: 0+30x30}
      - {series: 'koordlet_pod_cpu_wait_seconds_total{pod_uid="capped"}', values: 0+30x30}
      - {series: 'koordlet_pod_cpu_wait_seconds_total{pod_uid="job"}', values: 0+50x30}
      - {series: 'koordlet_container_cpu_throttled_seconds_total{pod_uid="capped"}', values: 0+30x30}
      - {series: 'koordlet_container_cpu_throttled_periods_total{pod_uid="capped"}', values: 0+300x30}
      - {series: 'koordlet_container_cpu_periods_total{pod_uid="capped"}', values: 0+600x30}
      - {series: 'koordlet_pod_info{pod_uid="whole", qos="LS"}', values: 1x30}
      - {series: 'koordlet_pod_cpu_wait_seconds_total{pod_uid="whole"}', values: 0+30x30}
      - {series: 'koordlet_pod_cpu_throttled_seconds_total{pod_uid="whole"}', values: 0+30x30}
      - {series: 'koordlet_pod_cpu_throttled_periods_total{pod_uid="whole"}', values: 0+300x30}
      - {series: 'koordlet_pod_cpu_periods_total{pod_uid="whole"}', values: 0+600x30}
    promql_expr_test:
      - expr: sum by (alertname, pod_uid) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="ServiceWaitsForCPU", pod_uid="web"}', value: 1}
          - {labels: '{alertname="ServiceThrottled", pod_uid="capped"}', value: 1}
          - {labels: '{alertname="ServiceThrottled", pod_uid="whole"}', value: 1}
  - name: a daemon that is down, and one whose samples have expired
    interval: 1m
    input_series:
      - {series: 'up{job="koordlet", instance="a"}', values: 0x30}
      - {series: 'koordlet_start_time{instance="b"}', values: 1x30}
      - {series: 'koordlet_start_time{instance="c"}', values: 1x30}
      - {series: 'koordlet_node_used_cpu_cores{instance="c"}', values: 1x30}
    promql_expr_test:
      - expr: sum by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="KoordletDown", instance="a"}', value: 1}
          - {labels: '{alertname="KoordletSamplesStale", instance="b"}', value: 1}
  - name: a cluster role whose leader has stepped down, and whose standby has not stepped up
    interval: 1m
    input_series:
      - {series: 'koordlet_cluster_leader{instance="a"}', values: 1x9 0x20}
      - {series: 'koordlet_cluster_leader{instance="b"}', values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 9m, exp_samples: []}
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="KoordletClusterRoleHasNoLeader"}', value: 1}]
