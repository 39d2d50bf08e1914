"""Follows the tutorial in docs/huggingface.md, with a tiny model in place of the one that it downloads."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from benchmarks.questions import MODEL, write_questions
from lrexp.__main__ import main

TUTORIAL = Path(__file__).parents[2] / "docs/huggingface.md"


@pytest.mark.slow
def test_the_trainer_ends_with_the_rates_of_the_sweep(run, tiny, tmp_path, monkeypatch, capfd, offline):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    page = (
        TUTORIAL.read_text().split("\n## Tutorial")[1].replace(MODEL, str(tiny["bert"])).replace("\\\n", "")
    )
    for language, block in re.findall(r"```(\w*)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
        for _, *words in map(shlex.split, block.splitlines() if language == "bash" else []):
            if words[:2] == ["-m", "lrexp.run"]:
                run(*words[2:], as_typed=True)
            elif words[:2] == ["-m", "lrexp"]:
                monkeypatch.setattr(sys, "argv", words[1:])
                assert main() == 0
            else:
                runpy.run_path(words[0])
    assert "match" in capfd.readouterr().out
    assert Path("questions.csv").read_text() == write_questions(tmp_path / "benchmark.csv").read_text()
