apiVersion: v1
kind: ServiceAccount
metadata:
  name: preflight-controller
  namespace: preflight-system
---
# ../pod adds what all roles share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: preflight-controller
  namespace: preflight-system
  labels: &labels
    app.kubernetes.io/name: preflight
    app.kubernetes.io/component: controller
spec:
  # One leads, and the other stands by: with neither, Kueue's jobs would wait.
  replicas: 2
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: preflight-controller
      containers:
        - name: preflight
          env:
            - {name: PREFLIGHT_ROLE, value: controller}
            - {name: PREFLIGHT_GENERATOR_URL, value: "https://preflight-generator.preflight-system.svc:50051"}
            - {name: PREFLIGHT_CHECKER_URL, value: "https://preflight-checker.preflight-system.svc:50051"}
            - {name: PREFLIGHT_LIBRARY_URL, value: "https://preflight-library.preflight-system.svc:50051"}
            - {name: PREFLIGHT_SERVICE_TOKENS, value: /var/run/secrets/preflight}
            - name: PREFLIGHT_CHAT_WEBHOOK_URL
              valueFrom:
                secretKeyRef: {name: preflight-chat, key: url, optional: true}
          envFrom:
            - configMapRef: {name: preflight-telemetry}
            - configMapRef: {name: preflight-controller-flags}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "2", memory: 1Gi}
          volumeMounts:
            - {name: tokens, mountPath: /var/run/secrets/preflight, readOnly: true}
      volumes:
        - name: tokens
          projected:
            sources:
              - serviceAccountToken: {path: generator, audience: preflight-generator, expirationSeconds: 3600}
              - serviceAccountToken: {path: checker, audience: preflight-checker, expirationSeconds: 3600}
              - serviceAccountToken: {path: library, audience: preflight-library, expirationSeconds: 3600}
        - name: tls
          secret: {secretName: preflight-controller-tls, defaultMode: 0440}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: preflight-controller
  namespace: preflight-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: preflight
      app.kubernetes.io/component: controller
