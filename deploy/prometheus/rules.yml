# Each rule aggregates `instance` away, so that several collectors raise one alert.
groups:
  # For teams that page from Prometheus. Leave this group out if the collector posts to
  # Alertmanager itself, or each fault will page twice.
  - name: causaltrace-clocks
    rules:
      - alert: HostClockSkewed
        # The value is the bound nearest zero: how far off the host is proven to be, at least.
        expr: |
          max by (host) (
            (causaltrace_host_offset_low_seconds > 0 or -causaltrace_host_offset_high_seconds > 0)
            and on (instance, host) causaltrace_host_status{status="skewed", source!="service"}
          )
        for: 30s
        keep_firing_for: 2m
        labels:
          severity: warning
        annotations:
          summary: The clock of {{ $labels.host }} is at least {{ $value | humanizeDuration }} off.

      - alert: HostClockStepped
        expr: max by (host) (causaltrace_alert_firing{alert="ClockStepped"})
        labels:
          severity: warning
        annotations:
          summary: The clock of {{ $labels.host }} jumped away from the right time.

      - alert: HostClocksSplit
        expr: max by (host) (causaltrace_alert_firing{alert="ClocksSplit"})
        labels:
          severity: warning
        annotations:
          summary: The clocks of {{ $labels.host }} form two sides, and neither can be named.

      - alert: HostDisagrees
        expr: max by (host) (causaltrace_alert_firing{alert="HostDisagrees"})
        labels:
          severity: warning
        annotations:
          summary: The spans of {{ $labels.host }} contradict each other, so its clock is not judged.

      - alert: CausaltraceWritesLost
        expr: max(causaltrace_alert_firing{alert="WritesLost"})
        labels:
          severity: warning
        annotations:
          summary: Last-write-wins is dropping newer writes.

      - alert: CausaltraceBlind
        expr: min(causaltrace_evidence_age_seconds) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No evidence about any clock is arriving, so a skew would go unseen.

  # What the collector cannot say about itself. Load this group either way.
  - name: causaltrace-collector
    rules:
      - alert: CausaltraceDown
        expr: absent(causaltrace_threshold_seconds)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No causaltrace collector is being scraped, so no clock is watched.

      - alert: CausaltraceNotEvaluating
        expr: min(causaltrace_alert_evaluation_age_seconds) > 120
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No collector is evaluating its alert rules.

      - alert: CausaltraceReceiverFailing
        expr: max by (receiver) (causaltrace_receiver_failing) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Alerts are not reaching {{ $labels.receiver }}.

      - alert: CausaltraceStoreProblem
        expr: max(causaltrace_store_problems) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The collector's store needs attention. The viewer's hosts page says why.
