# The test namespace, and an account with only the rights that the checker needs: kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - checker-rbac.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: preflight
