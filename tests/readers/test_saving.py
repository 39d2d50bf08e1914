"""Files as people save them give the result of the clean file."""

import os
import re
import sys
from pathlib import Path

import pytest

from lrexp.__main__ import main
from lrexp.analysis.check import check
from lrexp.readers.sources import load, read

RECORDED = Path(__file__).parents[1] / "recorded"
ANY_TEXT = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "Windows": lambda text: text.replace("loss", "Größe").replace("\n", "\r\n").encode("cp1252"),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "padding": lambda text: (
        text.replace(",", " ,  ").replace(" ,   skipped", ", skipped").replace(" ,   lr=", ", lr=")
    ),
    "colour codes": lambda text: re.sub(r"(?m)^(.+)$", "\x1b[1;32m\\1\x1b[0m", text),
    "no last line end": lambda text: text.rstrip(),
    "zeros after a crash": lambda text: text + "\0" * 512,
    "a fence": lambda text: f"```\n{text}\n```\n",
}
TABLES = {
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: re.sub(r"[^,\n]+", lambda m: f'"{m[0].replace(".", ",")}"', text),
    "capitals": str.upper,
    "a title": lambda text: f"Learning rate, by step\nexported,2025\n\n{text}",
    "a comment": lambda text: f"# lr, step\n{text}# the end\n",
    "an empty column on some rows": lambda text: re.sub(r"(?m)(?<=[27]),*$", r"\g<0>,", text),
    "newest first": lambda text: "".join([text.splitlines(True)[0], *text.splitlines(True)[:0:-1]]),
}


def answer(path):
    found = check(load(path))
    return found.log.trace.steps.tolist(), found.log.trace.rates.tolist(), found.to_json()["fit"], found.clean


@pytest.mark.parametrize(
    ("name", "way"),
    [
        *(("hf_warmup_stable_decay.json", way) for way in ANY_TEXT),
        *(("deepspeed_onecycle.log", way) for way in ANY_TEXT),
        *(("lightning_two_groups.csv", way) for way in {**ANY_TEXT, **TABLES}),
        *(("plain_accumulation_ends_early.csv", way) for way in {**ANY_TEXT, **TABLES}),
    ],
)
def test_a_way_of_saving_changes_nothing(name, way, saved):
    changed = {**ANY_TEXT, **TABLES}[way]((RECORDED / name).read_text())
    assert answer(saved(changed)) == answer(RECORDED / name)


@pytest.mark.parametrize("spell", [repr, "{:.3e}".format, "{:.9f}".format])
@pytest.mark.parametrize("row", ["{step},{rate}", "{rate},{step}", '{{"step": {step}, "lr": {rate}}}'])
def test_a_last_line_that_is_cut_anywhere_gives_no_wrong_rate(row, spell, saved, cosine):
    header = "" if row.startswith("{{") else row.format(step="step", rate="lr") + "\n"
    *lines, last = (row.format(step=10 * step, rate=spell(cosine(step))) for step in range(50))
    whole = read(saved(header + "\n".join([*lines, last])))
    assert len(whole.steps) == 50
    for cut in range(1, len(last)):
        trace = read(saved(header + "\n".join([*lines, last[:cut]])))
        assert trace.steps.tolist() in (whole.steps.tolist(), whole.steps[:-1].tolist()), last[:cut]
        assert trace.rates[0] == pytest.approx(whole.rates[0, : len(trace.steps)], rel=1e-13), last[:cut]


@pytest.mark.parametrize("name", ["hf_warmup_cosine.json", "deepspeed_warmup_cosine.log"])
@pytest.mark.parametrize("kept", range(15_000, 15_300, 43))
def test_a_log_that_is_cut_off_keeps_its_whole_rows(name, kept, saved):
    whole, cut = read(RECORDED / name), read(saved((RECORDED / name).read_bytes()[:kept]))
    assert len(cut.steps) > 70
    assert cut.rates.tolist() == whole.rates[:, : len(cut.steps)].tolist()


def test_a_broken_json_line_is_left_out_with_a_note(saved):
    log = load(saved('{"step": 0, "lr": 1}\n{"step": 1, "l\n{"step": 2, "lr": 0.5,}\n'))
    assert (log.trace.steps.tolist(), log.notes) == (
        [0, 2],
        ("Lines that are not whole JSON are left out: 1.",),
    )


@pytest.mark.parametrize(
    ("name", "status"), [("lightning_warmup_cosine.csv", 0), ("lightning_cosine_rebound.csv", 1)]
)
def test_a_closed_pipe_does_not_change_the_exit_status(name, status, monkeypatch):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end, "w", buffering=1) as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main(["check", str(RECORDED / name)]) == status
