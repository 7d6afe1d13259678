apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: preflight-checker
  namespace: test-preflight
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, watch, delete]
  # A slice with several roles: Pathways, Ray or MPI.
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [ray.io]
    resources: [rayjobs]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs]
    verbs: [create, get, list, watch, delete]
  # They are patched to make the Job their owner.
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [create, get, list, patch, delete]
  # A pod is created only in a dry run, and deleted to free its chips at once.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # To say why Kueue holds a run.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: preflight-checker
  namespace: test-preflight
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: preflight-checker}
subjects:
  - {kind: ServiceAccount, name: preflight-checker, namespace: preflight-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: preflight-checker
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Its UID identifies the cluster, so that a pass is reused only where it was earned.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # To see which hosts are busy, and keep a gang off a slice that is partly in use. It shows every pod's spec. Without
  # this rule the checker still works, but may hold part of such a slice until --start-timeout.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # To give an idle slice back as soon as queued work wants it.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: preflight-checker
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: preflight-checker}
subjects:
  - {kind: ServiceAccount, name: preflight-checker, namespace: preflight-system}
