apiVersion: apps/v1
kind: Deployment
metadata:
  name: preflight-library
  namespace: preflight-system
spec:
  template:
    spec:
      containers:
        - name: preflight
          env:
            - {name: PREFLIGHT_REDIS_URL, $patch: delete}
            - {name: PREFLIGHT_REDIS_CA_FILE, $patch: delete}
            - {name: PREFLIGHT_REDIS_PASSWORD, $patch: delete}
          envFrom:
            - configMapRef: {name: preflight-telemetry}
            - secretRef: {name: preflight-outside-redis}
          volumeMounts:
            - {name: redis-ca, mountPath: /etc/preflight/redis, readOnly: true}
      volumes:
        - name: redis-ca
          configMap: {name: preflight-outside-redis, optional: true}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: library
  namespace: preflight-system
spec:
  egress:
    # The ports that hosted Redis services use, at any address.
    - ports: [{port: 6378, endPort: 6380}]
