"""Notebooks, long tables, and files that several runs wrote to."""

import json
import random

import pytest

from lrexp.errors import InputError
from lrexp.readers.sources import find_logs, load, load_metrics, read

RATES = [0.5, 0.4, 0.3, 0.2, 0.1, 0.05]
LINES = [f"step {step} loss {9 - step} lr {rate}\n" for step, rate in enumerate(RATES)]


def notebook(*cells):
    code = [{"cell_type": "code", "outputs": outputs, "source": ["lr = 7 # step 1"]} for outputs in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": LINES}, *code], "nbformat": 4}, indent=1)


def stream(text, name="stdout"):
    return {"name": name, "output_type": "stream", "text": text}


def shown(table):
    return {"data": {"text/html": table, "text/plain": ["<HTML object>"]}, "output_type": "display_data"}


class TestNotebooks:
    @pytest.mark.parametrize(
        "cells",
        [
            [[stream(LINES)]],
            [[stream("".join(LINES).replace("\n", "\x1b[0m\r"))]],
            [[stream(LINES[0][:-3]), stream(LINES[0][-3:]), stream("100%", "stderr"), stream(LINES[1:])]],
            [[stream("learning_rate: 0.5\nmax_steps: 9")], [stream(LINES[:3])], [], [stream(LINES[3:])]],
        ],
        ids=["lines", "one string", "pieces", "cells"],
    )
    def test_the_outputs_are_read_and_not_the_code(self, cells, saved):
        assert read(saved(notebook(*cells))).rates.tolist() == [RATES]

    def test_a_data_frame_is_read(self, saved):
        frame = pytest.importorskip("pandas").DataFrame({"epoch": range(6), "lr": RATES})
        for table in (frame, frame.set_index("epoch")):
            log = load(saved(notebook([shown(table.to_html())])))
            assert (log.unit, log.trace.rates.tolist()) == ("epoch", [RATES])

    def test_the_trainers_table_has_metrics(self, saved):
        table = (
            "<div><progress value='10' max='10'></progress>[10/10 00:01]</div><table><thead><tr><th>Step</th>"
            "<th>Training Loss</th><th>Validation Loss</th></tr></thead><tbody><tr><td>5</td><td>No log</td>"
            "<td>0.5</td></tr>\n<tr><td>10</td><td>0.75</td><td>0.25</td></tr></tbody></table><p>"
        )
        metrics = load_metrics(saved(notebook([shown(table)]))).metrics
        assert {name: x.values.tolist() for name, x in metrics.items()} == {
            "validation loss": [0.5, 0.25],
            "training loss": [0.75],
        }

    def test_one_that_is_cut_off_has_the_rows_before_the_cut(self, saved):
        text = notebook([stream(LINES)])
        for cut in range(len(LINES[-1])):
            log = load(saved(text[: text.rindex("step 5") + cut]))
            assert (log.trace.rates.tolist(), "cut off" in log.notes[-1]) == ([RATES[:-1]], True)

    @pytest.mark.parametrize(
        ("text", "cause"),
        [
            (notebook([stream(LINES)]).replace('"name":', "<<<<<<< HEAD"), "damaged notebook: .* line 18"),
            (notebook([stream([None])]), "damaged notebook"),
            ("<html>", "damaged notebook: it is not JSON"),
            (notebook([]), "without any output"),
        ],
        ids=["a merge conflict", "no text", "a web page", "never run"],
    )
    def test_a_damaged_one_is_refused(self, text, cause, saved):
        with pytest.raises(InputError, match=cause):
            load(saved(text, "train.ipynb"))

    def test_a_folder_stands_for_its_notebook_only_without_another_log(self, saved, tmp_path):
        path = saved(notebook([stream(LINES)]), "train.ipynb")
        assert find_logs(tmp_path) == [path]
        assert [saved("".join(LINES), "train.log")] == find_logs(tmp_path)


class TestLongTables:
    ROWS = tuple(
        row for s, lr in enumerate(RATES) for row in (("lr", lr, 10 * s), ("val_loss", 9 - s, 10 * s))
    )

    @pytest.mark.parametrize(
        "order", [list, sorted, reversed], ids=["as logged", "by key and value", "newest first"]
    )
    @pytest.mark.parametrize(
        ("header", "form"),
        [
            ("key,value,step\n", "{0},{1},{2}\n"),
            ("Step\tTag\tValue\tWall time\n", "{2}\t{0}\t{1}\t1.7e9\n"),
            ("run_id,metric,step,timestamp,value\n", "a,{0},{2},17,{1}\n"),
            ("", '{{"name": "{0}", "value": {1}, "step": {2}}}\n'),
        ],
    )
    def test_each_key_is_a_column(self, header, form, order, saved):
        path = saved(header + "".join(form.format(*row) for row in order(self.ROWS)))
        log = load(path, with_metrics=True)
        assert (log.trace.steps.tolist(), log.trace.rates.tolist()) == (list(range(0, 60, 10)), [RATES])
        for loss in (log.metrics["val_loss"], load_metrics(path).metrics["val_loss"]):
            assert (loss.steps.tolist(), loss.values.tolist()) == (list(range(0, 60, 10)), [9, 8, 7, 6, 5, 4])

    def test_it_may_count_in_epochs_and_name_its_splits(self, saved):
        rows = (f"{e},train,lr,{lr}\n{e},train,loss,2\n{e},val,loss,3\n" for e, lr in enumerate(RATES))
        log = load(saved("epoch,split,metric,value\n" + "".join(rows)), with_metrics=True)
        assert (log.unit, log.trace.rates.tolist(), log.metrics["val/loss"].values[-1]) == (
            "epoch",
            [RATES],
            3,
        )

    def test_each_of_several_runs_has_a_path(self, saved, tmp_path):
        rows = (
            f"{run},{key},{size * value},{step}\n"
            for key, value, step in self.ROWS
            for run, size in (("a", 1), ("b/2", 2))
        )
        path = saved("run,key,value,step\n" + "".join(rows), "all.csv")
        assert find_logs(path) == find_logs(tmp_path) == [path / "a", path / "b/2"]
        assert read(path / "b/2").rates.tolist() == [[2 * rate for rate in RATES]]
        for name in (path, path / "c"):
            with pytest.raises(InputError, match=r"'all\.csv/a', 'all\.csv/b/2'"):
                read(name)

    def test_a_table_with_a_column_of_rates_is_not_long(self, saved):
        assert read(saved("step,name,value,lr\n0,a,7,0.5\n1,a,7,0.4\n")).rates.tolist() == [RATES[:2]]


class TestOneFile:
    """As where several jobs run under nohup in one folder."""

    @pytest.fixture
    def lines(self, cosine):
        return lambda counter, peak: [f"{counter} {n} lr {cosine(n, peak):.6e}\n" for n in range(60)]

    @pytest.mark.parametrize("counter", ["step", "epoch"])
    @pytest.mark.parametrize(("lead", "block"), [(0, 1), (0, 8), (20, 1), (20, 4)])
    def test_runs_that_wrote_at_the_same_time_are_refused(self, counter, lead, block, lines, saved):
        first, second = lines(counter, 3e-4), lines(counter, 1e-3)
        text, first = first[:lead], first[lead:]
        for row in range(0, 60, block):
            text += [
                x for run in random.Random(row).sample([first, second], 2) for x in run[row : row + block]
            ]
        with pytest.raises(
            InputError,
            match=f"several runs wrote to it at the same time: {counter} 1 has the rates 3e-05 and 0.0001",
        ):
            read(saved("".join(text)))

    @pytest.mark.parametrize("counter", ["step", "epoch"])
    def test_of_curves_that_keep_their_order_the_last_is_read(self, counter, lines, saved, cosine):
        log = load(saved("".join(map("".join, zip(lines(counter, 3e-4), lines(counter, 1e-3), strict=True)))))
        assert log.trace.rates[0] == pytest.approx([cosine(n, 1e-3) for n in range(60)])
        assert log.notes[0].startswith(f"Each {counter} has 2 rates")

    def test_a_run_that_was_resumed_many_times_is_one_run(self, saved):
        rows = (
            f"{step},{launch + 1}\n" * 2
            for launch in range(9)
            for step in range(10 * launch, 10 * launch + 15)
        )
        assert read(saved("step,lr\n" + "".join(rows))).rates[0, :90:10].tolist() == list(range(1, 10))

    def test_a_message_with_the_next_rate_in_fewer_digits_is_of_the_same_run(self, saved):
        rates = [0.9**epoch / 7 for epoch in range(31)]
        lines = (f"epoch {e} lr {rates[e]}\nepoch {e}: lr reduced to {rates[e + 1]:.2e}\n" for e in range(30))
        assert read(saved("".join(lines))).rates[0].min() == pytest.approx(rates[-1], rel=0.01)

    def test_a_bar_that_shows_the_rate_before_too_is_one_run(self, saved):
        rates = [1 + abs(step % 10 - 5) for step in range(61)]
        bars = (f"{n}/60 [lr={rates[n - 1]}]\n{n}/60 [lr={rates[n]}]\n" for n in range(1, 61))
        assert read(saved("".join(bars))).rates.tolist() == [rates[1:]]


def test_any_json_log_that_is_cut_off_has_the_rows_before_the_cut(saved):
    text = json.dumps({"history": [{"loss": 1, "step": s, "lr": rate} for s, rate in enumerate(RATES)]})
    assert read(saved(text[: text.rindex("5")])).rates.tolist() == [RATES[:-1]]
