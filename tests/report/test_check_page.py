import re
from pathlib import Path

import pytest

from lrexp.analysis.check import check
from lrexp.readers.sources import load
from lrexp.report.check_page import write_check_page

RECORDED = Path(__file__).parents[1] / "recorded"


@pytest.fixture
def page(tmp_path):
    def write(log, name="log"):
        return write_check_page(tmp_path / "page.html", name, check(load(log))).read_text(encoding="utf-8")

    return write


def test_the_page_stands_alone_and_shows_each_fault_close_up(page):
    html = page(RECORDED / "hf_resume_larger_max_steps.json")
    assert "warning: jump at step 81" in html and "schedule=cosine lr=0.0002" in html
    assert re.findall(r'(?:src|href)="([^#][^:"]*)', html) == ["data"]  # the icon
    assert "Close-up of step 81" in html


def test_a_users_text_stays_text(page, tmp_path):
    (tmp_path / "log").write_text("step,lr-<b>$x^/a,lr-<b>$x^/b\n0,-1,1\n")
    html = page(tmp_path / "log", name="<script>")
    assert "<script>" not in html and "<b>" not in html
    assert "&lt;script&gt;" in html and "lr-&lt;b&gt;$x^/a is -1" in html


@pytest.mark.parametrize("rates", [["0"], ["nan", "inf"], ["1e308", "-1e308", "1"]])
def test_rates_that_no_axis_can_show(rates, page, tmp_path):
    (tmp_path / "log").write_text("step,lr\n" + "".join(f"{s},{rate}\n" for s, rate in enumerate(rates)))
    assert "Schedule: unknown" in page(tmp_path / "log")
