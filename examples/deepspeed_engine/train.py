"""A DeepSpeed engine whose schedule comes from the tuning flags.

torchrun train.py --lr_schedule WarmupCosineLR --warmup_num_steps 5 --cos_min_ratio 0.05
"""

import argparse
from functools import partial

import deepspeed
import torch

from lrexp.compat.deepspeed import add_tuning_arguments, get_config_from_args, scheduler_from_config


def main() -> None:
    parser = add_tuning_arguments(argparse.ArgumentParser())
    parser.add_argument("--steps", type=int, default=20, help="updates to train for")
    parser.add_argument("--local_rank", type=int, default=-1, help="set by DeepSpeed's launcher")
    args = parser.parse_args()
    args.total_num_steps = args.total_num_steps or args.steps
    schedule, error = get_config_from_args(args)
    if error:
        parser.error(error)

    torch.manual_seed(0)
    model = torch.nn.Linear(8, 1)
    engine, *_ = deepspeed.initialize(
        model=model,
        model_parameters=model.parameters(),
        config={
            "train_micro_batch_size_per_gpu": 16,
            "gradient_accumulation_steps": 2,
            "optimizer": {"type": "AdamW", "params": {"lr": 1e-2, "torch_adam": True}},
        },
        # DeepSpeed calls this with the optimizer that it builds.
        lr_scheduler=partial(scheduler_from_config, config=schedule),
    )

    while engine.global_steps < args.steps:
        inputs = torch.randn(16, 8, device=engine.device)
        loss = torch.nn.functional.mse_loss(engine(inputs), inputs.sum(1, keepdim=True))
        engine.backward(loss)
        engine.step()  # steps the scheduler too, once for each update
    print(f"loss {loss.item():.3f}, next lr {engine.get_lr()[0]:.2e}")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
