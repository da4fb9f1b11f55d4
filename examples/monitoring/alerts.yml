# Alerts for flows that never end. The thresholds suit one that should be within minutes of its input.
groups:
  - name: weir
    rules:
      - alert: WeirDown
        expr: up{job="weir"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The flow at {{ $labels.instance }} does not answer."

      # Restoring a large state takes a while.
      - alert: WeirNotReady
        expr: weir_ready == 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "The flow at {{ $labels.instance }} is stuck starting or ending."

      - alert: WeirDiagnosis
        expr: weir_diagnosis_active == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The flow at {{ $labels.instance }} reports {{ $labels.kind }}. Its page and log say more."

      - alert: WeirSourceBehind
        expr: weir_source_lag_seconds > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.name }} at {{ $labels.instance }} is {{ $value | humanizeDuration }} behind."

      # A replay of old events has a large delay too, but a shrinking one.
      - alert: WeirWatermarkStalled
        expr: weir_watermark_delay_seconds > 600 and deriv(weir_watermark_delay_seconds[5m]) > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.name }} at {{ $labels.instance }} stands still, so no window closes."

      - alert: WeirLateRows
        expr: rate(weir_late_rows_total[5m]) / rate(weir_rows_in_total[5m]) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the rows at {{ $labels.instance }} come too late."

      - alert: WeirRejectedRows
        expr: rate(weir_rejected_rows_total[5m]) / rate(weir_rows_in_total[5m]) > 0.01
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the rows at {{ $labels.instance }} are malformed or fail."

      - alert: WeirCheckpointStale
        expr: weir_checkpoint_age_seconds > 300
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The stored state at {{ $labels.instance }} is {{ $value | humanizeDuration }} old."

      # The wait is longer than the range, so that one hiccup raises nothing.
      - alert: WeirSinkRetrying
        expr: rate(weir_sink_retries_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.name }} at {{ $labels.instance }} keeps failing and trying again."
