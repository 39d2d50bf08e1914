"""`lrexp.check`, and how it, a trace and a comparison show themselves."""

from pathlib import Path

import numpy as np
import pytest

import lrexp
from lrexp.errors import InputError

REBOUND = Path(__file__).parents[1] / "recorded" / "lightning_cosine_rebound.csv"
TRACE = lrexp.Trace.from_start(np.array([[0.1 * (1 - step / 50) for step in range(50)]]), 50)


def test_check_takes_a_trace():
    result = lrexp.check(TRACE, "linear,peak=0.1")
    assert result and not result.findings
    assert repr(result.fit) == "Fit(shape='linear', peak=0.1, warmup=0, total=50, floor=0.0)"
    assert [each.rule for each in lrexp.check(TRACE, "cosine").findings] == ["wrong-shape"]


def test_check_takes_a_path_and_is_false_for_a_fault():
    result = lrexp.check(REBOUND)
    assert not result and repr(result).endswith("warning: rebound at step 121>")
    assert lrexp.check(str(REBOUND), ignore=["rebound"])


@pytest.mark.parametrize(
    ("source", "keywords", "cause"),
    [([0.1], {}, "got a list"), (TRACE, {"expect": "cosin"}, "cosin"), (TRACE, {"ignore": ["jmp"]}, "jump")],
)
def test_bad_input(source, keywords, cause):
    with pytest.raises(InputError, match=cause):
        lrexp.check(source, **keywords)


def test_short_reprs():
    assert repr(TRACE) == "<Trace of 50 rates from step 0 to 49, peak 0.1, length 50>"
    assert repr(lrexp.compare(TRACE, TRACE)) == "<Comparison: matches>"


def test_a_notebook_gets_a_plot_and_the_logs_text_as_text(saved):
    rows = "".join(f"epoch {epoch} loss 1.234 lr 1.000e-03\n" for epoch in range(20))
    result = lrexp.check(saved(f"Namespace(sched='<img src=cos>', epochs=20)\n{rows}"))
    assert "sched=&lt;img src=cos&gt;" in result._repr_html_()
    doubled = lrexp.Trace.from_start(2 * TRACE.rates, 50)
    for each in (result, TRACE, lrexp.compare(TRACE, doubled)):
        assert "<svg" in each._repr_html_() and "<img" not in each._repr_html_()
