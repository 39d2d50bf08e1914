"""Draws the picture of each native schedule: python docs/images/schedules/draw.py"""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from lrexp.curves.curve import NativeSchedule
from lrexp.curves.durations import RunLength
from lrexp.curves.registry import SCHEDULES
from lrexp.report.charts import COLOURS
from lrexp.report.figures import plot_settings

STEPS = 400
# The keys that differ from their defaults, as docs/schedules.md says
KEYS: dict[str, dict[str, Any]] = {
    "polynomial": {"power": 2},
    "phases": {
        "start_factor": 0,
        "phases": [
            {"length": "2%", "to": 1},
            {},
            {"length": "10%", "to": 0.3, "shape": "cosine"},
            {"length": "20%"},
            {"length": "5%", "to": 0},
        ],
    },
}

for name, schedule in SCHEDULES.items():
    if not issubclass(schedule, NativeSchedule):
        continue
    curve = schedule(**KEYS.get(name, {})).curve(RunLength(STEPS), [1.0])
    with plot_settings():
        figure = Figure(figsize=(1.3, 0.6))
        axes = figure.add_axes((0.02, 0.04, 0.96, 0.92))
        axes.axhline(0, color="#777777", linewidth=0.5)
        axes.plot([curve.rate(step, 1.0) for step in range(STEPS)], color=COLOURS[1], linewidth=1.3)
        axes.set_axis_off()
        figure.savefig(Path(__file__).with_name(f"{name}.png"), dpi=100, metadata={"Software": None})
