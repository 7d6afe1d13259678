apiVersion: v1
kind: ServiceAccount
metadata:
  name: preflight-library
  namespace: preflight-system
---
# ../components/pod adds what all roles share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: preflight-library
  namespace: preflight-system
  labels: &labels
    app.kubernetes.io/name: preflight
    app.kubernetes.io/component: library
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: preflight-library
      containers:
        - name: preflight
          env:
            - {name: PREFLIGHT_ROLE, value: library}
            - {name: PREFLIGHT_REDIS_URL, value: "rediss://preflight-redis.preflight-system.svc:6379"}
            - {name: PREFLIGHT_REDIS_CA_FILE, value: /etc/preflight/tls/ca.crt}
            - name: PREFLIGHT_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: preflight-redis, key: password}
          envFrom:
            - configMapRef: {name: preflight-telemetry}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: "2", memory: 1Gi}
      volumes:
        - name: tls
          secret: {secretName: preflight-library-tls, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: preflight-library
  namespace: preflight-system
  labels: &labels
    app.kubernetes.io/name: preflight
    app.kubernetes.io/component: library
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
  name: preflight-library
  namespace: preflight-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: preflight
      app.kubernetes.io/component: library
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: preflight-library
  namespace: preflight-system
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: preflight-library}
  minReplicas: 2
  maxReplicas: 4
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 600m}
