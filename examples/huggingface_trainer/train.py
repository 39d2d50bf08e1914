"""The Hugging Face Trainer with an lrexp schedule, on a tiny GPT-2 with random weights.

python train.py
python train.py outputs/trainer/checkpoint-10    # resume
"""

import sys
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import lrexp


class ScheduledTrainer(Trainer):
    lr_scheduler: Any

    # The Trainer passes the number of updates, which allows for accumulation and for the devices.
    def create_scheduler(self, num_training_steps: int, optimizer: Optimizer | None = None) -> LRScheduler:
        optimizer = optimizer or self.optimizer
        assert optimizer is not None
        scheduler = lrexp.WSD(optimizer, num_training_steps, warmup="10%", decay="25%")
        self.lr_scheduler = scheduler
        return scheduler


def main(checkpoint: str | None = None) -> None:
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=32, n_positions=16, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    counting = (torch.arange(16) + torch.randint(32, (80, 1))) % 32
    arguments = TrainingArguments(
        output_dir="outputs/trainer",
        learning_rate=1e-2,
        num_train_epochs=2,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        logging_steps=1,
        save_steps=10,
        report_to="none",
        use_cpu=True,
    )
    dataset = [{"input_ids": tokens, "labels": tokens} for tokens in counting]
    trainer = ScheduledTrainer(GPT2LMHeadModel(config), arguments, train_dataset=dataset)
    trainer.train(resume_from_checkpoint=checkpoint)


if __name__ == "__main__":
    main(*sys.argv[1:])
