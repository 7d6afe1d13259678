name: maxtext-post-training
match:
  programs:
    - '(.*[./])?(MaxText|maxtext)[./](trainers[./]post_train|sft|rl|distillation|experimental[./]rl)[./].*train.*'
    - '(.*[./])?(MaxText|maxtext)[./]sft_trainer(\.py)?'
style: assignments
unavailable: >-
  MaxText's fine-tuning, distillation and reinforcement learning start from a checkpoint, and most of them need prompts
  and a tokenizer for which its synthetic data cannot stand in
