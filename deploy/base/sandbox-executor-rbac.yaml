# What kubectl in a jail can read. The executor's proxy allows the same, whatever the account may do.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: preflight-sandbox-executor
  namespace: test-preflight
rules:
  - {apiGroups: [""], resources: [pods, events], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [test-preflight], verbs: [get]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [get, list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads, localqueues], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: preflight-sandbox-executor
  namespace: test-preflight
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: preflight-sandbox-executor}
subjects:
  - {kind: ServiceAccount, name: preflight-sandbox-executor, namespace: preflight-sandbox}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: preflight-sandbox-executor
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: preflight-sandbox-executor
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: preflight-sandbox-executor}
subjects:
  - {kind: ServiceAccount, name: preflight-sandbox-executor, namespace: preflight-sandbox}
