# Where you pushed the image that ../Dockerfile builds. List this component last, so that it reaches every pod.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - name: preflight
    newName: registry.example.com/preflight
    newTag: 0.1.0
