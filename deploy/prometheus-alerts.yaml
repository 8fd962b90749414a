# docs/operations.md has a runbook under each alert's name.
groups:
  - name: keypulse
    rules:
      - alert: KeypulseRouteDown
        expr: keypulse_route_up == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Route {{ $labels.route }} on {{ $labels.instance }} is failing. Its events wait in the spool.

      - alert: KeypulseBacklogAgeing
        expr: keypulse_backlog_age_seconds > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Route {{ $labels.route }} on {{ $labels.instance }} is {{ $value | humanizeDuration }} behind.

      - alert: KeypulseSpoolFilling
        expr: keypulse_spool_used_bytes / keypulse_spool_capacity_bytes > 0.5
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The spool of {{ $labels.instance }} is {{ $value | humanizePercentage }} full. A full spool rejects logins.

      - alert: KeypulseDeadLetters
        expr: keypulse_dead_letters > 0
        labels:
          severity: warning
        annotations:
          summary: Route {{ $labels.route }} on {{ $labels.instance }} has {{ $value }} dead letters.

      - alert: KeypulseEventsTurnedAway
        expr: increase(keypulse_refused_total[10m]) > 0 or increase(keypulse_dropped_total{reason!="skipped"}[10m]) > 0
        labels:
          severity: critical
        annotations:
          summary: Transactions were rejected, or events dropped, for route {{ $labels.route }} on {{ $labels.instance }}.

      # For an hour after the count has changed. increase() would miss what a new instance finds at start-up.
      - alert: KeypulseSpoolCorrupt
        expr: keypulse_spool_damaged_segments_total > 0 unless keypulse_spool_damaged_segments_total == keypulse_spool_damaged_segments_total offset 1h
        labels:
          severity: critical
        annotations:
          summary: The spool of {{ $labels.instance }} has corrupt or missing segments, so events may be lost.

      - alert: KeypulseConfigInvalid
        expr: keypulse_config_valid == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The configuration of {{ $labels.instance }} is invalid. The previous routes keep running, but a restart would fail.
