apiVersion: v1
kind: Namespace
metadata:
  name: test-preflight
  labels:
    # Many real jobs use host access, which the checker grants run by run. If none of yours does, use `baseline`.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: preflight
  namespace: test-preflight
spec:
  # CPU and memory are left out: a quota on them would refuse every job that does not state its own.
  hard:
    requests.google.com/tpu: "1024"
    requests.nvidia.com/gpu: "1024"
    pods: "2048"
    services.loadbalancers: "0"
    services.nodeports: "0"
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: preflight-low
description: Preflights, which give way to every real job and push out none.
# Below the 0 of a pod with no class, and above the -10 under which the cluster autoscaler adds no node.
value: -5
preemptionPolicy: Never
