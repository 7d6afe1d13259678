apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../test-namespace
  - namespaces.yaml
  - generator.yaml
  - checker.yaml
  - library.yaml
  - sandbox-executor.yaml
  - redis.yaml
  - service-rbac.yaml
  - checker-rbac.yaml
  - sandbox-executor-rbac.yaml
  - caller-rbac.yaml
  - network.yaml
  - sandbox-network.yaml
components:
  - ../components/pod
# Each name gets a hash of its content, so applying a change restarts the pods that read it.
configMapGenerator:
  - {name: preflight-policy, namespace: preflight-system, files: [policy.yaml]}
  - {name: preflight-redis, namespace: preflight-system, files: [redis.conf]}
  - {name: preflight-settings, namespace: preflight-system, envs: [settings.env]}
  - {name: preflight-telemetry, namespace: preflight-system, envs: [telemetry.env]}
  - {name: preflight-telemetry, namespace: preflight-sandbox, envs: [telemetry.env]}
labels:
  - pairs:
      app.kubernetes.io/part-of: preflight
