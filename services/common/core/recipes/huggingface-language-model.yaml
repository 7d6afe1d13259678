# Transformers' language-modelling examples, which read any text file. The harness writes one.
name: huggingface-language-model
match:
  programs: ['(.*[./])?run_(clm|mlm)(\.py)?']
  arguments: [do_train]
arguments:
  - keys: [max_steps]
    set: '{steps}'
    accepts: '[-+]?\d[\d_]*'
    reason: a short run shows that the job starts and trains
  - keys: [train_file]
    set: '{scratch}/synthetic.txt'
    reason: production data is not read
  - keys: [dataset_name, dataset_config_name, validation_file, validation_split_percentage, streaming, max_train_samples]
    drop: true
    reason: production data is not read
  - keys: [output_dir]
    set: '{scratch}/output'
    reason: output stays in the pod
  - keys: [logging_dir]
    replace: '{scratch}/logs'
    reason: output stays in the pod
  - keys: [logging_strategy]
    set: steps
    accepts: &strategy 'no|steps|epoch|best'
    reason: the logged loss proves the step
  - keys: [logging_steps]
    set: '1'
    accepts: '[\d_.eE+-]+'
    reason: the logged loss proves the step
  - keys: [logging_nan_inf_filter]
    set: 'false'
    reason: Trainer would log a finite loss in place of NaN
  - keys: [save_strategy]
    set: 'no'
    accepts: *strategy
    reason: no checkpoint is read or written
  - keys: [resume_from_checkpoint, load_best_model_at_end]
    drop: true
    reason: no checkpoint is read or written
  - keys: [eval_strategy, evaluation_strategy]
    replace: 'no'
    accepts: *strategy
    reason: evaluation assumes real data
  - keys: [do_eval, do_predict, eval_on_start]
    drop: true
    reason: evaluation assumes real data
  - keys: [report_to]
    set: none
    reason: nothing is reported or uploaded
  - keys:
      - push_to_hub
      - push_to_hub_model_id
      - push_to_hub_organization
      - push_to_hub_token
      - hub_model_id
      - hub_strategy
      - hub_token
      - hub_private_repo
      - hub_always_push
      - hub_revision
    drop: true
    reason: nothing is reported or uploaded
keep:
  - model_name_or_path
  - model_type
  - config_name
  - config_overrides
  - per_device_train_batch_size
  - gradient_accumulation_steps
  - gradient_checkpointing
  - block_size
  - max_seq_length
  - 'fsdp*'
  - deepspeed
  - bf16
  - fp16
reads: [model_name_or_path, config_name, tokenizer_name, deepspeed, fsdp_config, accelerator_config]
refuse:
  use_cpu: &enabled '(?i)(true|1|yes|t|y)?'
  no_cuda: *enabled
harness: |
  import math
  import os
  import random
  import sys
  import tempfile

  # The optimizer's state is made as the first step ends, so only the second needs all of the memory.
  total = max(steps, 2)
  sys.argv += ["--max_steps", str(total)]

  # Long enough for a block of 128k tokens. Every rank gets here, and none may see half a file.
  words = random.Random(0).choices("the of and to in is that for on with as by at from it".split(), k=200_000)
  with tempfile.NamedTemporaryFile("w", dir=scratch, delete=False) as file:
      file.writelines(" ".join(words[start : start + 1000]) + "\n" for start in range(0, len(words), 1000))
  try:
      os.link(file.name, f"{scratch}/synthetic.txt")
  except FileExistsError:
      pass


  def shrink(module):
      from torch.utils.data import Subset

      load, log = module.Trainer.get_train_dataloader, module.Trainer.log

      def load_full_batches(self):
          # A short last batch would need less memory than production's.
          args, data = self.args, self.train_dataset
          wanted = args.train_batch_size * args.gradient_accumulation_steps * args.world_size * total
          rows = [row % len(data) for row in range(wanted)]
          self.train_dataset = data.select(rows) if hasattr(data, "select") else Subset(data, rows)
          return load(self)

      def log_and_check(self, logs, *args, **kwargs):
          # Such a step has a finite loss, and ruins the weights. Only fp16 expects it, and skips the step.
          norm = float(logs.get("grad_norm") or 0)
          if not math.isfinite(norm) and not (self.args.fp16 or self.accelerator.mixed_precision == "fp16"):
              print(f"the norm of the gradient is {norm}", flush=True)
          return log(self, logs, *args, **kwargs)

      module.Trainer.get_train_dataloader, module.Trainer.log = load_full_batches, log_and_check
      # The scripts save at the end whatever the settings say, and the pod's scratch space is small.
      module.Trainer.save_model = lambda *args, **kwargs: None


  after_import("transformers.trainer", shrink)
proof:
  pattern: "\\{'loss': '?(?<loss>[^,'}]+)"
fetches: true
