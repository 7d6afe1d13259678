# MaxDiffusion's Wan and Flux trainers. It refuses a key that its configuration file lacks, and the files differ, so only
# keys that all of them have are added.
name: maxdiffusion
match:
  programs:
    - '(src\.)?maxdiffusion\.train_(wan|wan_vace|flux)'
    - '(.*/)?maxdiffusion/train_(wan|wan_vace|flux)\.py'
style: assignments
arguments:
  - keys: [max_train_steps]
    set: '{steps}'
    accepts: &number '[-+]?\d[\d_]*'
    reason: a short run shows that the job starts, compiles and trains
  - keys: [dataset_type]
    set: synthetic
    accepts: synthetic|hf|tf|tfrecord|grain
    reason: production data is not read
  - keys: [train_data_dir, eval_data_dir, dataset_save_location]
    replace: '{scratch}/data'
    reason: production data is not read
  - keys: [run_name]
    set: preflight
    reason: nothing is filed under the production run
  - keys: [output_dir]
    set: '{scratch}'
    reason: output stays in the pod
  - keys: [base_output_directory, checkpoint_dir, profiler_gcs_path]
    replace: '{scratch}'
    reason: output stays in the pod
  - keys: [metrics_file, timing_metrics_file]
    replace: '{scratch}/metrics'
    reason: output stays in the pod
  - keys: [jax_cache_dir]
    set: '{scratch}/cache'
    reason: the compilation cache stays in the pod
  - keys: [aot_cache_dir]
    replace: '{scratch}/aot'
    reason: the compilation cache stays in the pod
  - keys: [converted_weights_dir]
    drop: true
    reason: the pod has no room for a copy of the weights
  - keys: [checkpoint_every]
    set: '-1'
    accepts: *number
    reason: no checkpoint is written
  - keys: [save_final_checkpoint]
    replace: 'false'
    accepts: &boolean '(?i)true|false'
    reason: no checkpoint is written
  - keys: [eval_every]
    replace: '-1'
    accepts: *number
    reason: evaluation assumes a long run on real data
  - keys: [enable_ssim]
    replace: 'false'
    accepts: *boolean
    reason: evaluation assumes a long run on real data
  - keys: [enable_profiler]
    set: 'false'
    accepts: *boolean
    reason: a run this short would end before the profiler starts, which MaxDiffusion refuses
  - keys: [gcs_metrics, save_config_to_gcs]
    set: 'false'
    accepts: *boolean
    reason: nothing is reported or uploaded
  - keys: [enable_ml_diagnostics, enable_ondemand_xprof, enable_mllog]
    replace: 'false'
    accepts: *boolean
    reason: nothing is reported or uploaded
  - keys: [write_metrics]
    set: 'true'
    accepts: *boolean
    reason: the logged loss proves the step
keep:
  - '#1'
  - model_name
  - pretrained_model_name_or_path
  - per_device_batch_size
  - global_batch_size
  - height
  - width
  - num_frames
  - resolution
  - 'ici_*'
  - attention
  - remat_policy
  - '*_dtype'
reads: [pretrained_model_name_or_path, wan_transformer_pretrained_model_name_or_path]
refuse:
  hardware: cpu
slices:
  axes: ['dcn_*_parallelism']
  automatic: dcn_context_parallelism
  replicated: [dcn_data_parallelism]
harness: |
  import os


  def require_synthetic_data(package):
      if not os.path.exists(os.path.join(package.__path__[0], "input_pipeline", "synthetic_data_iterator.py")):
          give_up("this MaxDiffusion has no synthetic data, which arrived in March 2026")


  def log_last_step(write, writer, local_file, gcs_metrics, metrics, step, config):
      # Wan 2.2 keeps the loss of the expert that it trained, and logs a total in which NaN counts as 0.
      experts = [key for key in ("learning/loss_high", "learning/loss_low") if key in metrics["scalar"]]
      if len(experts) == 1:
          metrics["scalar"]["learning/loss"] = metrics["scalar"][experts[0]]
      # Each call logs the step before, so the last would never show.
      for _ in range(2 if step == config.max_train_steps - 1 else 1):
          write(writer, local_file, gcs_metrics, metrics, step, config)


  def lengthen_flux(initialize, argv, **kwargs):
      # Flux divides by the number of steps past the second. The last value of a key wins.
      return initialize([*argv, f"max_train_steps={max(steps, 3)}"] if "train_flux" in argv[0] else argv, **kwargs)


  after_import("maxdiffusion", require_synthetic_data)
  intercept("maxdiffusion.pyconfig", "initialize", lengthen_flux)
  intercept("maxdiffusion.train_utils", "write_metrics", log_last_step)
proof:
  pattern: 'completed step: (?<step>\d+), seconds: (?<seconds>[^,\s]+),.*\bloss: (?<loss>[^,\s]+)'
not_covered:
  - the shapes of the real data, from which MaxDiffusion's synthetic text embeddings can differ in length
fetches: true
