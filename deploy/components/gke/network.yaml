apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gke
  namespace: preflight-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: preflight}
  policyTypes: [Ingress, Egress]
  ingress:
    # Managed Service for Prometheus.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: gmp-system}
      ports: [{port: 9090}]
  egress:
    # Cloud DNS, and NodeLocal DNSCache, which answer on the node.
    - to:
        - ipBlock: {cidr: 169.254.169.254/32}
        - ipBlock: {cidr: 169.254.20.10/32}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gke
  namespace: preflight-sandbox
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: preflight}
  policyTypes: [Ingress, Egress]
  ingress:
    # Managed Service for Prometheus.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: gmp-system}
      ports: [{port: 9090}]
  egress:
    # Cloud DNS, and NodeLocal DNSCache, which answer on the node.
    - to:
        - ipBlock: {cidr: 169.254.169.254/32}
        - ipBlock: {cidr: 169.254.20.10/32}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gke
  namespace: test-preflight
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    # Cloud DNS, and NodeLocal DNSCache, which answer on the node.
    - to:
        - ipBlock: {cidr: 169.254.169.254/32}
        - ipBlock: {cidr: 169.254.20.10/32}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
---
# The two roles that call a model get their Vertex AI token from GKE's metadata server.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gke-workload-identity
  namespace: preflight-system
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [generator, checker]}
  policyTypes: [Egress]
  egress:
    # With Dataplane V2.
    - to:
        - ipBlock: {cidr: 169.254.169.254/32}
      ports: [{port: 80}]
    # Without it.
    - to:
        - ipBlock: {cidr: 169.254.169.252/32}
      ports: [{port: 988}]
