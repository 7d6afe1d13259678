# Any other script that takes Trainer's arguments.
name: huggingface-trainer
match:
  arguments: [output_dir, per_device_train_batch_size]
unavailable: >-
  Hugging Face's Trainer has no synthetic data, and only this script knows the form of its own. A recipe for it can take
  its arguments from huggingface-language-model, and needs a harness that writes a few examples
