# A pod that calls Derive as its own account. docs/operations.md makes that account, and the ConfigMap.
apiVersion: v1
kind: Pod
metadata:
  name: preflight-client
  namespace: default
spec:
  serviceAccountName: ci
  restartPolicy: Never
  containers:
    - name: grpcurl
      image: fullstorydev/grpcurl:v1.9.3-alpine
      command:
        - sh
        - -c
        - |
          export TOKEN="$(cat /call/token)"
          grpcurl -cacert /call/ca.crt -expand-headers -H 'authorization: Bearer ${TOKEN}' -d @ \
            preflight-generator.preflight-system.svc:50051 preflight.v1.GeneratorService/Derive < /call/request.json
      volumeMounts:
        - {name: call, mountPath: /call, readOnly: true}
  volumes:
    - name: call
      projected:
        sources:
          - serviceAccountToken: {path: token, audience: preflight}
          - configMap: {name: preflight-client}
