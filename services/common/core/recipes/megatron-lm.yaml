# Megatron-LM's pre-training of decoder models. The run is cut short by an exit, so its schedule stays as it is.
name: megatron-lm
match:
  programs: ['(.*[./])?pretrain_(gpt|mamba|hybrid)(\.py)?']
  arguments: [micro-batch-size]
arguments:
  - keys: [exit-interval]
    set: '{steps}'
    accepts: &number '\d[\d_]*'
    reason: a short run shows that the job starts and trains
  - keys: [log-interval]
    set: '1'
    accepts: *number
    reason: the logged loss proves the step
  - keys: [initial-loss-scale]
    set: '1024'
    accepts: &float '[\d_.eE+-]+'
    reason: in fp16 the usual scale overflows at first, and Megatron skips those steps
  - keys: [min-loss-scale]
    replace: '1'
    accepts: *float
    reason: it may not exceed the initial scale
  - keys: [mock-data]
    flag: true
    reason: production data is not read
  - keys:
      - data-path
      - train-data-path
      - valid-data-path
      - test-data-path
      - data-args-path
      - per-split-data-args-path
      - per-dataset-sequences-path
      - data-cache-path
      - dataloader-fast-cache-load
      - dataloader-defer-npy-index-mmap
    drop: true
    reason: production data is not read
  - keys: [eval-iters]
    set: '0'
    accepts: *number
    reason: evaluation assumes real data
  - keys: [full-validation, multiple-validation-sets, validation-set-names]
    drop: true
    reason: evaluation assumes real data
  - keys:
      - save
      - load
      - pretrained-checkpoint
      - ckpt-step
      - exit-on-missing-checkpoint
      - async-save
      - non-persistent-ckpt-type
      - non-persistent-save-interval
      - non-persistent-global-ckpt-dir
      - non-persistent-local-ckpt-dir
      - non-persistent-local-ckpt-algo
      - replication
      - replication-jump
      - replication-factor
      - enable-ft-package
      - calc-ft-timeouts
    drop: true
    reason: no checkpoint is read or written
  - keys: [tensorboard-dir]
    replace: '{scratch}/tensorboard'
    reason: output stays in the pod
  - keys: [wandb-project, wandb-entity, wandb-exp-name, wandb-save-dir, otel-enabled]
    drop: true
    reason: nothing is reported or uploaded
env:
  - keys: [MEGATRON_OTEL_ENABLED]
    drop: true
    reason: nothing is reported or uploaded
keep:
  - 'num-*'
  - '*hidden-size'
  - seq-length
  - max-position-embeddings
  - '*vocab-size'
  - '*-batch-size'
  - '*-parallel-size'
  - 'moe-*'
  - 'recompute-*'
  - 'fp8*'
  - fp16
  - bf16
reads: [tokenizer-model]
refuse:
  # Each needs a checkpoint or real data, or hides the settings from the command line.
  use-checkpoint-args: '.*'
  moe-use-upcycling: '.*'
  logits-load-dir: '.*'
  logits-save-dir: '.*'
  varlen-sbhd-validation: '.*'
  fim-data: '.*'
  sft: '.*'
  skip-train: '.*'
  yaml-cfg: '.*'
conflicts:
  - given: {data-path: '.+', train-data-path: '.+'}
    reason: it takes one source of data
harness: |
  import sys
  from pathlib import Path

  # The optimizer's state is made as the first step ends, so only the second needs all of the memory.
  total = max(steps, 2)
  sys.argv += ["--exit-interval", str(total)]


  def few_samples(count, *args, **kwargs):
      # Every rank would index mock data for the whole schedule, which takes minutes and gigabytes.
      limit = sys.modules[count.__module__].get_args().global_batch_size * (total + 1)
      return tuple(size and min(size, limit) for size in count(*args, **kwargs))


  def stand_in_tokenizer(build, *given):
      # Newer versions pass a container of settings before the arguments.
      holders = [given[0].tokenizer, given[1]] if len(given) > 1 else given
      # Mock data takes only its size from the tokenizer. A path that was never on a volume is left to fail.
      vocabulary = Path(holders[0].vocab_file or "/").absolute()
      volume = next(folder for folder in (vocabulary, *vocabulary.parents) if folder.exists())
      if volume != vocabulary and volume != Path("/") and volume.is_mount():
          if holders[0].tokenizer_type != "GPT2BPETokenizer" or vocabulary.name != "gpt2-vocab.json":
              give_up(f"the size of the model depends on {vocabulary}, which is on a production volume")
          for holder in filter(None, holders):
              holder.tokenizer_type, holder.vocab_size = "NullTokenizer", 50257
      return build(*given)


  intercept("megatron.training.training", "get_train_valid_test_num_samples", few_samples)
  intercept("megatron.training.global_vars", "_build_tokenizer", stand_in_tokenizer)
proof:
  pattern: 'iteration +(?<step>\d+)/ *\d+ \|.*\blm loss: (?<loss>\S+) \|'
not_covered:
  - a gpt2-vocab.json on a production volume, which is taken to hold GPT-2's 50,257 tokens
