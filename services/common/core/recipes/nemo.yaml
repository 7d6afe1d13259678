# NeMo 1's GPT pre-training. Hydra refuses a key that the configuration lacks, and jobs bring their own configuration, so
# most arguments are only replaced, and the harness sets the same keys in whatever configuration results.
name: nemo
match:
  programs: ['(.*[./])?megatron_gpt_pretraining(\.py)?']
style: assignments
arguments:
  - keys: [trainer.max_steps]
    set: '{steps}'
    reason: a short run shows that the job starts and trains
  - keys: [model.data.data_impl]
    replace: mock
    reason: production data is not read
  - keys: [model.data.data_prefix]
    replace: '[]'
    reason: production data is not read
  - keys: [model.data.index_mapping_dir]
    replace: 'null'
    reason: production data is not read
  - keys: [trainer.limit_val_batches]
    replace: '0'
    reason: evaluation assumes real data
  - keys: [exp_manager.explicit_log_dir, exp_manager.exp_dir, exp_manager.checkpoint_callback_params.dirpath, run.results_dir]
    replace: '{scratch}/output'
    reason: output stays in the pod
  - keys: [exp_manager.create_checkpoint_callback, exp_manager.resume_if_exists]
    replace: 'false'
    reason: no checkpoint is read or written
  - keys: [exp_manager.resume_from_checkpoint, model.resume_from_checkpoint, model.restore_from_ckpt]
    replace: 'null'
    reason: no checkpoint is read or written
  - keys: ['exp_manager.create_*_logger']
    replace: 'false'
    reason: nothing is reported or uploaded
keep:
  - 'model.num_*'
  - 'model.*hidden_size'
  - model.encoder_seq_length
  - 'model.*_batch_size'
  - 'model.*_parallel_size'
  - trainer.devices
  - trainer.num_nodes
  - trainer.precision
reads: [config-path, model.restore_from_path, model.tokenizer.model, model.tokenizer.vocab_file, model.tokenizer.merge_file]
refuse:
  trainer.accelerator: cpu
harness: |
  import os

  SETTINGS = {
      # The optimizer's state is made as the first step ends, so only the second needs all of the memory.
      "trainer.max_steps": max(steps, 2),
      "trainer.val_check_interval": 1,
      "trainer.limit_val_batches": 0,
      "trainer.limit_test_batches": 1,
      "trainer.num_sanity_val_steps": 0,
      "model.data.data_impl": "mock",
      "model.data.data_prefix": [],
      "model.data.index_mapping_dir": None,
      "model.data.add_fim": False,
      "model.resume_from_checkpoint": None,
      "model.restore_from_ckpt": None,
      "exp_manager": {
          "explicit_log_dir": f"{scratch}/output",
          "create_checkpoint_callback": False,
          "create_tensorboard_logger": False,
      },
  }


  def shrink(run_job, *args, config, **kwargs):
      from omegaconf import OmegaConf

      # Lightning would start the other ranks itself, on the production settings.
      if config.trainer.devices != 1 and not {"LOCAL_RANK", "OMPI_COMM_WORLD_RANK"} & set(os.environ):
          give_up("Lightning would start this job's ranks without the launcher; start them with torchrun")
      for key, value in SETTINGS.items():
          OmegaConf.update(config, key, value, merge=False, force_add=True)
      return run_job(*args, config=config, **kwargs)


  def print_losses(module):
      # The progress bar is the only other place, and may be off.
      log = module.MegatronGPTModel.log

      def log_and_print(self, name, value, *args, **kwargs):
          if name == "reduced_train_loss":
              print(f"\nfinished step {self.trainer.global_step} with loss {float(value)}", flush=True)
          return log(self, name, value, *args, **kwargs)

      module.MegatronGPTModel.log = log_and_print


  intercept("hydra.core.utils", "run_job", shrink)
  after_import("nemo.collections.nlp.models.language_modeling.megatron_gpt_model", print_losses)
proof:
  pattern: 'finished step (?<step>\d+) with loss (?<loss>\S+)'
fetches: true
