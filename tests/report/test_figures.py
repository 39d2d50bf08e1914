"""`lrexp.plot`."""

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

import lrexp
from lrexp.errors import InputError
from lrexp.report.figures import plot


def optimizer(*peaks):
    return torch.optim.SGD([{"params": [torch.zeros(1)], "lr": peak} for peak in peaks])


def drawn(figure):
    return {line.get_label(): line.get_xydata().T.tolist() for line in figure.axes[0].lines}


def test_it_draws_paths_traces_and_schedulers_and_leaves_them_as_they_are(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "_$log$.csv").write_text("step,lr,lr_1\n0,0.05,0.5\n2,0.025,0.25\n")
    ours = lrexp.Linear(optimizer(0.25, 1.0), total_steps=4, warmup=0, min_lr_ratio=0)
    theirs = torch.optim.lr_scheduler.ExponentialLR(optimizer(1.0), 0.5)
    for scheduler in (ours, theirs):
        scheduler.optimizer.step()
        scheduler.step()
    figure = plot("_$log$.csv", lrexp.Trace(np.array([3]), np.array([[0.125]])), ours, theirs, steps=4)
    assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
    assert drawn(figure) == {
        "_$log$.csv": [[0, 2], [0.5, 0.25]],
        "trace 2": [[3], [0.125]],
        "Linear": [[0, 1, 2, 3], [1, 0.75, 0.5, 0.25]],
        "ExponentialLR": [[1, 2, 3], [0.5, 0.25, 0.125]],
    }
    assert (ours.get_last_lr(), theirs.get_last_lr()) == ([0.1875, 0.75], [0.5])


def test_one_source_shows_each_distinct_group():
    figure = plot(lrexp.Constant(optimizer(0.1, 1.0, 0.1), total_steps=2, warmup=0))
    assert drawn(figure) == {"Constant: lr_1": [[0, 1], [1, 1]], "Constant: lr": [[0, 1], [0.1, 0.1]]}


@pytest.mark.parametrize(
    ("sources", "message"),
    [((), "at least one"), ((3,), "but got int"), ((lambda step: 1,), "steps=N"), (("nowhere",), "nowhere")],
)
def test_what_it_cannot_draw_says_why(sources, message):
    with pytest.raises(InputError, match=message):
        plot(*sources)
