# promtool test rules rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 30s

tests:
  - name: a skewed host pages once for two collectors, and its neighbours do not
    interval: 1m
    input_series:
      - {series: 'causaltrace_host_status{instance="a", host="db-1", status="skewed", source="node"}', values: 1x10}
      - {series: 'causaltrace_host_offset_low_seconds{instance="a", host="db-1"}', values: -0.201x10}
      - {series: 'causaltrace_host_offset_high_seconds{instance="a", host="db-1"}', values: -0.199x10}
      - {series: 'causaltrace_host_status{instance="b", host="db-1", status="skewed", source="node"}', values: 1x10}
      - {series: 'causaltrace_host_offset_high_seconds{instance="b", host="db-1"}', values: -0.199x10}
      - {series: 'causaltrace_host_status{instance="a", host="web-1", status="ok", source="node"}', values: 1x10}
      - {series: 'causaltrace_host_offset_low_seconds{instance="a", host="web-1"}', values: 0.003x10}
      - {series: 'causaltrace_host_status{instance="a", host="cart", status="skewed", source="service"}', values: 1x10}
      - {series: 'causaltrace_host_offset_low_seconds{instance="a", host="cart"}', values: 2x10}
    alert_rule_test:
      - {eval_time: 0s, alertname: HostClockSkewed}
      - eval_time: 1m
        alertname: HostClockSkewed
        exp_alerts:
          - exp_labels: {host: db-1, severity: warning}
            exp_annotations: {summary: The clock of db-1 is at least 199ms off.}

  - name: a host at the threshold does not flap, and ends once it is mended
    interval: 1m
    input_series:
      - {series: 'causaltrace_host_status{host="db-1", status="skewed", source="node"}', values: 1 1 stale 1 stale}
      - {series: 'causaltrace_host_offset_low_seconds{host="db-1"}', values: 0.051 0.051 0.049 0.051 0x9}
    alert_rule_test:
      - eval_time: 2m30s
        alertname: HostClockSkewed
        exp_alerts:
          - exp_labels: {host: db-1, severity: warning}
            exp_annotations: {summary: The clock of db-1 is at least 51ms off.}
      - {eval_time: 7m, alertname: HostClockSkewed}

  - name: steps, splits and lost writes follow the collector
    interval: 1m
    input_series:
      - {series: 'causaltrace_alert_firing{alert="ClockStepped", host="db-1"}', values: 1 stale}
      - {series: 'causaltrace_alert_firing{alert="ClocksSplit", host="a and b"}', values: "1"}
      - {series: 'causaltrace_alert_firing{alert="WritesLost"}', values: "1"}
    alert_rule_test:
      - eval_time: 0s
        alertname: HostClockStepped
        exp_alerts:
          - exp_labels: {host: db-1, severity: warning}
            exp_annotations: {summary: The clock of db-1 jumped away from the right time.}
      - {eval_time: 1m, alertname: HostClockStepped}
      - eval_time: 0s
        alertname: HostClocksSplit
        exp_alerts:
          - exp_labels: {host: a and b, severity: warning}
            exp_annotations: {summary: "The clocks of a and b form two sides, and neither can be named."}
      - eval_time: 0s
        alertname: CausaltraceWritesLost
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Last-write-wins is dropping newer writes.}

  - name: going blind does not look healthy
    interval: 1m
    input_series:
      - {series: causaltrace_evidence_age_seconds, values: 0+60x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: CausaltraceBlind}
      - eval_time: 12m
        alertname: CausaltraceBlind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No evidence about any clock is arriving, so a skew would go unseen."}

  - name: a collector that is gone pages
    interval: 1m
    input_series:
      - {series: causaltrace_threshold_seconds, values: 0.05x10 stale}
    alert_rule_test:
      - {eval_time: 10m, alertname: CausaltraceDown}
      - eval_time: 17m
        alertname: CausaltraceDown
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No causaltrace collector is being scraped, so no clock is watched."}

  - name: a collector that is unwell pages
    interval: 1m
    input_series:
      - {series: causaltrace_alert_evaluation_age_seconds, values: 200+60x10}
      - {series: 'causaltrace_receiver_failing{receiver="slack-1"}', values: 1x10}
      - {series: 'causaltrace_receiver_failing{receiver="webhook-1"}', values: 0x10}
      - {series: causaltrace_store_problems, values: 1x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: CausaltraceNotEvaluating
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: No collector is evaluating its alert rules.}
      - eval_time: 6m
        alertname: CausaltraceReceiverFailing
        exp_alerts:
          - exp_labels: {receiver: slack-1, severity: warning}
            exp_annotations: {summary: Alerts are not reaching slack-1.}
      - eval_time: 6m
        alertname: CausaltraceStoreProblem
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The collector's store needs attention. The viewer's hosts page says why.}
