"""A training in Diffusion-Planner's manner, with a scheduler that is stepped after each batch.

python train.py --stop_after 3
python train.py --resume
"""

import argparse
from pathlib import Path

import torch

from lrexp.compat.diffusion_planner import add_arguments, scheduler_from_config

BATCHES = 4


def denoising_loss(model: torch.nn.Module, trajectories: torch.Tensor) -> torch.Tensor:
    noisy = trajectories + 0.3 * torch.randn_like(trajectories)
    return torch.nn.functional.mse_loss(model(noisy), trajectories)


def main() -> None:
    parser = add_arguments(argparse.ArgumentParser())
    parser.set_defaults(lr_scheduler_interval="batch", train_epochs=9, warm_up_epoch=2)
    parser.add_argument("--checkpoint", type=Path, default=Path("outputs/planner/latest.pth"))
    parser.add_argument("--stop_after", type=int, help="stop once this many epochs are done")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")
    args = parser.parse_args()

    torch.manual_seed(0)
    batches = torch.randn(BATCHES, 32, 10).cumsum(2) / 3
    model = torch.nn.Linear(10, 10)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.learning_rate)
    completed = 0
    if args.resume:
        saved = torch.load(args.checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        completed = saved["epoch"]
    # After loading the optimizer, so that --learning_rate wins over the saved peak.
    scheduler = scheduler_from_config(optimizer, args, steps_per_epoch=BATCHES, completed_epochs=completed)

    args.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    for epoch in range(completed, args.train_epochs):
        torch.manual_seed(epoch)
        for trajectories in batches:
            optimizer.zero_grad()
            loss = denoising_loss(model, trajectories)
            loss.backward()
            optimizer.step()
            if args.lr_scheduler_interval == "batch":
                scheduler.step()
        if args.lr_scheduler_interval == "epoch":
            scheduler.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}, next lr {scheduler.get_last_lr()[0]:.2e}")
        state = {"epoch": epoch + 1, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state, args.checkpoint)
        if epoch + 1 == args.stop_after:
            break


if __name__ == "__main__":
    main()
