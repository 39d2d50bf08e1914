"""What a sweep's page draws. Values are read back from the SVG by its own tick labels, as a reader would."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lrexp.__main__ import main
from lrexp.report.charts import Line, Style
from lrexp.report.ticks import linear_ticks, log_ticks


@pytest.fixture
def report(tmp_path, monkeypatch):
    """The page of a Hydra multirun's logs. A job is (model, lr, seed, score), and NaN makes it diverge."""
    monkeypatch.chdir(tmp_path)

    def write(jobs, metric="val_loss"):
        for number, (model, lr, seed, score) in enumerate(jobs):
            Path(f"runs/{number}/.hydra").mkdir(parents=True)
            overrides = [f"model={model}", f"lr={lr}", f"seed={seed}"]
            Path(f"runs/{number}/.hydra/overrides.yaml").write_text(json.dumps(overrides))
            rows = [f"{step},{lr},{9 - step + number / 1000}," for step in range(7)]
            rows.append(f"7,{lr},{score},{score}")
            Path(f"runs/{number}/metrics.csv").write_text("\n".join([f"step,lr,loss,{metric}", *rows, ""]))
        assert main(["report", "runs", "--out", "out"]) == 0
        return Path("out/report.html").read_text(encoding="utf-8")

    return write


def charts(page):
    return [
        ElementTree.fromstring(each) for each in re.findall(r'<div class="chart">.*?</div></div>', page, re.S)
    ]


def labels(chart, axis):
    group = next(each for each in chart.iter("g") if each.get("class").startswith(axis))
    return {text.text: float(text.get(axis).rstrip("%")) for text in group.iter("text")}


def points(chart):
    return {use[0].text.partition(":")[0]: use for use in chart.iter("use") if len(use)}


def position(use, axis):
    return float(use.get(axis).rstrip("%"))


def value_at(chart, use, axis):
    ticks = sorted((at, float(text)) for text, at in labels(chart, axis).items() if text[0].isdigit())
    places, values = zip(*ticks, strict=True)
    assert places[0] - 1 <= position(use, axis) <= places[-1] + 1
    return np.exp(np.interp(position(use, axis), places, np.log(values)))


SEARCH = [
    *[("a", 0.001, 0, 0.19), ("a", 0.01, 0, 0.08), ("a", 0.01, 1, 0.1), ("a", 0.1, 0, 0.12)],
    *[("b", 0.002, 0, 0.15), ("b", 0.02, 0, 0.11), ("b", 0.2, 0, 900), ("b", 2.0, 0, "nan")],
]


def test_each_point_is_where_the_axes_say(report):
    chart = charts(report(SEARCH))[0]
    drawn = points(chart)
    for name, peak, mean in [("a", 0.001, 0.19), ("a", 0.01, 0.09), ("a", 0.1, 0.12), ("b", 0.02, 0.11)]:
        use = drawn[f"model={name}, lr={peak}"]
        assert [value_at(chart, use, axis) for axis in "xy"] == pytest.approx([peak, mean], rel=0.01)
    assert [name for name, use in drawn.items() if use.get("class") == "filled"] == ["model=a, lr=0.01"]
    rings = {position(use, "x") for use in chart.iter("use") if use.get("href") == "#ring"}
    assert rings == {position(drawn[name], "x") for name in ("model=a, lr=0.01", "model=b, lr=0.02")}


def test_a_very_bad_peak_and_one_that_diverged_have_rows_of_their_own(report):
    chart = charts(report([*SEARCH, ("a", 1e30, 0, "nan")]))[0]
    drawn, rows = points(chart), labels(chart, "y")
    assert position(drawn["model=b, lr=0.2"], "y") == rows["> 0.2"] < rows["0.2"]
    assert position(drawn["model=b, lr=2"], "y") == rows["diverged"] < rows["> 0.2"]
    assert position(drawn["model=a, lr=1e+30"], "x") == labels(chart, "x")["> 3"]


def test_an_accuracy_is_in_percent_with_the_bad_peaks_below(report):
    scores = {0.001: 0.9, 0.01: 0.97, 0.1: 0.93, 1.0: 0.1}
    chart = charts(report([("a", lr, 0, score) for lr, score in scores.items()], "val_accuracy"))[0]
    rows = labels(chart, "y")
    assert position(points(chart)["lr=0.01"], "y") == rows["97%"] < rows["90%"]
    assert position(points(chart)["lr=1"], "y") == rows["< 90%"] > rows["90%"]


def test_a_family_has_one_colour_and_only_its_best_peak_is_shown_at_first(report):
    page = report(SEARCH)
    by_peak, rates, losses = charts(page.partition("<details>")[0])
    colours = {name[6]: use.get("color") for name, use in points(by_peak).items()}
    assert {(name[6], use.get("color")) for name, use in points(by_peak).items()} == set(colours.items())
    assert colours["a"] != colours["b"]
    for chart in (rates, losses):
        assert [path.get("stroke") for path in chart.iter("path")] == [colours["b"], colours["a"]]
    heights = [int(path.get("d").split()[1]) / 10 for path in rates.iter("path")]
    assert heights == [labels(rates, "y")[peak] for peak in ("0.02", "0.01")]
    rows = re.findall(r'<tr><td><svg class="swatch" color="(#\w+)".*?<td>([ab])</td>', page)
    assert len(rows) == 2 + 7 + 8 and {(name, colour) for colour, name in rows} == set(colours.items())
    for name, opened in re.findall(r"Every peak of <strong>model=(.)(.*?)</details>", page, re.S):
        assert set(re.findall(r'stroke="(#\w+)"', opened)) == {colours.pop(name), "#b5b5b5"}
    assert not colours


def test_twenty_families_come_seven_at_a_time(report):
    page = report([(f"m{n}", lr, 0, 1 + n / 10 + lr) for n in range(20) for lr in (0.1, 0.2)])
    assert [len(points(chart)) for chart in charts(page)[:3]] == [14, 14, 12]
    assert len(charts(page.partition("<details>")[0])) == 1
    assert len({Style.numbered(index) for index in range(49)}) == 49


def test_a_sweep_in_which_all_diverged_shows_its_curves(report):
    page = report([("a", lr, 0, "nan") for lr in (1.0, 10.0)])
    assert [chart[0].text for chart in charts(page)[:2]] == ["Learning rate", "Training loss, moving average"]
    assert "(best)" not in page


@pytest.mark.parametrize("metric", ["val_loss", "val_accuracy"])
@pytest.mark.parametrize(
    "scores", [(1, 1), (0.99, 0.99), (0, 0), (0, 0.5), (-3, 2), (1e-30, 1e38), (0.5, "nan")]
)
def test_any_scores_get_an_axis(scores, metric, report):
    chart = charts(report([("a", 0.1, 0, scores[0]), ("a", 0.11, 0, scores[1])], metric))[0]
    assert [-10 < position(use, "y") < 110 for use in points(chart).values()] == [True, True]
    assert all(float(text[:-1]) <= 100 for text in labels(chart, "y") if text.endswith("%"))


def test_a_sweeps_page_needs_no_matplotlib(python):
    code = "import sys, lrexp.report.sweep_results; print('matplotlib' in sys.modules)"
    assert python("-c", code).communicate()[0] == "False\n"


def test_a_line_has_a_gap_where_a_value_is_missing():
    assert Line.through(range(5), [1, 2, np.nan, 4, 5], Style("red")).path == "M0 10 10 20M30 40 40 50"


def test_ticks_are_round_numbers():
    assert log_ticks(0.08, 0.19, 9) == [0.08, 0.1, 0.12, 0.14, 0.16, 0.18, 0.2]
    assert log_ticks(3e-4, 0.1, 7) == [3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1]
    assert linear_ticks(0, 660, 8) == [0, 100, 200, 300, 400, 500, 600, 700]
    assert linear_ticks(0, 2, 8, least_step=1) == [0, 1, 2]


@given(st.floats(1e-99, 1e99), st.floats(1e-99, 1e99), st.integers(3, 11))
def test_ticks_cover_any_range(a, b, most):
    low, high = sorted((a, b))
    for choose, start in ((log_ticks, low), (linear_ticks, low), (linear_ticks, -low)):
        ticks = choose(start, high, most)
        slack = 1e-8 * (ticks[1] - ticks[0])
        assert 2 <= len(ticks) <= most and ticks == sorted(set(ticks))
        assert ticks[0] - slack <= start and high * (1 - 1e-6) <= ticks[-1] + slack
