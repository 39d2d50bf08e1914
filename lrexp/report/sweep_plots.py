"""The chart of a sweep's metric against the peak."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from lrexp.report.charts import PADDING, Axis, Chart, Line, Point, as_number
from lrexp.report.sweep_families import StyledFamily, outcome, peak_label
from lrexp.sweeps.metric import Metric
from lrexp.sweeps.settings import Setting
from lrexp.sweeps.verdict import Verdict

HEIGHT = 340
# The distance between the rows of points that are off the scale, in percent of the height
ROW = 6.5
# The distance between the points of families that share a peak, in percent of the width
DODGE = 0.7
# The metric's axis spans at most this many times the range of the scores that matter most.
ZOOM = 2.5
# A peak is off the scale if it is over this many times the highest one whose mean is on the scale.
FAR = 30


def peak_chart(families: Sequence[StyledFamily], verdict: Verdict) -> Chart | None:
    """A line for each family, through its mean at each peak.

    None if none of them is ranked, or fewer than two peaks were tried.
    """
    tried = {
        family: members
        for family in families
        if (members := [s for s in family.by_peak if s.peak and (s.mean is not None or s.diverged)])
    }
    settings = [setting for members in tried.values() for setting in members]
    peaks = sorted({setting.peak or 0 for setting in settings})
    if len(peaks) < 2 or all(setting.mean is None for setting in settings):
        return None
    metric = verdict.metric
    y_axis = _score_axis(list(tried.values()), metric)
    heights, rows = _heights(settings, y_axis, metric)
    highest = max(setting.peak or 0 for setting, y in heights.items() if 0 <= y <= 100)
    across, x_labels = _peak_positions(peaks, FAR * highest)
    title = f"{metric.name} ({'higher' if metric.maximise else 'lower'} is better)"
    chart = Chart(title, "peak learning rate", HEIGHT, x_labels, y_axis.y_labels() + rows)

    # Side by side, so that the markers and bars at one peak do not hide each other
    sharing = {x: [each for each in settings if across[each.peak or 0] == x] for x in across.values()}
    dodge = min(DODGE, (max(sharing) - min(sharing)) / (2 * len(sharing) * len(tried)))
    places = {
        setting: (x + dodge * (index - (len(same) - 1) / 2), heights[setting])
        for x, same in sharing.items()
        for index, setting in enumerate(same)
    }
    for family, members in reversed(tried.items()):
        for (x0, y0), (x1, y1) in pairwise(places[setting] for setting in members):
            if on_scale := sum(0 <= y <= 100 for y in (y0, y1)):
                chart.outer_lines.append(Line.through([x0, x1], [y0, y1], family.style, dotted=on_scale == 1))
        for setting in members:
            x, y = places[setting]
            if len(scores := list(setting.scores.values())) > 1 and 0 <= y <= 100:
                chart.lines.append(Line.through([x, x], y_axis.y([min(scores), max(scores)]), family.style))
            name = ", ".join(filter(None, [family.name, peak_label(setting)]))
            point = Point(x, y, family.style, f"{name}: {outcome(setting, verdict)}")
            if setting.mean is None:
                chart.points.append(replace(point, style=replace(family.style, marker="cross")))
            else:
                chart.points.append(replace(point, filled=len(scores) > 1, ringed=setting is family.best))
    return chart


def _peak_positions(
    peaks: Sequence[float], limit: float
) -> tuple[dict[float, float], list[tuple[float, str]]]:
    """Each peak's position from the left, and the axis's labels. Peaks over `limit` share a last column."""
    near = [peak for peak in peaks if peak <= limit]
    axis = Axis.covering(near[0], near[-1], 10, log=True)
    if near == peaks:
        return dict(zip(peaks, axis.x(peaks).tolist(), strict=True)), axis.x_labels()
    width, last = 1 - 1 / len(axis.ticks), 100 - PADDING
    across = dict.fromkeys(peaks, last) | dict(zip(near, (width * axis.x(near)).tolist(), strict=True))
    labels = [(width * x, label) for x, label in axis.x_labels()]
    return across, [*labels, (last, f"> {labels[-1][1]}")]


def _score_axis(families: Sequence[Sequence[Setting]], metric: Metric) -> Axis:
    """The metric's axis. It leaves out scores so bad that they would flatten the differences near the best.

    It always holds every seed of each family's best peak, each family's second best, and the best third of
    all settings.
    """
    ranked = [
        sorted((each for each in members if each.mean is not None), key=lambda each: metric.cost(each.mean))
        for members in families
    ]
    means = sorted((each.mean or 0 for members in ranked for each in members), key=metric.cost)
    scores = np.array([score for members in ranked for each in members for score in each.scores.values()])
    needed = [
        min(scores, key=metric.cost),
        means[len(means) // 3],
        *(score for members in ranked for each in members[:1] for score in each.scores.values()),
        *(each.mean or 0 for members in ranked for each in members[1:2]),
    ]
    log = not metric.maximise and scores.min() > 0
    scaled, core = (np.log(each) if log else np.array(each) for each in (scores, needed))
    shown = scores[np.abs(scaled - core[0]) <= ZOOM * np.ptp(core)] if np.ptp(core) else scores
    low, high = min(shown.min(), *needed), max(shown.max(), *needed)
    if metric.is_share and 0 <= low <= high <= 1:
        if low == high:  # The usual margin around a single value could pass 100%.
            low, high = max(low - 0.01, 0), min(high + 0.01, 1)
        return Axis.covering(low, high, 9, label=lambda share: f"{as_number(100 * share)}%")
    return Axis.covering(low, high, 11 if log and high >= 3 * low else 9, log)


def _heights(
    settings: Sequence[Setting], axis: Axis, metric: Metric
) -> tuple[dict[Setting, float], list[tuple[float, str]]]:
    """Each setting's position from the top, and the labelled rows beyond the axis's worse end.

    The first row is for means that are off the scale, and the next for peaks at which a seed diverged.
    """
    heights = {each: float(axis.y(each.mean)[0]) for each in settings if each.mean is not None}
    beyond = f"< {axis.label(axis.ticks[0])}" if metric.maximise else f"> {axis.label(axis.ticks[-1])}"
    outside = {
        beyond: [each for each, y in heights.items() if abs(y - 50) > 50 - PADDING + 1e-6],
        "diverged": [each for each in settings if each.mean is None],
    }
    rows: list[tuple[float, str]] = []
    for label, members in outside.items():
        if members:
            distance = ROW * (len(rows) + 1) - PADDING
            rows.append((100 + distance if metric.maximise else -distance, label))
            heights |= dict.fromkeys(members, rows[-1][0])
    return heights, rows
