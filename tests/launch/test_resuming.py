import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest
import torch
from pytest import approx

pytestmark = pytest.mark.usefixtures("no_plots")

FIXTURE = Path(__file__).parents[1] / "fixtures/format-1/run"
CUSTOM = "schedule=custom +schedule.scheduler={_target_:torch.optim.lr_scheduler."
EIGHT = ("lr=1", "steps=8", "schedule.warmup=0", "optimizer=sgd")


def contents(folder):
    found = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert folder / "trace.csv" in found
    return found


def assert_same(resumed, unbroken):
    assert resumed.rows() == unbroken.rows()
    assert resumed.json() | {"seconds": 0} == unbroken.json() | {"seconds": 0}


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "words",
    [
        "schedule=cosine", "schedule=onecycle", "accumulate=2 clip_norm=0.1", "precision=fp16",
        CUSTOM + "CosineAnnealingLR,T_max:${steps}}",
        *(pytest.param(words, marks=pytest.mark.slow) for words in (
            "schedule=constant", "schedule=linear schedule.staircase=true", "schedule=wsd",
            "schedule=onecycle optimizer=sgd", "schedule=rangetest", "schedule=maxtext", "precision=bf16",
            CUSTOM + "OneCycleLR,max_lr:0.1,total_steps:${steps}}",
            CUSTOM + "MultiStepLR,milestones:[1,3]} schedule.step_every=epoch",
        )),
    ],
)  # fmt: skip
def test_a_resumed_run_equals_the_unbroken_one(words, run, mine):
    words = [*mine(layer="dropout", stream=True, noise=True), *words.split(), "steps=24"]
    stopped = run(*words, "stop_after=8", "eval_every=5")
    before = contents(stopped.path)
    assert (stopped.json()["status"], stopped.json()["steps"]) == ("stopped", 8)
    again = run(f"resume={stopped.path}", "stop_after=75%")
    assert_same(run(f"resume={again.path}"), run(*words))
    assert contents(stopped.path) == before


def test_a_new_peak_rescales_the_rest(run, mine):
    stopped = run(*mine(), *EIGHT, "stop_after=4")
    assert run(f"resume={stopped.path}", "lr=0.1").column("lr")[3:7] == approx(
        [0.691, 0.05, 0.031, 0.015], abs=5e-4
    )


def test_a_new_length_follows_on_resize(run, mine):
    stopped = run(*mine(), *EIGHT, "stop_after=4")
    smooth = run(f"resume={stopped.path}", "steps=12")
    assert smooth.column("lr")[4::2] == approx([0.5, 0.309, 0.146, 0.038], abs=5e-4)
    recomputed = run(f"resume={stopped.path}", "epochs=2", "schedule.on_resize=recompute")
    assert (recomputed.json()["steps"], recomputed.column("lr")[4]) == (12, approx(0.75))
    assert "jumps from 0.5 to 0.75 (1.5 times)" in recomputed.err
    assert run(f"resume={stopped.path}", "steps=12", "dry_run=true").column("lr") == smooth.column("lr")


def test_a_finished_decay_is_extended_only_by_recomputing(run, mine):
    done = run(*mine(), *EIGHT, "steps=4")
    assert "schedule.on_resize=recompute" in run(f"resume={done.path}", "steps=8", status=2).err
    longer = run(f"resume={done.path}", "steps=8", "schedule.on_resize=recompute")
    assert longer.column("lr")[4:] == approx([0.5, 0.309, 0.146, 0.038], abs=5e-4)


@pytest.mark.slow
def test_wsd_extended_from_its_stable_checkpoint_equals_one_planned_that_long(run, mine):
    short = run(*mine(), "schedule=wsd", "steps=40")
    planned = run(*mine(), "schedule=wsd", "steps=100", "schedule.warmup=2")
    assert "stable.pt goes on from where" in run(f"resume={short.path}", "steps=100", status=2).err
    extended = run(f"resume={short.path}/stable.pt", "steps=100")
    assert_same(extended, planned)
    assert torch.load(extended.path / "stable.pt", weights_only=True)["step"] == 80
    branches = ("-m", f"resume={short.path}/stable.pt", "steps=60,100")
    assert_same(run(*branches, "hydra/launcher=basic").job(1), planned)
    stacked = run(*branches).job(1)
    assert stacked.column("lr") == planned.column("lr")
    assert stacked.column("loss") == pytest.approx(planned.column("loss"), abs=1e-5)


def test_another_schedule_keeps_the_keys_that_it_has(run, mine):
    stopped = run(*mine(), "schedule=wsd", "schedule.shape=sqrt", *EIGHT, "stop_after=4")
    linear = run(f"resume={stopped.path}", "schedule=linear")
    assert linear.column("lr") == [1, 1, 1, 1, 0.5, 0.375, 0.25, 0.125]
    assert "jumps from 1 to 0.5" in linear.err


def test_a_new_batch_size_keeps_the_epochs_gone_by(run, mine):
    stopped = run(*mine(), "steps=16", "stop_after=9")
    assert run(f"resume={stopped.path}", "batch_size=24").column("epoch") == [0] * 6 + [1] * 4 + [
        2,
        2,
        3,
        3,
        4,
        4,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "status", "own_process"),
    [
        ("SIGINT", 130, True),
        ("SIGTERM", 143, False),
        pytest.param("SIGTERM", 143, True, marks=pytest.mark.slow),
    ],
)
def test_a_signal_finishes_the_update_and_names_the_way_on(name, status, own_process, run, spawn, mine):
    words = [*mine(at=9, send=name), "steps=24"]
    stopped = (spawn if own_process else run)(*words, status=status)
    assert (stopped.json()["status"], len(stopped.rows()), stopped.err) == ("stopped", 9, "")
    if own_process:  # this process draws no plots
        assert (stopped.path / "report.html").is_file()
    command = shlex.split(stopped.out.partition("To go on: python -m lrexp.run")[2])
    assert_same(run(*command), run(*words))


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_run_resumes_from_its_last_checkpoint(run, spawn, mine):
    words = [*mine(at=15, send="SIGKILL"), "steps=24"]
    killed = spawn(*words, status=-signal.SIGKILL)
    assert torch.load(killed.path / "checkpoint.pt", weights_only=True)["step"] == 12
    assert_same(run(f"resume={killed.path}"), run(*words))


@pytest.mark.slow
def test_a_full_disk_leaves_the_last_checkpoint_whole(run, python, mine, tmp_path):
    resource = pytest.importorskip("resource")
    words = [*mine(), "steps=2000", "device=cpu"]
    unbroken = run(*words)
    # The history makes each checkpoint 8 kB larger than the last, so the last two do not fit.
    limit = (unbroken.path / "checkpoint.pt").stat().st_size - 12_000

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    process = python("-B", "-m", "lrexp.run", *words, "hydra.run.dir=full", preexec_fn=fill_disk)
    out, err = process.communicate()
    assert (process.returncode, "Traceback" in err) == (1, False), err
    assert "checkpoint.pt: File too large" in err
    assert "resume=full" in out
    assert not list((tmp_path / "full").glob(".*.tmp"))
    assert_same(run("resume=full"), unbroken)


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[200] ^= 1
    path.write_bytes(data)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("damage", "words", "message"),
    [
        (Path.unlink, "", "holds no checkpoint.pt"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "", "cut short"),
        (lambda path: path.write_bytes(b""), "", "cut short"),
        (flip_a_byte, "", "damaged"),
        (lambda path: torch.save({"model": {}}, path), "", "not an lrexp checkpoint"),
        (lambda path: torch.save(Payload(), path), "", "unsafe to load"),
        (lambda path: torch.save({"format": 2}, path), "", "its format is 2"),
        (None, "+task.width=9", "the model has changed: 0.weight was (8, 4), and is now (9, 4)"),
        (None, "task=digits", "the model has changed"),
        (None, "+task.groups=true", "parameter groups have changed"),
        (None, "optimizer=sgd", "the optimizer has changed"),
        (None, "optimizer.amsgrad=true", "the optimizer has changed"),
        (None, "steps=5", "steps=5 ends the run at step 5, and 10 are done already"),
        (None, "steps=10 lr=1", "a new lr would change nothing"),
        (None, "stop_after=10", "counts from step 0"),
        (None, "hydra.run.dir=run0", "would write over the run that is resumed"),
        (None, "resume=nowhere", "No such file"),
    ],
)
def test_a_resume_that_cannot_work_says_why(damage, words, message, run, mine, tmp_path):
    stopped = run(*mine(), "steps=20", "stop_after=10")
    if damage:
        damage(stopped.path / "checkpoint.pt")
    before = contents(stopped.path)
    refused = run(f"resume={stopped.path}", *words.split(), status=2)
    assert message in refused.err
    assert "Traceback" not in refused.err
    assert contents(stopped.path) == before
    assert not (tmp_path / "unpickled").exists()


def test_a_stored_run_in_format_1_resumes(run, tmp_path):
    """Eight steps of `linear` on the digits, from a peak of 0.1 and without warm-up, stopped after four."""
    shutil.copytree(FIXTURE, tmp_path / "old")
    resumed = run("resume=old", "baselines=[old]")
    unbroken = run("schedule=linear", "schedule.warmup=0", "optimizer=sgd", "lr=0.1", "steps=8")
    assert resumed.column("lr") == approx([0.1, 0.0875, 0.075, 0.0625, 0.05, 0.0375, 0.025, 0.0125])
    assert resumed.column("loss") == approx(unbroken.column("loss"), abs=1e-5)
    assert resumed.comparisons["old"]["match"]


def test_a_typed_reference_follows_the_new_length(run, mine):
    stopped = run(
        *mine(), *(CUSTOM + "PolynomialLR,total_iters:${steps}}").split(), "lr=1", "epochs=1", "stop_after=3"
    )
    assert run(f"resume={stopped.path}", "steps=10").column("lr")[3:] == approx(
        [n / 10 for n in range(7, 0, -1)]
    )


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("layer", ["merged", "average"])
def test_state_outside_the_plain_weights_resumes_too(layer, run, mine):
    words = (*mine(layer=layer), "steps=12", "eval_every=3")
    assert_same(run(f"resume={run(*words, 'stop_after=6').path}"), run(*words))
