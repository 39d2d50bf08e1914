"""A plain Hydra app that takes its schedule from lrexp.

python train.py
python train.py schedule=wsd schedule.decay=25%
python train.py -m hydra/sweeper=lrexp lr=auto schedule=cosine,wsd
"""

import hydra
import torch
from omegaconf import DictConfig
from torch.utils.data import DataLoader, TensorDataset

import lrexp

lrexp.register(group="schedule")


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg: DictConfig) -> float:
    torch.manual_seed(cfg.seed)
    points = torch.randn(256, 8)
    loader = DataLoader(TensorDataset(points, points.sum(1, keepdim=True)), cfg.batch_size, shuffle=True)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=cfg.lr)
    scheduler = hydra.utils.instantiate(
        cfg.schedule, optimizer=optimizer, total_steps=cfg.epochs * len(loader), steps_per_epoch=len(loader)
    )

    for epoch in range(cfg.epochs):
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            optimizer.step()
            scheduler.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}, next lr {scheduler.get_last_lr()[0]:.2e}")
    points = torch.randn(256, 8)
    return torch.nn.functional.mse_loss(model(points), points.sum(1, keepdim=True)).item()


if __name__ == "__main__":
    main()
