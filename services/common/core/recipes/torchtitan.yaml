# torchtitan's text pre-training. Its options change from release to release, and version 0.5 has almost none, so
# arguments are only replaced, and the harness edits the parsed configuration wherever it has the setting.
name: torchtitan
match:
  programs:
    - 'torchtitan\.train'
    - '(.*/)?torchtitan/train\.py'
arguments:
  - keys: [training.steps]
    replace: '{steps}'
    accepts: &number '\d[\d_]*'
    reason: a short run shows that the job starts, compiles and trains
  - keys: [metrics.log_freq]
    replace: '1'
    accepts: *number
    reason: the logged loss proves the step
  - keys: [output-dir, dump_folder, job.dump_folder]
    replace: '{scratch}/output'
    reason: output stays in the pod
  # To drop an option would hide that this version's parser refuses it. The harness turns checkpoints and reporting off.
  - keys: [training.dataset_path, dataloader.dataset_path]
    replace: '{scratch}/data'
    reason: production data is not read
  - keys: [checkpoint.folder, checkpoint.initial_load_path]
    replace: '{scratch}/checkpoint'
    reason: no checkpoint is read or written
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
  comm-backend: '.*fake.*'
harness: |
  import os
  import random
  import re

  PARSERS = {
      "torchtitan.config.loader": ("ConfigLoader", "load"),
      "torchtitan.config.manager": ("ConfigManager", "parse_args"),
      "torchtitan.config_manager": ("ConfigManager", "parse_args"),
  }
  SETTINGS = {
      # Only the second step has the optimizer's state in memory, and the third is captured as a CUDA graph.
      "training.steps": max(steps, 3),
      "metrics.log_freq": 1,
      "metrics.loggers": [],
      **dict.fromkeys(["dump_folder", "job.dump_folder"], f"{scratch}/output"),
      **dict.fromkeys(["checkpoint.enable", "checkpoint.enable_checkpoint", "metrics.enable_wandb"], False),
      **dict.fromkeys(["validation.enable", "validation.enabled", "validator.enable"], False),
      "checkpointer": None,
  }


  def shrink(config):
      data = repr(config.dataloader if hasattr(config, "dataloader") else config.training.dataset)
      if not re.search(r"'c4|TextProcessor", data) or re.search("Chat|IndexedJsonl", data):
          give_up("the recipe has synthetic data only for datasets of plain text")
      for key, value in SETTINGS.items():
          section, _, name = key.rpartition(".")
          holder = getattr(config, section, None) if section else config
          if hasattr(holder, name):
              setattr(holder, name, value)
      if hasattr(config, "checkpointer"):
          config.validator = None
      return config


  def follow_parser(module):
      owner, method = PARSERS[module.__name__]
      parse = getattr(getattr(module, owner), method)
      setattr(getattr(module, owner), method, lambda *args, **kwargs: shrink(parse(*args, **kwargs)))


  def require_parser(package):
      # Unshrunk, the job would read and write production's checkpoints.
      files = [os.path.join(package.__path__[0], *name.split(".")[1:]) + ".py" for name in PARSERS]
      if not any(map(os.path.exists, files)):
          give_up("this torchtitan reads its configuration in a way that the recipe does not know")


  def synthetic_text(_, *args, streaming=False, **kwargs):
      import datasets

      # The loader repeats its data, but each data-parallel rank needs a row of its own.
      words = random.Random(0).choices("the of and to in is that for on with as by at from it".split(), k=1000)
      data = datasets.Dataset.from_dict({"text": [" ".join(words)] * 16384})
      return data.to_iterable_dataset() if streaming else data


  after_import("torchtitan", require_parser)
  for parser in PARSERS:
      after_import(parser, follow_parser)
  intercept("datasets.load", "load_dataset", synthetic_text)
proof:
  pattern: '\bstep: +(?<step>\d+) +loss: +(?<loss>\S+)'
