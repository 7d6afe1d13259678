apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: gemma-pretrain
  namespace: research
spec:
  replicatedJobs:
    - name: workers
      replicas: 3
      template:
        spec:
          parallelism: 64
          completions: 64
          completionMode: Indexed
          backoffLimit: 2
          template:
            spec:
              serviceAccountName: research-trainer
              restartPolicy: Never
              nodeSelector:
                cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
                cloud.google.com/gke-tpu-topology: 16x16
              containers:
                - name: trainer
                  image: registry.example/research/maxtext:nightly
                  env:
                    - name: HF_TOKEN
                      value: not-a-real-credential-0123456789
                  command:
                    - bash
                    - -c
                    - >-
                      python3 -m MaxText.train MaxText/configs/base.yml model_name=gemma2-9b
                      run_name=gemma-pretrain steps=250000 dataset_path=gs://research-data/web
                      base_output_directory=gs://research-runs/gemma
                  resources:
                    limits:
                      google.com/tpu: 4
                  volumeMounts:
                    - name: cache
                      mountPath: /cache
              volumes:
                - name: cache
                  persistentVolumeClaim:
                    claimName: research-cache
