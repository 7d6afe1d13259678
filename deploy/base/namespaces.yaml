apiVersion: v1
kind: Namespace
metadata:
  name: preflight-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: preflight-sandbox
  labels:
    # No stricter level admits the executor's seccomp and AppArmor settings, so it shares a namespace with nothing.
    pod-security.kubernetes.io/enforce: privileged
