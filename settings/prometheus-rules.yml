# Alerts for pumps that Prometheus scrapes as the job "pump": see docs/deployment.md.
groups:
  - name: pump
    rules:
      - alert: PumpDown
        expr: up{job="pump"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "pump on {{ $labels.instance }} does not answer"

      - alert: PumpFlowUnhealthy
        expr: pump_flow_state{state=~"stuck|disconnected|overdue|starting"} == 1
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Flow {{ $labels.flow }} is {{ $labels.state }}: `pump status` says why"

      - alert: PumpJournalUnwritable
        expr: pump_journal_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "pump on {{ $labels.instance }} cannot write its journal, and takes nothing in"

      - alert: PumpQueueLost
        # A lost queue is mostly found at the start, before the first scrape has seen the counter at 0.
        expr: pump_queues_lost_total > 0 unless pump_queues_lost_total == pump_queues_lost_total offset 1h
        labels: { severity: critical }
        annotations:
          summary: "The queue of flow {{ $labels.flow }} had to be created anew: announcements were missed"

      - alert: PumpDeadItems
        expr: pump_dead_items > 0
        labels: { severity: warning }
        annotations:
          summary: "Flow {{ $labels.flow }} has {{ $value }} dead items: see `pump retry list --dead`"

      - alert: PumpFallingBehind
        expr: rate(pump_lag_seconds_sum[10m]) / rate(pump_lag_seconds_count[10m]) > 600
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Flow {{ $labels.flow }} delivers files {{ $value | humanizeDuration }} after they are announced"

      - alert: PumpBacklogGrowing
        expr: pump_backlog_messages > 1000 and deriv(pump_backlog_messages[15m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The backlog of flow {{ $labels.flow }} keeps growing"

      - alert: PumpOriginDown
        expr: pump_origins_down > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Flow {{ $labels.flow }} cannot reach {{ $value }} of its origins"

      - alert: PumpFlowLeftPaused
        expr: pump_flow_state{state="paused"} == 1
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: "Flow {{ $labels.flow }} is still paused: `pump resume` ends that"

      - alert: PumpWorkflowFailed
        expr: increase(pump_jobs_total{outcome="dead"}[1h]) > 0 or increase(pump_sets_expired_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "On {{ $labels.instance }}, a job has failed for good or a set has missed its deadline"

      - alert: PumpRunLate
        expr: pump_late_runs > 0
        labels: { severity: critical }
        annotations:
          summary: "On {{ $labels.instance }}, a run is past its deadline: `pump runs` says what it waits for"

      - alert: PumpReloadRefused
        expr: pump_last_reload_successful == 0
        labels: { severity: warning }
        annotations:
          summary: "pump on {{ $labels.instance }} has refused its settings file, and may not start with it"
