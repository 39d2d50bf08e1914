"""Writes the tutorial's files, and runs its commands and the README's first sweep."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

README = Path(__file__).parents[1] / "README.md"
TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_readmes_sweep_parts_a_constant_rate_from_a_decay(python):
    command = re.search(r"## A first sweep\s+```bash\npython (.*)", README.read_text())[1]
    printed = "".join(python(*shlex.split(command)).communicate())
    assert "Best: schedule=cosine" in printed
    assert "Behind by more than the noise: schedule=constant." in printed


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_tutorial_leads_from_a_program_to_a_better_schedule(python, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copy(README.parent / "examples/plain_program/train.py", tmp_path)
    printed = []
    for language, block in re.findall(r"```(\w*)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        if language == "bash":
            process = python("-m", *shlex.split(block.replace("\\\n", "")))
            printed.append("".join(process.communicate()))
            assert process.returncode == 0, printed[-1]
        elif language:
            path = tmp_path / block.splitlines()[0].removeprefix("# ")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block)

    watched, swept, winner, task = printed
    assert "step" in watched and "warning" not in watched
    verdict = json.loads((tmp_path / "outputs/sweep/verdict.json").read_text())
    assert verdict["current"] == {"schedule": "own", "lr": 0.003} and verdict["beats_current"]
    assert "What to change" in swept
    as_it_is = json.loads((tmp_path / "outputs/sweep/0/result.json").read_text())["val_loss"]
    assert float(re.findall(r"cosine: val_loss ([\d.]+)", winner)[-1]) < as_it_is / 2

    assert "Round 1: jobs 0-8" in task and "Stacked: jobs 0-8" in task
    verdict = json.loads((tmp_path / "outputs/task/verdict.json").read_text())
    assert verdict["best"]["schedule"] != "constant" and 0.01 <= verdict["best"]["lr"] <= 0.07
    assert verdict["warnings"] == []
