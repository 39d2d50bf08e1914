"""What the verdict of a program's sweep says to change."""

import json
import shlex

import pytest

from lrexp.__main__ import main
from lrexp.store.records import JobSpec, Notes, Result
from lrexp.store.run_folder import RunFolder
from lrexp.store.sweep_folder import LaunchSpec

PROGRAM = ["python", "my train.py", "{seed}"]
AS_IT_IS = {"schedule": "own", "lr": 0.001}


@pytest.fixture
def report(tmp_path, capsys):
    def write(schedule, lr, scores, current=(2.0, 2.02, 1.98), first=9.0):
        LaunchSpec("id", [], [], ["schedule", "lr", "seed"], program=PROGRAM).write(tmp_path)
        settings = (("own", 0.001, current), (schedule, lr, scores))
        jobs = [(name, peak, seed, x) for name, peak, each in settings for seed, x in enumerate(each)]
        for number, (name, peak, seed, score) in enumerate(jobs):
            folder, typed = (
                RunFolder(tmp_path / str(number)),
                [f"schedule={name}", f"lr={peak}", f"seed={seed}"],
            )
            folder.path.mkdir()
            config, flags = {"lr": peak, "seed": seed}, {"program": PROGRAM, "current": peak == 0.001}
            folder.write_spec(JobSpec([], typed, {"schedule": name}, config, "id", number, **flags))
            folder.write_result(Result("done", 9, {"val_loss": score, "train_loss": score}))
            lines = (
                f"epoch {n} loss {x:.4f} val_loss {x:.4f}\n" for n, x in enumerate((first, score, score))
            )
            (folder.path / "output.log").write_text("".join(lines))
            folder.write_notes(Notes(constructor="lrexp.WSD(optimizer, total_steps=9)"))
        assert main(["report", str(tmp_path)]) == 0
        verdict = json.loads((tmp_path / "verdict.json").read_text())
        assert verdict["current"] == AS_IT_IS
        return verdict["beats_current"], capsys.readouterr().out

    return write


def test_a_schedule_that_wins_gets_its_gain_its_line_and_its_command(report):
    beats, out = report("wsd", 0.01, (1.5, 1.51, 1.49))
    assert beats is True and "It beats the program as it is by more than the noise." in out
    assert "a gain of 25.0%" in out and "scheduler = lrexp.WSD(optimizer, total_steps=9)" in out
    (command,) = (line for line in out.splitlines() if "lrexp run" in line)
    assert shlex.split(command)[3:] == ["run", "schedule=wsd", "lr=0.01", "--", *PROGRAM]


def test_another_peak_of_its_own_schedule_is_one_number_to_change(report):
    assert "peak learning rate to 0.01, from 0.001" in report("own", 0.01, (1.5, 1.51, 1.49))[1]


@pytest.mark.parametrize(
    ("scores", "advice"),
    [((1.9, 2.1, 1.97), "No change is needed"), ((3, 3.1, 3.2), "keep the program as it is")],
)
def test_a_program_that_is_not_beaten_needs_no_change(scores, advice, report):
    beats, out = report("wsd", 0.01, scores)
    assert beats is False and advice in out


def test_equal_runs_leave_the_noise_unknown(report):
    beats, out = report("wsd", 0.01, (1.5, 1.5), current=(2.0, 2.0))
    assert beats is None and "the noise between runs is unknown" in out and "2 seeds" not in out


def test_a_program_that_learns_nothing_has_no_winner(report):
    beats, out = report("wsd", 0.01, (2.3, 2.301), current=(2.302, 2.304), first=2.303)
    assert beats is None and out.startswith("No winner: nothing was learnt.") and "What to change" not in out
