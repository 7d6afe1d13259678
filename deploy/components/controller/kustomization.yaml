# The controller: see docs/controller.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - controller.yaml
  - rbac.yaml
components:
  - ../pod
configMapGenerator:
  - {name: preflight-controller-flags, namespace: preflight-system, envs: [controller.env]}
labels:
  - pairs:
      app.kubernetes.io/part-of: preflight
