import os
import shutil
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest

from lrexp.__main__ import main
from lrexp.report.charts import Axis, Line, Style
from lrexp.store.run_folder import RunFolder

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
LABELS_THAT_COLLIDE = """[...document.querySelectorAll(".chart")].flatMap(chart => {
    const boxes = [...chart.querySelectorAll("text")].map(text => [text, text.getBoundingClientRect()]);
    const meet = (a, b) =>
        a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
    const collides = a => a.width && (a.left < 0 || boxes.some(([, b]) => a != b && meet(a, b)));
    return boxes.filter(([, box]) => collides(box)).map(([text]) => text.textContent);
})"""


@pytest.mark.parametrize(("low", "high"), [(0.08, 0.19), (1.81, 1.95), (0.03, 2.3), (1e-9, 1e20)])
def test_a_logarithmic_axis_has_labels_in_each_third(low, high):
    places = [at for at, _ in Axis.around([np.array([low, high])], 8, log=True).x_labels()]
    assert np.histogram(places, 3, (0, 100))[0].all()


def test_thinning_keeps_a_spike_of_one_step():
    rates = np.ones(1_000_000)
    rates[123_457] = 2
    points = np.array(Line.through(np.arange(len(rates)) / 10, rates, Style("red")).path[1:].split(), int)
    steps, drawn = points.reshape(-1, 2).T
    assert len(steps) < 5000
    assert steps[drawn == 20].tolist() == [123_457]


def test_curves_differ_in_more_than_colour():
    styles = [Style.numbered(index, dashed=True) for index in range(12)]
    assert len({(style.dashes, style.marker) for style in styles}) == 12


def test_a_run_of_ones_own_task_folds_away_the_baselines_that_nobody_asked_for(run, mine):
    words = [word for word in mine() if word != "baselines=[]"]
    own, asked, built_in = run(*words, "steps=4"), run(*words, "steps=4", "baselines=auto"), run("steps=4")
    front = own.page.partition("<details>")[0]
    assert "maxtext" not in own.out + front and "maxtext" in own.page
    assert "task=mine (mine.build)" in front and front.index(">Loss<") < front.index(">Learning rate<")
    for other in (asked, built_in):
        assert "maxtext" in other.out and "<details>" not in other.page


def test_a_sweeps_page_names_its_task_its_date_and_what_was_replaced(run):
    before = f"{datetime.now():%Y-%m-%d}"
    sweep = run("-m", "steps=2", "seed=0,1", "baselines=[]")
    assert any(f"task=digits, started {day}" in sweep.page for day in (before, f"{datetime.now():%Y-%m-%d}"))
    folder = RunFolder(sweep.path / "1")
    folder.write_spec(replace(folder.spec(), replaced=["lr replaces the Trainer's 2e-05."]))
    assert main(["report", str(sweep.path)]) == 0
    assert "Replaced in your set-up: lr replaces the Trainer&#39;s 2e-05." in sweep.page


def test_the_report_marks_where_a_run_was_resumed(run):
    stopped = run("steps=20", "stop_after=7", "baselines=[]")
    assert "Resumed at step 7." in run(f"resume={stopped.path}").page


def test_a_users_text_stays_text_in_a_runs_page(run, tmp_path):
    (tmp_path / "<img src=x>$_$.csv").write_text("step,lr\n0,0.5\n1,0.25\n")
    page = run("dry_run=true", "baselines=['<img src=x>$_$.csv']").page
    assert "&lt;img src=x&gt;$_$.csv" in page
    assert "<img src=x>" not in page


@pytest.fixture
def hostile_sweep(run, mine, tmp_path):
    words = mine()
    for name in ("<script>", "=1+1"):
        shutil.copy(tmp_path / "my_conf/task/mine.yaml", tmp_path / f"my_conf/task/{name}.yaml")
    return lambda *more: run("-m", *words, "task='<script>','=1+1'", "steps=6", *more)


def test_a_users_text_stays_text_in_a_summary(hostile_sweep):
    sweep = hostile_sweep()
    assert [row["task"] for row in sweep.rows("summary.csv")] == ["<script>", "'=1+1"]
    assert "&lt;script&gt;" in sweep.page
    assert "<script>" not in sweep.page


@pytest.mark.slow
@pytest.mark.skipif(BROWSER is None and not os.environ.get("LREXP_NEEDS_BROWSER"), reason="needs Chromium")
def test_a_page_of_64_jobs_opens_in_a_browser_and_requests_nothing(hostile_sweep):
    from playwright.sync_api import sync_playwright

    sweep = hostile_sweep("schedule=cosine,wsd", "lr=1e-3,1e-2,0.1,1e38", "seed=range(4)", "eval_every=2")
    address, requests = (sweep.path / "report.html").as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER, args=QUIET).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address, wait_until="load")
        page.wait_for_load_state("networkidle")
        assert page.locator("p").first.inner_text() == sweep.out.splitlines()[0]
        assert page.locator("details details").count() == 64
        assert page.locator("script").count() == 0
        page.get_by_text("Each job's result").click()
        assert page.get_by_role("cell", name="<script>").count() > 32
        assert page.locator(".card:visible").count() == 0
        page.locator("summary", has_text="Every peak of").first.click()
        assert page.locator(".card:visible").count() == 4
        for width in (1000, 340):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width
            assert page.evaluate(LABELS_THAT_COLLIDE) == []
    assert [url for url in requests if not url.startswith("data:")] == [address]
