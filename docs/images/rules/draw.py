"""Draws the picture of each rule, with the step that `check` reports: python docs/images/rules/draw.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lrexp.analysis.check import check
from lrexp.report.charts import COLOURS
from lrexp.report.figures import plot_settings
from lrexp.trace import Floats, RateLog, Trace

STEPS = np.arange(200.0)


def cosine(steps: Floats, total: int = 200, warmup: int = 20) -> Floats:
    return np.where(
        steps < warmup, steps / warmup, (1 + np.cos(np.pi * (steps - warmup) / (total - warmup))) / 2
    )


HEALTHY = cosine(STEPS)
SHORT = cosine(STEPS[:12], 12, 4)
# The faulty rates, and the healthy ones
PICTURES = {
    "invalid": (np.minimum(STEPS / 20, (150 - STEPS) / 130), np.minimum(STEPS / 20, (200 - STEPS) / 180)),
    "duplicate-peak": (np.where(STEPS[:12] < 4, STEPS[:12] / 3, SHORT), SHORT),
    "rebound": (cosine(STEPS, 120), cosine(np.minimum(STEPS, 120), 120)),
    "jump": (np.where(STEPS < 100, cosine(STEPS, 130), HEALTHY), cosine(np.minimum(STEPS, 130), 130)),
    "warmup-replay": (cosine(STEPS % 110), HEALTHY),
    "stuck-in-warmup": (STEPS // 25 / 20, HEALTHY),
    "ends-early": (cosine(np.minimum(2 * STEPS, 200)), HEALTHY),
    "frozen": (cosine(np.minimum(STEPS, 90)), HEALTHY),
    "collapse": (0.85 ** np.maximum(STEPS - 20, 0), 0.99 ** np.maximum(STEPS - 20, 0)),
    "runaway": (1.03 ** (STEPS - 199), 0.3 * 0.97**STEPS),
    "cliff": (
        np.where(STEPS < 80, STEPS / 80, (1 + np.cos(np.pi * STEPS / 200)) / 2),
        cosine(STEPS, warmup=80),
    ),
    "cut-off": (cosine(STEPS, 600), HEALTHY),
    "no-decay": (np.minimum(STEPS / 20, 1), HEALTHY),
    "zero-start": (SHORT, np.where(STEPS[:12] < 4, 0.2 + 0.8 * SHORT, SHORT)),
    "wrong-shape": (np.minimum(STEPS / 20, 1) * 0.1 ** np.digitize(STEPS, [150, 175]), HEALTHY),
}

for rule in PICTURES:
    faulty, healthy = PICTURES[rule]
    log = RateLog.of(Trace.from_start(faulty[None], len(faulty)))
    (finding,) = (each for each in check(log, "cosine").findings if each.rule == rule)
    with plot_settings():
        figure = Figure(figsize=(1.7, 0.8))
        axes = figure.add_axes((0.02, 0.04, 0.96, 0.92))
        axes.axhline(0, color="#777777", linewidth=0.5)
        axes.plot(healthy, color="#c4c4c4", linewidth=3)
        axes.plot(faulty, color=COLOURS[1], linewidth=1.3, marker="." if len(faulty) < 20 else None)
        if finding.step is not None:
            axes.axvline(finding.step, color=COLOURS[0], linewidth=1, linestyle=":")
        axes.set_axis_off()
        figure.savefig(Path(__file__).with_name(f"{rule}.png"), dpi=100, metadata={"Software": None})
