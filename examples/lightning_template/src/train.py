"""Trains with a schedule from the config group model/scheduler. From the folder above this one:

python -m src.train
python -m src.train model/scheduler=onecycle model.scheduler.warmup=2ep
"""

import hydra
from lightning import seed_everything
from omegaconf import DictConfig

import lrexp

lrexp.register(group="model/scheduler")


@hydra.main(version_base="1.3", config_path="../configs", config_name="train")
def main(cfg: DictConfig) -> None:
    seed_everything(cfg.seed)
    datamodule = hydra.utils.instantiate(cfg.data)
    model = hydra.utils.instantiate(cfg.model)
    trainer = hydra.utils.instantiate(cfg.trainer, _convert_="all")
    trainer.fit(model, datamodule=datamodule)


if __name__ == "__main__":
    main()
