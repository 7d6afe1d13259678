# What callers may be granted, each with a RoleBinding in preflight-system. Nobody has any of it at first.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: preflight-viewer
rules:
  - {apiGroups: [preflight.internal], resources: [derivations, preflights, recipes], verbs: [get, list]}
  - {apiGroups: [preflight.internal], resources: [notes], verbs: [list]}
  - {apiGroups: [preflight.internal], resources: [clusters], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: preflight-caller
rules:
  - {apiGroups: [preflight.internal], resources: [derivations, preflights, recipes], verbs: [get, list]}
  - {apiGroups: [preflight.internal], resources: [notes], verbs: [list]}
  - {apiGroups: [preflight.internal], resources: [clusters], verbs: [get]}
  - {apiGroups: [preflight.internal], resources: [derivations], verbs: [create, cancel]}
---
# Beside preflight-caller. Whoever has it can take over the nodes that a preflight runs on.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: preflight-host-access
rules:
  - {apiGroups: [preflight.internal], resources: [derivations], verbs: [use-host-access]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: preflight-curator
rules:
  - {apiGroups: [preflight.internal], resources: [derivations, preflights, recipes], verbs: [get, list]}
  - {apiGroups: [preflight.internal], resources: [notes], verbs: [list]}
  - {apiGroups: [preflight.internal], resources: [clusters], verbs: [get]}
  - {apiGroups: [preflight.internal], resources: [recipes], verbs: [update, approve, delete]}
  - {apiGroups: [preflight.internal], resources: [preflights, notes], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: preflight-admin
rules:
  - {apiGroups: [preflight.internal], resources: [derivations, preflights, recipes], verbs: [get, list]}
  - {apiGroups: [preflight.internal], resources: [notes], verbs: [list]}
  - {apiGroups: [preflight.internal], resources: [clusters], verbs: [get]}
  - {apiGroups: [preflight.internal], resources: [recipes], verbs: [update, approve, delete]}
  - {apiGroups: [preflight.internal], resources: [preflights, notes], verbs: [delete]}
  - {apiGroups: [preflight.internal], resources: [derivations], verbs: [create, cancel]}
  - {apiGroups: [preflight.internal], resources: [library], verbs: [export, import]}
  - {apiGroups: [preflight.internal], resources: [state], verbs: [get, update]}
