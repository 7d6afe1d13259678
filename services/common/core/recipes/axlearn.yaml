# AXLearn's settings are Python objects that `--config` names, so the harness edits them just before the trainer is built.
name: axlearn
match:
  programs:
    - 'axlearn\.common\.launch_trainer_main'
    - '(.*/)?axlearn/common/launch_trainer_main\.py'
arguments:
  - keys: [data_dir]
    set: FAKE
    reason: production data is not read
  - keys: [trainer_dir]
    set: '{scratch}/trainer'
    reason: output stays in the pod, and no checkpoint is found to resume from
  - keys: [trace_at_steps, eval_trace_at_iters, recorder_type, recorder_spec]
    drop: true
    reason: nothing is profiled or reported
env:
  - keys: [DATA_DIR]
    replace: FAKE
    reason: production data is not read
  - keys: [NUM_TPU_SLICES]
    replace: '1'
    reason: there is one slice
keep: [module, config_module, config, mesh_selector, jax_backend]
refuse:
  jax_backend: cpu
harness: |
  import ctypes
  import math
  import os
  import re


  def shrink(run_trainer, config):
      import axlearn
      import jax
      from axlearn.common.config import config_for_function
      from axlearn.common.summary_writer import SummaryWriter

      data = config.input.debug_string()
      if re.search(r"\b(gs|s3)://", data):
          give_up("this configuration reads a bucket even with --data_dir=FAKE")
      for name in re.findall(r"filename: '([^']+tokenizer\.json)'", data):
          if not os.path.exists(os.path.join(axlearn.__path__[0], "data", "tokenizers", "hf", name)):
              give_up(f"this configuration takes {name} from the data directory, and the image has no copy")
      slices = getattr(config.mesh_shape, "dcn_mesh_shape", ())
      if jax.default_backend() != "gpu" and math.prod(size for size in slices if size > 0) > 1:
          give_up("this configuration fixes a mesh over several slices")

      # The learner keeps the schedule that it was given for the whole run.
      config.set(max_step=steps, dir=f"{scratch}/trainer", evalers={}, init_state_builder=None, start_trace_steps=[])
      if hasattr(config, "log_every_n_steps"):
          config.log_every_n_steps = 1
      os.makedirs(config.dir, exist_ok=True)
      config.checkpointer.dir = f"{config.dir}/checkpoints"
      config.checkpointer.save_policy = config_for_function(lambda: lambda **_: False)
      config.summary_writer = SummaryWriter.default_config()
      return run_trainer(config)


  def keep_trainer(module):
      # So early in a run tf.data is still filling its buffers, and freeing its iterator as Python exits never returns.
      run = module.SpmdTrainer.run

      def run_and_stay(self, *args, **kwargs):
          ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
          return run(self, *args, **kwargs)

      module.SpmdTrainer.run = run_and_stay


  after_import("axlearn.common.trainer", keep_trainer)
  intercept("axlearn.common.launch_trainer", "run_trainer", shrink)
proof:
  pattern: 'process +\d+ step +(?<step>\d+)\] loss=(?<loss>\S+)'
  every_host: true
not_covered:
  - memory for a job of several slices, whose whole batch now falls on one
