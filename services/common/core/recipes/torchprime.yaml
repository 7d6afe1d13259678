# torchprime's pre-training on PyTorch/XLA. Hydra refuses a key that the configuration lacks, so arguments are only
# replaced, and the harness sets the same keys in whatever configuration results.
name: torchprime
match:
  programs:
    - 'torchprime\.torch_xla_models\.train'
    - '(.*/)?torchprime/torch_xla_models/train\.py'
style: assignments
arguments:
  - keys: [task.max_steps]
    set: '{steps}'
    accepts: &number '[-+]?\d[\d_]*'
    reason: a short run shows that the job starts, compiles and trains
  - keys: [logging_steps]
    set: '1'
    accepts: *number
    reason: the logged loss proves the step
  - keys: [profile_start_step, profile_step]
    replace: '-1'
    accepts: *number
    reason: profiling assumes a longer run
  - keys: [output_dir, profile_dir]
    set: '{scratch}'
    reason: output stays in the pod
  - keys: [run_name]
    replace: preflight
    reason: nothing is filed under the production run
  - keys: [dataset.cached_dataset_path, dataset.file_dataset_path]
    replace: 'null'
    reason: production data is not read
keep: [model, 'model.*', 'model/*', task.global_batch_size, dataset.block_size, 'ici_mesh.*', torch_dtype]
reads: [model.tokenizer_name, model.pretrained_model]
refuse:
  # These tasks have batches of their own kind, and no synthetic ones.
  task: sft|dpo
  # Versions that take the key at the top build their data inside the script.
  max_steps: '.*'
slices:
  axes: ['dcn_mesh.*']
  replicated: [dcn_mesh.data]
harness: |
  import random

  samples = 0


  def shrink(run_job, *args, config, **kwargs):
      global samples
      if config.task.get("name") != "train":
          give_up("torchprime has synthetic batches only for its task `train`")
      # A step's loss is logged once the next has been traced.
      config.task.max_steps = steps + 1
      samples = config.task.global_batch_size * config.task.max_steps
      for key in {"profile_start_step", "profile_step"} & set(config):
          config[key] = -1
      for axis in config.dcn_mesh:
          config.dcn_mesh[axis] = 1
      return run_job(*args, config=config, **kwargs)


  def synthetic_data(_, *, tokenizer, block_size, **source):
      tokens = random.Random(0).choices(range(tokenizer.vocab_size), k=block_size)
      return [{"input_ids": tokens, "attention_mask": [1] * block_size, "labels": tokens}] * samples


  def require_builder(module):
      if not hasattr(module, "make_train_dataset"):
          give_up("this torchprime builds its data in a way that the recipe does not know")


  intercept("hydra.core.utils", "run_job", shrink)
  after_import("torchprime.data.dataset", require_builder)
  intercept("torchprime.data.dataset", "make_train_dataset", synthetic_data)
proof:
  pattern: 'Epoch: \S+, step: (?<step>\d+), loss: (?<loss>[^,\s]+)'
  every_host: true
not_covered:
  - memory for a job of several slices, whose whole batch now falls on one
fetches: true
