# Three slices of two hosts, with a model small enough for a CPU.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: tiny-llm
  namespace: training
  annotations:
    alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool
spec:
  failurePolicy:
    maxRestarts: 5
  replicatedJobs:
    - name: slice
      replicas: 3
      template:
        spec:
          parallelism: 2
          completions: 2
          backoffLimit: 0
          template:
            spec:
              serviceAccountName: trainer
              restartPolicy: Never
              nodeSelector:
                cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
                cloud.google.com/gke-tpu-topology: 2x4
              containers:
                - name: jax
                  image: registry.example.com/maxtext:0.2.7
                  env:
                    - name: BUCKET
                      value: gs://example-training
                  command:
                    - bash
                    - -c
                    - |
                      python3 -m maxtext.trainers.pre_train.train \
                        run_name=tiny-llm steps=20000 \
                        base_output_directory=$BUCKET/runs \
                        dataset_type=grain grain_train_files=gs://example-corpus/c4/train.array_record \
                        load_parameters_path=$BUCKET/seed/checkpoints/0/items \
                        checkpoint_period=500 profiler=xplane gcs_metrics=true \
                        dcn_data_parallelism=3 ici_fsdp_parallelism=8 \
                        base_emb_dim=64 base_mlp_dim=128 base_num_decoder_layers=2 \
                        max_target_length=64 per_device_batch_size=1 2>&1 | tee /tmp/train.log
                      gsutil cp /tmp/train.log $BUCKET/logs/$HOSTNAME.log
                  resources:
                    limits:
                      google.com/tpu: 4
