"""What `check --report` and `diff --report` draw."""

import json
from pathlib import Path

import numpy as np
import pytest

from lrexp.__main__ import main
from lrexp.analysis.check import check
from lrexp.readers.sources import load
from lrexp.report.charts import Plot
from lrexp.report.check_page import write_check_page
from lrexp.trace import Trace


@pytest.fixture
def plots(tmp_path, monkeypatch):
    """The plots that pages draw, in their order."""
    monkeypatch.chdir(tmp_path)
    drawn, chart = [], Plot.chart
    monkeypatch.setattr(Plot, "chart", lambda plot: drawn.append(plot) or chart(plot))
    return drawn


def points(line):
    return np.column_stack([line.x, line.y]).tolist()


def test_the_loss_is_drawn_under_the_rate_on_the_same_steps(plots):
    rows = [{"step": n, "learning_rate": 0.1, "loss": 9 - n} for n in range(1, 9)]
    rows += [{"step": 8, "eval_loss": 1.5}, {"step": 8, "train_loss": 4.5}]
    Path("state.json").write_text(json.dumps({"log_history": rows}))
    main(["check", "state.json", "--report", "page.html"])
    rates, losses = plots
    assert points(rates.lines[0]) == [[step, 0.1] for step in range(8)]
    assert points(losses.lines[0]) == [[step, 8 - step] for step in range(8)]
    assert points(losses.lines[2]) == [[7, 1.5]]
    assert rates.x_axis == losses.x_axis


@pytest.mark.parametrize(("losses", "step"), [(("2", "1", "nan"), 2), (("inf", "nan", "nan"), 0)])
def test_the_step_at_which_the_loss_is_lost_is_marked(losses, step, plots):
    Path("log.csv").write_text("step,lr,loss\n" + "".join(f"{n},0.1,{x}\n" for n, x in enumerate(losses)))
    main(["check", "log.csv", "--report", "page.html"])
    assert [(mark.label, mark.x) for mark in plots[1].marks] == [("not finite", step)]


def test_a_log_without_a_loss_has_one_panel(plots):
    Path("log.csv").write_text("step,lr\n0,0.1\n1,0.1\n")
    main(["check", "log.csv", "--report", "page.html"])
    assert len(plots) == 1


def test_diff_draws_both_traces_and_the_groups_that_differ(plots, capsys):
    Path("a.csv").write_text("step,lr,lr_1,lr_2\n0,0.125,0.25,0.375\n1,0.125,0.25,0.375\n")
    Path("<b>.csv").write_text("step,lr,lr_1,lr_2\n0,0.125,0.25,0.375\n1,0.25,0.25,0.875\n")
    assert main(["diff", "a.csv", "<b>.csv", "--report", "pages/diff.html", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["first_difference"] == 1
    assert [[points(line)[1][1] for line in plot.lines] for plot in plots[::3]] == [
        [0.375, 0.875], [0.125, 0.25],
    ]  # fmt: skip
    page = Path("pages/diff.html").read_text(encoding="utf-8")
    assert "B differs from A" in page and "<h2>lr_2</h2>" in page and "<b>" not in page


def test_diff_does_not_write_over_a_log(plots):
    Path("a.csv").write_text("step,lr\n0,0.1\n")
    assert main(["diff", "a.csv", "a.csv", "--report", "a.csv"]) == 2
    assert Path("a.csv").read_text() == "step,lr\n0,0.1\n"


def test_a_look_ahead_is_drawn_beside_the_used_rates(plots):
    Path("log.csv").write_text("step,lr\n0,0.1\n1,0.1\n")
    preview = Trace.from_start(np.array([[0.01] * 50, [0.1] * 50]), 50)
    write_check_page(Path("page.html"), "log", check(load("log.csv")), preview, ["<done>"])
    (ahead,) = (line for line in plots[0].lines if line.label == "look ahead")
    assert points(ahead) == [[step, 0.1] for step in range(50)] and plots[0].x_axis.ticks[-1] == 50
    assert "&lt;done&gt;" in Path("page.html").read_text(encoding="utf-8")


def test_the_highest_group_is_the_peak_in_every_plot_and_in_a_ranking(plots):
    rows = "".join(f"{n},0.001,0.01,{9 - n}\n" for n in range(8))
    Path("log.csv").write_text(f"step,lr,lr_1,val_loss\n{rows}")
    main(["check", "log.csv", "--report", "page.html"])
    main(["report", "log.csv", "--out", "out"])
    assert [plot.lines[0].y.max() for plot in plots if plot.title == "Learning rate"] == [0.01, 0.01]
    assert json.loads(Path("out/verdict.json").read_text())["best"]["lr"] == 0.01
