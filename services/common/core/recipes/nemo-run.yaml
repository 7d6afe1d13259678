name: nemo-run
match:
  programs:
    - 'nemo_run\.core\.runners\.fdl_runner'
    - '(.*/)?scripts/(performance/)?llm/(pretrain|finetune)\w*\.py'
unavailable: >-
  NeMo 2 builds its data module, its length and its checkpoints in Python or in a serialised configuration, and often
  starts the job through NeMo-Run, so no argument makes it a short run on mock data
