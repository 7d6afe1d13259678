# A connection is made only if its source may send and its target may receive.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default-deny
  namespace: preflight-system
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: every-role
  namespace: preflight-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: preflight}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {preflight.internal/monitoring: "true"}
      ports: [{port: 9090}]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    # The API server, and model providers. No selector names the API server on every network plugin.
    - ports: [{port: 443}, {port: 6443}]
    # Each other, as far as the policies below let the target receive.
    - to:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: preflight-sandbox}
      ports: [{port: 50051}]
    - to:
        - namespaceSelector:
            matchLabels: {preflight.internal/monitoring: "true"}
      ports: [{port: 4317}, {port: 4318}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: generator
  namespace: preflight-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: generator}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: NotIn, values: [test-preflight, preflight-sandbox]}
      ports: [{port: 50051}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: checker
  namespace: preflight-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: checker}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [generator, controller]}
      ports: [{port: 50051}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: library
  namespace: preflight-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: library}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [generator, checker, controller]}
      ports: [{port: 50051}]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: store}
      ports: [{port: 6379}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redis
  namespace: preflight-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: store}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: library}
      ports: [{port: 6379}]
