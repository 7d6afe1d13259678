apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default-deny
  namespace: preflight-sandbox
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandbox-executor
  namespace: preflight-sandbox
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: preflight}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: preflight-system}
          podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [generator, checker]}
      ports: [{port: 50051}]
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
    # The API server. Put its own addresses here: kubectl get endpointslice kubernetes --namespace default
    - to:
        - ipBlock: {cidr: 10.0.0.0/8}
        - ipBlock: {cidr: 172.16.0.0/12}
        - ipBlock: {cidr: 192.168.0.0/16}
      ports: [{port: 443}, {port: 6443}]
    - to:
        - namespaceSelector:
            matchLabels: {preflight.internal/monitoring: "true"}
      ports: [{port: 4317}, {port: 4318}]
