# Preflight's own accounts. They are kept out of the test namespace, where a pod could run as one of them.
apiVersion: v1
kind: Namespace
metadata:
  name: preflight
---
# Where preflights run, as its account `default`, which has no rights.
apiVersion: v1
kind: Namespace
metadata:
  name: test-preflight
