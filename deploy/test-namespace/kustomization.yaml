# Where preflights run. This alone is enough for `preflight derive --context`: kubectl apply -k deploy/test-namespace
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - network.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: preflight
