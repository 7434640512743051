groups:
  - name: swarmgate
    rules:
      - alert: SwarmgateCriticalCallsWait
        expr: histogram_quantile(0.95, sum by (gate, le) (rate(swarmgate_wait_seconds_bucket{priority="critical"}[5m]))) > 5
        for: 10m
        annotations:
          summary: "Critical calls wait at {{ $labels.gate }}: they alone may need more than its limit"
      - alert: SwarmgateGateDown
        expr: max by (gate) (swarmgate_gate_down) == 1
        for: 2m
        annotations:
          summary: "{{ $labels.gate }} is failing, or out of money"
      - alert: SwarmgateRefusesCalls
        expr: sum by (gate, reason) (rate(swarmgate_refusals_total{reason=~"queue-full|waited-too-long|budget"}[5m])) > 0.1
        for: 10m
        annotations:
          summary: "{{ $labels.gate }} refuses calls: {{ $labels.reason }}"
      - alert: SwarmgateStoreOrLedgerUnhealthy
        expr: swarmgate_store_healthy == 0 or swarmgate_ledger_healthy == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store, or cannot write its ledger"
      - alert: SwarmgateCallsUnpriced
        expr: sum by (gate) (rate(swarmgate_unpriced_calls_total[15m])) > 0
        for: 15m
        annotations:
          summary: "Calls at {{ $labels.gate }} cannot be priced, so totals of dollars are too low"
      - alert: SwarmgateCloudCredentialFails
        expr: swarmgate_credential_healthy == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} cannot get a cloud credential for {{ $labels.provider }}"
      - alert: SwarmgateBudgetWarning
        # A budget's series begins at 1, with its first warning, which `increase` alone would miss.
        expr: >-
          sum by (budget) (increase(swarmgate_budget_warnings_total[1h]) > 0
          or (swarmgate_budget_warnings_total unless last_over_time(swarmgate_budget_warnings_total[1h] offset 1h)))
        annotations:
          summary: "The budget of {{ $labels.budget }} has reached its warn_at"
      - alert: SwarmgateConfigsDiffer
        expr: max(swarmgate_config_differs) == 1
        for: 10m
        annotations:
          summary: "Nodes run with different configs: `swarmgate status` names the sections"
      - alert: SwarmgateReloadRefused
        expr: max(swarmgate_refused_reloads) > 0
        for: 5m
        annotations:
          summary: "A node refused its last reload, and still runs with an older config"
