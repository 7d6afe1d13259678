# The library on a Redis that you run. Its address is in the Secret preflight-outside-redis: see docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: library.yaml
  - patch: |
      $patch: delete
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: preflight-redis, namespace: preflight-system}
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: Service
      metadata: {name: preflight-redis, namespace: preflight-system}
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: ConfigMap
      metadata: {name: preflight-redis, namespace: preflight-system}
  - patch: |
      $patch: delete
      apiVersion: networking.k8s.io/v1
      kind: NetworkPolicy
      metadata: {name: redis, namespace: preflight-system}
