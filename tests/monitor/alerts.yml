rule_files: [../../settings/prometheus-rules.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'pump_flow_state{flow="a",state="stuck"}', values: "0x5 1x100" }
      - { series: 'pump_flow_state{flow="b",state="quiet"}', values: "1x105" }
      - { series: 'pump_queues_lost_total{flow="a"}', values: "1x105" }
      - { series: 'pump_queues_lost_total{flow="b"}', values: "0x105" }
      - { series: 'pump_late_runs{instance="h"}', values: "0x5 1x100" }
    alert_rule_test:
      - { eval_time: 5m, alertname: PumpRunLate, exp_alerts: [] }
      - eval_time: 6m
        alertname: PumpRunLate
        exp_alerts:
          - exp_labels: { instance: h, severity: critical }
            exp_annotations: { summary: "On h, a run is past its deadline: `pump runs` says what it waits for" }
      - { eval_time: 5m, alertname: PumpFlowUnhealthy, exp_alerts: [] }
      - eval_time: 10m
        alertname: PumpFlowUnhealthy
        exp_alerts:
          - exp_labels: { flow: a, state: stuck, severity: critical }
            exp_annotations: { summary: "Flow a is stuck: `pump status` says why" }
      - eval_time: 1m
        alertname: PumpQueueLost
        exp_alerts:
          - exp_labels: { flow: a, severity: critical }
            exp_annotations: { summary: "The queue of flow a had to be created anew: announcements were missed" }
      - { eval_time: 90m, alertname: PumpQueueLost, exp_alerts: [] }
