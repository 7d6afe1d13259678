apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: preflight-redis
  namespace: preflight-system
  labels: &labels
    app.kubernetes.io/name: redis
    app.kubernetes.io/component: store
spec:
  serviceName: preflight-redis
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:8.8.0
          command: [redis-server, /etc/redis/settings/redis.conf, --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: preflight-redis, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          # No liveness probe: one that fired while a large log is loading would keep Redis from ever starting.
          readinessProbe:
            exec:
              command: [redis-cli, -e, --tls, --cacert, /etc/redis/tls/ca.crt, ping]
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: settings, mountPath: /etc/redis/settings, readOnly: true}
            - {name: tls, mountPath: /etc/redis/tls, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: preflight-redis}
        - name: tls
          secret: {secretName: preflight-redis-tls, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: preflight-redis
  namespace: preflight-system
spec:
  selector:
    app.kubernetes.io/name: redis
    app.kubernetes.io/component: store
  ports:
    - {name: redis, port: 6379}
