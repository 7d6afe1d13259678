# Its `spec` is a plain Prometheus rule file. A workload that fails its preflight is no cause for an alert.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: preflight
spec:
  groups:
    - name: preflight
      rules:
        - alert: PreflightDown
          expr: absent(preflight_build_info)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No Preflight service can be scraped. Run `preflight doctor`, and check the network policies.
        - alert: PreflightChipsNotReleased
          expr: sum(increase(preflight_slice_runs_total{chips="stranded"}[30m])) > 0
          labels: {severity: critical}
          annotations:
            summary: A run's pods still held chips after its verdict. Look for pods stuck in the test namespace.
        - alert: PreflightCallsFailing
          expr: |
            sum by (role) (rate(preflight_rpc_calls_total{code=~"UNKNOWN|INTERNAL|UNAVAILABLE|DEADLINE_EXCEEDED|DATA_LOSS"}[5m]))
              / sum by (role) (rate(preflight_rpc_calls_total[5m])) > 0.05
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: More than 5% of the calls to the {{ $labels.role }} fail. Read its log.
        - alert: PreflightCannotWork
          expr: sum(increase(preflight_derivations_total{outcome="error"}[30m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Preflight could not finish a derivation. `preflight derivations list` shows which.
        - alert: PreflightClusterAtFault
          expr: sum(increase(preflight_derivations_total{blame="cluster"}[30m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A verdict blames the cluster. Its findings name the node or the setting.
        - alert: PreflightOverloaded
          expr: sum by (role) (rate(preflight_rpc_calls_total{code="RESOURCE_EXHAUSTED"}[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The {{ $labels.role }} keeps turning calls away. Add replicas, or raise its limit.
        - alert: PreflightQueueStalled
          expr: sum(preflight_chips{state="queued"}) > 0 unless sum(preflight_chips{state="held"}) > 0
          for: 45m
          labels: {severity: warning}
          annotations:
            summary: Runs have waited 45 minutes for chips, and none has any. Check the node pools and the quota.
        - alert: PreflightModelFailing
          expr: |
            sum(increase(preflight_model_calls_total{result="failed"}[30m]))
              / sum(increase(preflight_model_calls_total[30m])) > 0.2
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: More than a fifth of model calls fail after their retries. Check the key and the provider's quota.
        - alert: PreflightSpansLost
          expr: sum(rate(preflight_trace_spans_total{result="lost"}[15m])) > 0
          for: 30m
          labels: {severity: info}
          annotations:
            summary: The trace collector does not take spans. Derivations are not affected.
        # The rest are silent where no controller runs.
        - alert: PreflightNoLeader
          expr: sum(preflight_controller_leader) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No controller leads, so jobs behind the gate wait. Check its Lease and its rights.
        - alert: PreflightGateUndecided
          # The second half sees a series that begins with its first such decision.
          expr: |
            increase(preflight_gate_decisions_total{reason=~"OwnFault|HoldLimit"}[30m]) > 0
              or preflight_gate_decisions_total{reason=~"OwnFault|HoldLimit"} unless preflight_gate_decisions_total offset 30m
          labels: {severity: warning}
          annotations:
            summary: The gate had to answer for a job with no verdict ({{ $labels.reason }}). Read the controller's log.
