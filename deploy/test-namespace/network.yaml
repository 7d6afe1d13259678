# Test pods reach each other and DNS, and nothing else reaches them or is reached.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: peers-and-dns
  namespace: test-preflight
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
  egress:
    - to:
        - podSelector: {}
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
