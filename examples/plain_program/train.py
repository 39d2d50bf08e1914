"""An ordinary training program, which knows nothing of lrexp: a small network on three spirals."""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn


def spirals(rows: int, seed: int) -> tuple[Tensor, Tensor]:
    random = torch.Generator().manual_seed(seed)
    arm, radius = torch.randint(3, (rows,), generator=random), torch.rand(rows, generator=random)
    angle = 9 * radius + 2.1 * arm + 0.4 * torch.randn(rows, generator=random)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), arm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("checkpoints"))
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    (points, labels), (val_points, val_labels) = spirals(2048, 0), spirals(1000, 1)
    model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 3))
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=5, gamma=0.3)

    for epoch in range(args.epochs):
        for rows in torch.randperm(len(points)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(points[rows]), labels[rows]).backward()
            optimizer.step()
        scheduler.step()
        with torch.no_grad():
            print(f"epoch {epoch}: val_loss {nn.functional.cross_entropy(model(val_points), val_labels):.4f}")

    args.out.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), args.out / "model.pt")


if __name__ == "__main__":
    main()
