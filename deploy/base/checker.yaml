apiVersion: v1
kind: ServiceAccount
metadata:
  name: preflight-checker
  namespace: preflight-system
---
# ../components/pod adds what all roles share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: preflight-checker
  namespace: preflight-system
  labels: &labels
    app.kubernetes.io/name: preflight
    app.kubernetes.io/component: checker
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: preflight-checker
      containers:
        - name: preflight
          env:
            - {name: PREFLIGHT_ROLE, value: checker}
            - {name: PREFLIGHT_LIBRARY_URL, value: "https://preflight-library.preflight-system.svc:50051"}
            - {name: PREFLIGHT_SANDBOX_URL, value: "https://preflight-sandbox-executor.preflight-sandbox.svc:50051"}
            - {name: PREFLIGHT_SERVICE_TOKENS, value: /var/run/secrets/preflight}
            - {name: PREFLIGHT_CLUSTER_POLICY, value: /etc/preflight/policy/policy.yaml}
            # No more than the test namespace's quota, which would otherwise let in part of a gang.
            - {name: PREFLIGHT_MAX_CHIPS, value: "1024"}
            - {name: PREFLIGHT_STATE_DIR, value: /var/lib/preflight}
          envFrom:
            - configMapRef: {name: preflight-telemetry}
            - configMapRef: {name: preflight-settings}
            - secretRef: {name: preflight-model, optional: true}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: policy, mountPath: /etc/preflight/policy, readOnly: true}
            - {name: tokens, mountPath: /var/run/secrets/preflight, readOnly: true}
            - {name: observations, mountPath: /var/lib/preflight}
      volumes:
        - name: observations
          emptyDir: {sizeLimit: 2Gi}
        - name: policy
          configMap: {name: preflight-policy}
        # One token for each service that it calls, which no other service accepts.
        - name: tokens
          projected:
            sources:
              - serviceAccountToken: {path: library, audience: preflight-library, expirationSeconds: 3600}
              - serviceAccountToken: {path: sandbox-executor, audience: preflight-sandbox-executor, expirationSeconds: 3600}
        - name: tls
          secret: {secretName: preflight-checker-tls, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: preflight-checker
  namespace: preflight-system
  labels: &labels
    app.kubernetes.io/name: preflight
    app.kubernetes.io/component: checker
spec:
  # Clients spread their calls over the pods. One address would pin each connection to one pod.
  clusterIP: None
  selector: *labels
  ports:
    - {name: grpc, port: 50051}
    - {name: metrics, port: 9090}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: preflight-checker
  namespace: preflight-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: preflight
      app.kubernetes.io/component: checker
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: preflight-checker
  namespace: preflight-system
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: preflight-checker}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 600m}
