# For the Prometheus Operator, and a Grafana that loads labelled ConfigMaps. See docs/telemetry.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: preflight-system
resources: [pod-monitor.yaml, alerts.yaml]
configMapGenerator:
  - name: preflight-dashboard
    files: [preflight.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
