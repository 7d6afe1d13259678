# A job for one small TPU v5e slice, of two hosts. Put an image with JAX for TPUs here, and a slice that you have.
apiVersion: batch/v1
kind: Job
metadata:
  name: device-test
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      subdomain: device-test
      restartPolicy: Never
      nodeSelector:
        cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
        cloud.google.com/gke-tpu-topology: 2x4
      containers:
        - name: jax
          image: registry.example.com/jax-tpu:1
          command: [python3, -c, "import jax; print(jax.device_count())"]
          resources:
            limits:
              google.com/tpu: 4
---
apiVersion: v1
kind: Service
metadata:
  name: device-test
spec:
  clusterIP: None
  selector:
    job-name: device-test
