# A production job: MaxText on four slices of TPU v5e, 1,024 chips in all.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: llama-70b
  namespace: training
  labels:
    kueue.x-k8s.io/queue-name: reserved
  annotations:
    alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool
spec:
  failurePolicy:
    maxRestarts: 5
  replicatedJobs:
    - name: slice
      replicas: 4
      template:
        spec:
          parallelism: 64
          completions: 64
          backoffLimit: 0
          template:
            metadata:
              annotations:
                gke-gcsfuse/volumes: "true"
            spec:
              serviceAccountName: trainer
              nodeSelector:
                cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
                cloud.google.com/gke-tpu-topology: 16x16
              containers:
                - name: maxtext
                  image: registry.example.com/maxtext:2026-12-01
                  command: [bash, -c]
                  args:
                    - |
                      python3 -m maxtext.trainers.pre_train.train \
                        model_name=llama2-70b per_device_batch_size=2 \
                        dcn_data_parallelism=4 ici_fsdp_parallelism=256 \
                        dataset_type=grain grain_train_files='/data/c4/*.array_record' \
                        base_output_directory=gs://example-checkpoints/llama \
                        run_name=llama-70b steps=250000 profiler=xplane | tee train.log
                      gsutil cp train.log gs://example-checkpoints/llama/logs/
                  resources:
                    limits:
                      google.com/tpu: 4
                  volumeMounts:
                    - name: data
                      mountPath: /data
              volumes:
                - name: data
                  csi:
                    driver: gcsfuse.csi.storage.gke.io
                    volumeAttributes:
                      bucketName: example-datasets
