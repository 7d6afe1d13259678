# How the services know their callers, and each other. The group preflight.internal exists only in these rules.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: preflight-review-callers
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: preflight-review-callers
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: preflight-review-callers}
subjects:
  - {kind: ServiceAccount, name: preflight-generator, namespace: preflight-system}
  - {kind: ServiceAccount, name: preflight-checker, namespace: preflight-system}
  - {kind: ServiceAccount, name: preflight-library, namespace: preflight-system}
  - {kind: ServiceAccount, name: preflight-sandbox-executor, namespace: preflight-sandbox}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: preflight-generator
  namespace: preflight-system
rules:
  - {apiGroups: [preflight.internal], resources: [services], resourceNames: [generator], verbs: [act-as]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: preflight-generator
  namespace: preflight-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: preflight-generator}
subjects:
  - {kind: ServiceAccount, name: preflight-generator, namespace: preflight-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: preflight-checker
  namespace: preflight-system
rules:
  - {apiGroups: [preflight.internal], resources: [services], resourceNames: [checker], verbs: [act-as]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: preflight-checker
  namespace: preflight-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: preflight-checker}
subjects:
  - {kind: ServiceAccount, name: preflight-checker, namespace: preflight-system}
