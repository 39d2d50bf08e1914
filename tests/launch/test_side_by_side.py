"""Stacks in processes of their own: what is left when one of them, or their parent, ends early."""

import multiprocessing
import os
import shutil
import signal
import time

import psutil
import pytest
from pytest import approx

pytestmark = pytest.mark.usefixtures("two_cores", "no_plots")

FOUR = ("-m", "lr=0.01,0.02", "seed=0,1")
# Far more than a sweep gets through before a test stops it
LONG = "steps=50000"


def statuses(sweep):
    return [row["status"] for row in sweep.rows("summary.csv")]


def losses(sweep):
    return [loss for job in range(4) for loss in sweep.job(job).column("loss")]


def test_they_give_what_one_stack_gives_and_each_warning_once(run, mine, cores):
    words = (*FOUR, *mine(layer="norm"), "steps=30", "epochs=3", "eval_every=7")
    side_by_side = run(*words)
    cores(1)
    whole = run(*words)
    assert side_by_side.err == whole.err.replace("on cpu.", "on cpu, as 2 stacks side by side.") != whole.err
    assert losses(side_by_side) == approx(losses(whole), abs=1e-6)


def test_data_that_streams_stays_in_one_process(run, mine):
    assert run(*FOUR, *mine(stream=True, stackable=True), "steps=6").err == "Stacked: jobs 0-3, on cpu.\n"


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    "line",
    [
        "task.model.share_memory()",
        "task.model.log = open('log.txt', 'a')",
        "task.model.pool = ThreadPoolExecutor(); task.model.pool.submit(int).result()",
    ],
)
def test_a_task_that_a_fork_would_break_stays_in_one_process(line, run, mine, tmp_path):
    words = (*FOUR, *mine(), "task._target_=mine.changed", "steps=6")
    with (tmp_path / "mine.py").open("a") as file:
        file.write("from concurrent.futures import ThreadPoolExecutor\n")
        file.write(f"def changed():\n    task = build(stackable=True)\n    {line}\n    return task\n")
    assert run(*words).err == "Stacked: jobs 0-3, on cpu.\n"


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("allowed", [0, 1])
def test_a_stack_that_gets_no_process_runs_in_the_main_one(allowed, run, mine, monkeypatch):
    forks = [os.fork] * allowed

    def fork():
        if not forks:
            raise BlockingIOError
        return forks.pop()()

    words = (*FOUR, *mine(), "steps=12")
    free = run(*words)
    monkeypatch.setattr(os, "fork", fork)
    assert losses(run(*words)) == losses(free)


def test_a_daemon_which_may_have_no_children_keeps_its_stack(run, mine, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert run(*FOUR, *mine(), "steps=6").err == "Stacked: jobs 0-3, on cpu.\n"


def test_sigterm_to_one_stack_stops_the_sweep(run, mine):
    stopped = run(*FOUR, *mine(at=20, send="SIGTERM", stackable=True), LONG, status=143)
    assert statuses(stopped) == ["stopped"] * 4


@pytest.mark.slow
def test_jobs_that_stopped_at_different_steps_resume_side_by_side(run, mine):
    words = ("-m", *mine(), "lr=0.01,0.02", "steps=30")
    stopped, later, unbroken = run(*words, "stop_after=5"), run(*words, "stop_after=9"), run(*words)
    shutil.copy(later.path / "1/checkpoint.pt", stopped.path / "1")
    resumed = run(f"resume={stopped.path}")
    assert resumed.err == "Stacked: jobs 0-1, on cpu, as 2 stacks side by side.\n"
    for job, step in enumerate((5, 9)):
        assert resumed.job(job).json("notes.json")["resumed_at"] == [step]
        assert resumed.job(job).column("loss") == approx(unbroken.job(job).column("loss"), abs=1e-6)


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("send", "note"),
    [
        ("SIGKILL", "Out of memory, or killed, with 4 jobs at once."),
        ("SIGHUP", "because their process ended (Hangup)."),
        ("null", "because stacking failed with KeyError"),
        ("exit", "because stacking failed with SystemExit"),
    ],
)
def test_the_jobs_of_a_stack_that_breaks_off_are_run_again(send, note, run, mine):
    words = (*FOUR, *mine(at=20, send=send, stackable=True), "steps=30", "checkpoint_every=5")
    broken, unbroken = run(*words), run(*words)
    assert note in broken.err
    assert note not in unbroken.err
    assert statuses(broken) == ["done"] * 4
    assert losses(broken) == approx(losses(unbroken), abs=1e-5)


@pytest.fixture
def training(python, mine, tmp_path):
    """A long sweep in mid-run, and its two forks."""
    words = (*FOUR, *mine(), LONG, "checkpoint_every=100", f"hydra.sweep.dir={tmp_path}/long")
    process = python("-m", "lrexp.run", *words, "device=cpu", start_new_session=True)
    while not all((tmp_path / f"long/{job}/checkpoint.pt").exists() for job in range(4)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    forks = psutil.Process(process.pid).children()
    if not forks and min(psutil.cpu_count(logical=False) or 1, len(os.sched_getaffinity(0))) < 2:
        pytest.skip("needs two cores")
    assert len(forks) == 2
    yield process
    process.kill()
    for fork in forks:
        if fork.is_running():
            fork.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        (os.killpg, signal.SIGINT, 130),
        pytest.param(os.kill, signal.SIGTERM, 143, marks=pytest.mark.slow),
        (os.kill, signal.SIGKILL, -9),
    ],
)
def test_they_stop_with_their_parent_and_resume_side_by_side(
    send, number, status, training, run, mine, tmp_path
):
    send(training.pid, number)
    # The forks hold the same pipes, so this also waits for them.
    _, err = training.communicate(timeout=120)
    assert (training.returncode, err) == (status, "Stacked: jobs 0-3, on cpu, as 2 stacks side by side.\n")
    stopped = [len((tmp_path / f"long/{job}/trace.csv").read_text().splitlines()) - 1 for job in range(4)]
    end = f"stop_after={max(stopped) + 5}"
    resumed, unbroken = run(f"resume={tmp_path}/long", end), run(*FOUR, *mine(), LONG, end)
    assert "Stacked: jobs 0-3, on cpu, as 2 stacks side by side." in resumed.err
    assert [resumed.job(job).json("notes.json")["resumed_at"] for job in range(4)] == [[n] for n in stopped]
    assert losses(resumed) == losses(unbroken)
