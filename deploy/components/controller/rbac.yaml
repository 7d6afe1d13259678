# The controller reads jobs and answers for them. It can change no job, and read no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: preflight-controller
rules:
  - {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: &read [get, list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: *read}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: *read}
  - {apiGroups: [pathways-job.pathways.domain], resources: [pathwaysjobs], verbs: *read}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: *read}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, mpijobs], verbs: *read}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: *read}
  # What a job refers to, by name only.
  - {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes, clustertrainingruntimes], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get]}
  - {apiGroups: [kueue.x-k8s.io], resources: [resourceflavors], verbs: [get]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads, admissionchecks], verbs: *read}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads/status, admissionchecks/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: preflight-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: preflight-controller}
subjects:
  - {kind: ServiceAccount, name: preflight-controller, namespace: preflight-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: preflight-controller
  namespace: preflight-system
rules:
  - {apiGroups: [preflight.internal], resources: [services], resourceNames: [controller], verbs: [act-as]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [preflight-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: preflight-controller
  namespace: preflight-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: preflight-controller}
subjects:
  - {kind: ServiceAccount, name: preflight-controller, namespace: preflight-system}
