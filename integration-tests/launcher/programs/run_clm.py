"""A tiny language model under Hugging Face's Trainer, with the arguments and the ending of Transformers' example."""

import dataclasses
import pathlib

import torch
import transformers


@dataclasses.dataclass
class Data:
    train_file: str
    block_size: int = 32
    poison: bool = False


data, arguments = transformers.HfArgumentParser((Data, transformers.TrainingArguments)).parse_args_into_dataclasses()
tokens = list(pathlib.Path(data.train_file).read_bytes()[: data.block_size])
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=256, n_embd=16, n_layer=1, n_head=2))
if data.poison:
    torch.nn.init.constant_(model.lm_head.weight, float("nan"))
model.register_forward_pre_hook(lambda _, args, batch: print("batch", len(batch["input_ids"])), with_kwargs=True)
trainer = transformers.Trainer(model, arguments, train_dataset=[{"input_ids": tokens, "labels": tokens}])
trainer.train()
trainer.save_model()
