apiVersion: v1
kind: ServiceAccount
metadata:
  name: preflight-sandbox-executor
  namespace: preflight-sandbox
---
# ../components/pod adds what all roles share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: preflight-sandbox-executor
  namespace: preflight-sandbox
  labels: &labels
    app.kubernetes.io/name: preflight
    app.kubernetes.io/component: sandbox-executor
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: preflight-sandbox-executor
      containers:
        - name: preflight
          env:
            - {name: PREFLIGHT_ROLE, value: sandbox-executor}
            # A sandbox can take about 1 GiB, so raise the memory limit with this.
            - {name: PREFLIGHT_MAX_SANDBOXES, value: "8"}
          envFrom:
            - configMapRef: {name: preflight-telemetry}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: "2", memory: 9Gi}
          # The runtime's default profiles refuse the namespaces and mounts of a jail, which has its own seccomp filter.
          securityContext:
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
      volumes:
        - name: tls
          secret: {secretName: preflight-sandbox-executor-tls, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: preflight-sandbox-executor
  namespace: preflight-sandbox
  labels: &labels
    app.kubernetes.io/name: preflight
    app.kubernetes.io/component: sandbox-executor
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
  name: preflight-sandbox-executor
  namespace: preflight-sandbox
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: preflight
      app.kubernetes.io/component: sandbox-executor
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: preflight-sandbox-executor
  namespace: preflight-sandbox
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: preflight-sandbox-executor}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 600m}
