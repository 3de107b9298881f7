# promtool test rules docs/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 15s

tests:
  - name: an outage alerts through its probes, and a blip does not
    interval: 15s
    input_series:
      - series: seawall_breaker_state{instance="a", policy="crm", state="open"}
        values: 0 1 1 0 1 1 1 0 0
      - series: seawall_breaker_state{instance="a", policy="crm", state="half_open"}
        values: 0 0 0 1 0 0 0 0 0
      - series: seawall_breaker_state{instance="a", policy="search", state="open"}
        values: 0 0 0 0 0 1 0 0 0
      - series: seawall_breaker_state{instance="a", policy="search", state="closed"}
        values: 1 1 1 1 1 0 1 1 1
    alert_rule_test:
      - eval_time: 75s
        alertname: SeawallBreakerOpen
        exp_alerts:
          - exp_labels: { instance: a, policy: crm, severity: warning }
            exp_annotations: { summary: A breaker of policy crm is open on a }
      - eval_time: 2m
        alertname: SeawallBreakerOpen
        exp_alerts: []

  - name: only a budget that stays spent alerts
    interval: 15s
    input_series:
      - series: seawall_retries_skipped_total{instance="a", policy="crm", reason="budget_spent"}
        values: 0+5x20
      - series: seawall_retries_skipped_total{instance="a", policy="search", reason="budget_spent"}
        values: 0 9+0x19
      - series: seawall_retries_skipped_total{instance="a", policy="search", reason="attempts_spent"}
        values: 0+5x20
    alert_rule_test:
      - eval_time: 3m
        alertname: SeawallRetryBudgetSpent
        exp_alerts:
          - exp_labels: { instance: a, policy: crm, severity: warning }
            exp_annotations: { summary: Policy crm on a has no budget left for retries }
