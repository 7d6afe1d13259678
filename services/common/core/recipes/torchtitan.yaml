# torchtitan's text pre-training. Its options are renamed from release to release and a file or function sets most of
# them, so the harness switches off in the parsed configuration whatever the image has.
name: torchtitan
match:
  programs:
    - 'torchtitan\.train'
    - '(.*/)?torchtitan/train\.py'
arguments:
  - keys: [training.steps]
    set: '{steps}'
    accepts: &number '\d[\d_]*'
    reason: a short run shows that the job starts, compiles and trains
  - keys: [metrics.log_freq]
    set: '1'
    accepts: *number
    reason: the logged loss proves the step
  - keys: [dump_folder, job.dump_folder]
    replace: '{scratch}/output'
    reason: output stays in the pod
  - keys: [training.dataset_path, dataloader.dataset_path]
    drop: true
    reason: production data is not read
  - keys: ['checkpoint.*']
    drop: true
    reason: no checkpoint is read or written
  - keys: [metrics.enable_wandb]
    drop: true
    reason: nothing is reported or uploaded
keep:
  - module
  - config
  - job.config_file
  - 'model.*'
  - 'parallelism.*'
  - 'training.*batch*'
  - training.seq_len
  - training.max_context_length
  - 'activation_checkpoint.*'
  - 'compile.*'
reads: [job.config_file, hf_assets_path, model.hf_assets_path, model.tokenizer_path]
refuse:
  checkpoint.create_seed_checkpoint: '.*'
  comm.mode: fake_backend|local_tensor
harness: |
  import random
  import re

  OFF = {
      "checkpoint": ["enable", "enable_checkpoint"],
      "metrics": ["enable_wandb"],
      "profiling": ["enable_profiling", "enable_memory_snapshot"],
      "profiler": ["enable_profiling", "enable_memory_snapshot"],
      "validation": ["enable", "enabled"],
      "validator": ["enable"],
  }


  def shrink(module):
      parse = module.ConfigManager.parse_args

      def parse_and_shrink(*args, **kwargs):
          config = parse(*args, **kwargs)
          data = repr(config.dataloader if hasattr(config, "dataloader") else config.training.dataset)
          if not re.search(r"'c4|TextProcessor", data) or "Chat" in data:
              give_up("the recipe has synthetic data only for datasets of plain text")
          for section, switches in OFF.items():
              for switch in switches:
                  if hasattr(getattr(config, section, None), switch):
                      setattr(getattr(config, section), switch, False)
          getattr(config, "job", config).dump_folder = f"{scratch}/output"
          return config

      module.ConfigManager.parse_args = parse_and_shrink


  def synthetic_text(_, *args, streaming=False, **kwargs):
      import datasets

      # The loader repeats its data, but each data-parallel rank needs a row of its own.
      words = random.Random(0).choices("the of and to in is that for on with as by at from it".split(), k=1000)
      data = datasets.Dataset.from_dict({"text": [" ".join(words)] * 16384})
      return data.to_iterable_dataset() if streaming else data


  after_import("torchtitan.config.manager", shrink)
  after_import("torchtitan.config_manager", shrink)
  intercept("datasets.load", "load_dataset", synthetic_text)
proof:
  pattern: '\bstep: +(?<step>\d+) +loss: +(?<loss>\S+)'
