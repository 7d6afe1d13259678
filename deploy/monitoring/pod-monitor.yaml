apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: preflight
spec:
  namespaceSelector:
    matchNames: [preflight-system, preflight-sandbox]
  selector:
    matchLabels: {app.kubernetes.io/name: preflight}
  podMetricsEndpoints:
    - port: metrics
