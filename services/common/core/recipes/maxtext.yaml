# MaxText pre-training, in each spelling of its entry point. Fine-tuning, decoding and train_compile are other programs.
name: maxtext
match:
  programs:
    - '(src\.)?(MaxText|maxtext)\.(elastic_)?train'
    - '(src\.)?maxtext\.trainers\.pre_train\.train'
    - '(.*/)?(MaxText|maxtext)/(elastic_)?train\.py'
    - '(.*/)?maxtext/trainers/pre_train/train\.py'
style: assignments
env_prefix: M_
arguments:
  - keys: [steps]
    set: '{steps}'
    # Any spelling that YAML reads as a number.
    accepts: &number '[-+]?\d[\d_]*(\.0*|(\.\d*)?[eE]\+?\d+)?'
    reason: a short run shows that the job starts, compiles and trains
  - keys: [dataset_type]
    set: synthetic
    accepts: 'synthetic|hf|grain|tfds|c4_mlperf|c4|c4-array_record|olmo_grain'
    reason: production data is not read
  - keys: [enable_checkpointing]
    set: 'false'
    accepts: &boolean '(?i)true|false|0|1|yes|no|on|off|t|f|y|n'
    reason: no checkpoint is read or written
  - keys: [run_name]
    set: preflight
    reason: nothing is filed under the production run
  - keys: [base_output_directory]
    set: '{scratch}'
    reason: output stays in the pod
  - keys: [jax_cache_dir]
    replace: '{scratch}/cache'
    reason: the compilation cache stays in the pod
  - keys: [profiler]
    drop: true
    accepts: '(xplane|nsys|""|'''')?'
    reason: a run this short would end before the profiler starts, which MaxText refuses
  - keys: [load_parameters_path, load_full_state_path, lora_input_adapters_path, local_checkpoint_directory]
    drop: true
    reason: no checkpoint is read or written
  - keys: [compiled_trainstep_file, compile_topology]
    drop: true
    reason: a step compiled ahead of time does not fit the changed settings
  - keys: [compile_topology_num_slices, elastic_min_slice_count]
    replace: '-1'
    accepts: *number
    reason: there is one slice
  - keys:
      - metrics_file
      - mllog_file
      - dump_hlo_gcs_dir
      - dump_jaxpr_gcs_dir
      - managed_mldiagnostics_storage_path
      - save_quantized_params_path
      - checkpoint_todelete_full_path
    drop: true
    reason: output stays in the pod
  - keys: [eval_interval, profile_periodically_period]
    replace: '-1'
    accepts: *number
    reason: evaluation and profiling assume a long run on real data
  - keys: [local_checkpoint_period]
    replace: '0'
    accepts: *number
    reason: no checkpoint is read or written
  - keys:
      - enable_emergency_checkpoint
      - enable_multi_tier_checkpointing
      - enable_continuous_checkpointing
      - enable_autocheckpoint
      - enable_checkpoint_cloud_logger
      - use_replicator_service
    replace: 'false'
    accepts: *boolean
    reason: no checkpoint is read or written
  - keys:
      - gcs_metrics
      - save_config_to_gcs
      - stack_trace_to_cloud
      - enable_profiler
      - enable_goodput_recording
      - monitor_goodput
      - use_vertex_tensorboard
      - report_heartbeat_metric_for_gcp_monitoring
      - report_performance_metric_for_gcp_monitoring
      - managed_mldiagnostics
      - dump_hlo
      - dump_jaxpr
      - enable_wandb
      - enable_mllog
    replace: 'false'
    accepts: *boolean
    reason: nothing is reported or uploaded
  - keys: [enable_diloco, enable_streaming_diloco, enable_threaded_diloco, diloco_bucketize_non_scanned, elastic_enabled]
    replace: 'false'
    accepts: *boolean
    reason: DiLoCo and elastic training work between slices
env:
  - keys: [UPLOAD_DATA_TO_TENSORBOARD]
    drop: true
    reason: it turns on uploads whatever the settings say
keep:
  - '#1'
  - base_config
  - decoder_block
  - opt_type
  - '*_host_offload'
  - model_name
  - 'base_*_dim'
  - 'base_num_*'
  - global_parameter_scale
  - 'num_experts*'
  - head_dim
  - vocab_size
  - per_device_batch_size
  - max_target_length
  - 'ici_*'
  - attention
  - remat_policy
  - quantization
  - dtype
  - weight_dtype
  - gradient_accumulation_steps
reads: [quant_cfg_path, lora.lora_restore_path]
refuse:
  hardware: cpu
  # MaxText refuses it on synthetic data.
  training_objective: block_diffusion
  # Synthetic batches have no chosen and rejected halves.
  use_dpo: '(?i)true|1|yes|on|t|y'
conflicts:
  - given: {load_parameters_path: '.{3,}', load_full_state_path: '.{3,}'}
    reason: it loads either parameters or a full state, not both
  - given: {profiler: xplane|nsys}
    not_below: [skip_first_n_steps_for_profiler, steps]
    reason: the profiler would start after the last step
slices:
  axes: ['dcn_*_parallelism']
  automatic: dcn_data_parallelism
  replicated: [dcn_data_parallelism, dcn_diloco_parallelism]
  counts: [num_slices]
proof:
  pattern: 'completed step: (?<step>\d+), seconds: (?<seconds>[^,\s]+),.*\bloss: (?<loss>[^,\s]+)'
  every_host: true
not_covered:
  - JAX's coordination service, which MaxText may not start on TPUs when checkpointing is off
