# Example Prometheus rules for noderunner's metrics; see operations.md.
# They assume that the scrape job is called "noderunner".
groups:
  - name: nodefsm
    rules:
      - alert: NodeRunnerDown
        expr: up{job="noderunner"} == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No runner answers on {{ $labels.instance }}, or its configuration cannot be used."

      - alert: NodeRunnerStalled
        expr: nodefsm_stalled == 1
        labels: {severity: critical}
        annotations:
          summary: "The runner on {{ $labels.instance }} hangs. Look for a failing disk."

      - alert: NodeRunnerDying
        expr: increase(nodefsm_runner_deaths_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "The runner on {{ $labels.instance }} keeps being replaced. Run noderunner history there."

      - alert: NodeDegraded
        expr: nodefsm_degraded > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} lacks something, or has lost writes. noderunner status says what."

      - alert: NodeCured
        expr: time() - nodefsm_last_cure_timestamp_seconds < 3600
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has found damage in its {{ $labels.part }}, and used the cure {{ $labels.cure }}."

      - alert: NodeStuck
        expr: nodefsm_state_age_seconds{state!~"running|update-.*|move-replicas"} > 1800 unless on (instance) nodefsm_held == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has been in {{ $labels.state }} for over 30 minutes. Run noderunner status there."

      - alert: NodeOverdue
        expr: nodefsm_overdue == 1 unless on (instance) nodefsm_held == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is past the deadline of its state. Run noderunner status there."

      - alert: NodeNeverReady
        expr: nodefsm_ready == 0 unless on (instance) nodefsm_held == 1
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not been running and ready for an hour. noderunner status says why."

      - alert: NodeServiceDown
        expr: nodefsm_service_healthy == 0 unless on (instance) nodefsm_held == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} is not healthy."

      - alert: NodeServiceRestarting
        expr: increase(nodefsm_service_restarts_total[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.instance }} keeps failing. Run noderunner history there."

      - alert: NodeChoreFailing
        expr: nodefsm_chore_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The chore {{ $labels.chore }} fails on {{ $labels.instance }}."

      - alert: NodeInputUnusable
        expr: nodefsm_unusable_inputs > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use a setting from its controller. noderunner status names it."

      - alert: NodeLeftHeld
        expr: nodefsm_held == 1
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is still held by an operator. noderunner status says how to let it go on."
