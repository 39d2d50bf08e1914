"""Draws the picture of docs/configs.md, and prints its table: python docs/images/configs/draw.py"""

from pathlib import Path
from tempfile import TemporaryDirectory

import yaml

from lrexp.readers.configs import Supplied
from lrexp.readers.sources import load
from lrexp.trace import RateLog
from lrexp.translation import translate

SYSTEMS = ("transformers", "megatron", "timm", "deepspeed", "maxtext")
FROM_0 = {"warmup": 20, "start_factor": 0}
FLOOR = {"min_lr_ratio": 0.1}
ROWS = {
    "constant": ("Constant", FROM_0),
    "linear": ("Linear", FROM_0),
    "cosine": ("Cosine", FROM_0),
    "cosine+floor": ("Cosine", FROM_0 | FLOOR),
    "cosine+start": ("Cosine", {"warmup": 20, "start_factor": 0.1}),
    "cosine+floor+early": ("Cosine", FROM_0 | FLOOR | {"decay": 130}),
    "wsd": ("WSD", FROM_0),
    "wsd+floor": ("WSD", FROM_0 | FLOOR),
    "wsd+sqrt": ("WSD", FROM_0 | {"shape": "sqrt"}),
    "polynomial": ("Polynomial", FROM_0 | {"power": 2}),
    "exponential": ("Exponential", FROM_0),
    "inverse_sqrt": ("InverseSqrt", FROM_0),
    "step": ("Step", FROM_0),
    "restarts": ("Restarts", FROM_0),
    "onecycle": ("OneCycle", {}),
    "rangetest": ("RangeTest", {}),
}
# "Warm up for 10 of 40 steps, then a cosine", with the fewest keys that each system needs
COSINES = {
    "transformers": "learning_rate: 1\nmax_steps: 40\nwarmup_steps: 10\nlr_scheduler_type: cosine",
    "Megatron": "--lr 1 --train-iters 40 --lr-warmup-iters 10 --lr-decay-style cosine",
    "timm": "lr: 1\nepochs: 20\nwarmup_epochs: 5\nsched: cosine\nsched_on_updates: false",
    "DeepSpeed": """{"optimizer": {"params": {"lr": 1}}, "scheduler":
        {"type": "WarmupCosineLR", "params": {"total_num_steps": 40, "warmup_num_steps": 10}}}""",
    "MaxText": "learning_rate: 1\nsteps: 40\nwarmup_steps_fraction: 0.25",
}


def read(text: str, supplied: Supplied) -> RateLog:
    with TemporaryDirectory() as folder:
        path = Path(folder, "config")
        path.write_text(text)
        return load(path, None, supplied)


def table() -> str:
    exact: dict[str, list[str]] = {system: [] for system in SYSTEMS}
    for title, (name, keys) in ROWS.items():
        config = {"lr": 0.001, "steps": 200, "schedule": {"_target_": f"lrexp.{name}", **keys}}
        source = read(yaml.safe_dump(config), Supplied(steps_per_epoch=10))
        for system in SYSTEMS:
            exact[system] += [title] * translate(source, system).exact
    rows = (f"| `{system}` | {', '.join(titles)} |" for system, titles in exact.items())
    return "\n".join(["| `--to` | is exact for |", "|---|---|", *rows])


def draw() -> None:
    from matplotlib.figure import Figure

    from lrexp.report.charts import COLOURS
    from lrexp.report.figures import plot_settings

    with plot_settings():
        figure = Figure(figsize=(7.5, 3.6), layout="constrained")
        axes = figure.add_subplot()
        for index, (title, text) in enumerate(COSINES.items()):
            rates = read(text, Supplied(steps_per_epoch=2)).trace.rates[0]
            # The first two are wide, so that they show beneath the others.
            colour, width = ("#cfcfcf", *COLOURS)[index], (10, 4.5, 1.4, 1.4, 1.4)[index]
            axes.plot(rates, label=title, color=colour, linewidth=width)
        axes.set(xlabel="step", ylabel="rate, as a share of the stated peak")
        axes.legend(frameon=False)
        figure.savefig(Path(__file__).with_name("cosines.png"), dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    draw()
    print(table())
