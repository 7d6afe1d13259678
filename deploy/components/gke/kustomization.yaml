# What GKE Standard needs beyond the base.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - network.yaml
patches:
  # Every write waits for the disk, so Redis gets an SSD.
  - target: {kind: StatefulSet, name: preflight-redis}
    patch: |
      - {op: add, path: /spec/volumeClaimTemplates/0/spec/storageClassName, value: premium-rwo}
labels:
  - pairs:
      app.kubernetes.io/part-of: preflight
