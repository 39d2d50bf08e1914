"""What a resumed sweep does with jobs that changed or were damaged, and what its verdict says of them."""

import json

import pytest
import torch

pytestmark = pytest.mark.usefixtures("no_plots")

LAUNCHERS = ["hydra/launcher=lrexp_stack", "hydra/launcher=basic"]


def warnings(sweep):
    return {each["id"]: each["message"] for each in sweep.json("verdict.json")["warnings"]}


def resumed_at(sweep, jobs=2):
    return [sweep.job(job).json("notes.json")["resumed_at"] for job in range(jobs)]


def store_without(keys, sweep):
    """As a release from before these keys would have."""

    def remove(config):
        for key in keys:
            group, _, name = key.rpartition(".")
            del (config[group] if group else config)[name]

    for path in sweep.path.glob("*/origin.json"):
        origin, checkpoint = json.loads(path.read_text()), torch.load(path.with_name("checkpoint.pt"))
        remove(origin["config"])
        remove(checkpoint["run"]["origin"]["config"])
        path.write_text(json.dumps(origin))
        torch.save(checkpoint, path.with_name("checkpoint.pt"))


@pytest.mark.slow
def test_a_new_key_at_its_default_is_no_change(run):
    words = ("-m", "steps=8", "seed=0,1", "baselines=[]")
    old, finished = run(*words, "stop_after=4"), run(*words)
    for sweep in (old, finished):
        store_without(["accumulate", "precision", "schedule.start_factor", "optimizer.betas"], sweep)
    assert "Finished already: jobs 0-1." in run(f"resume={finished.path}").err
    resumed = run(f"resume={old.path}")
    assert (resumed_at(resumed), warnings(resumed), "warning" in resumed.err) == ([[4], [4]], {}, False)
    changed = run(f"resume={old.path}", "accumulate=2")
    assert resumed_at(changed) == [[], []]
    assert (
        "jobs 0-1: No job of the resumed sweep has the same accumulate. Training starts anew." in changed.err
    )


def test_a_new_job_says_why_even_if_its_stack_has_saved_it_by_then(run, mine):
    trunk = run(*mine(), "steps=8", "stop_after=4")
    branches = run("-m", f"resume={trunk.path}", "lr=0.01,0.02")
    more = run(f"resume={branches.path}", "lr=0.03,0.04")
    assert "warning in jobs 0-1: No job of the resumed sweep has the same lr." in more.err


@pytest.mark.slow
def test_a_key_that_a_users_file_has_gained_is_a_change_only_if_it_is_typed(run, mine, tmp_path):
    old = run("-m", *mine(), "steps=8", "stop_after=4", "seed=0,1")
    unbroken = run("-m", *mine(), "steps=8", "seed=0,1")
    (tmp_path / "my_conf/task/mine.yaml").write_text("_target_: mine.build\nlayer: gelu")
    resumed = run(f"resume={old.path}")
    assert resumed_at(resumed) == [[4], [4]]
    assert resumed.job(1).rows() == unbroken.job(1).rows()
    resumed = run(f"resume={old.path}", "task.layer=gelu")
    assert resumed_at(resumed) == [[], []]
    assert "has the same task.layer." in resumed.err


@pytest.mark.slow
@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize(
    ("name", "why"), [("checkpoint.pt", "it is cut short"), ("origin.json", "same seed")]
)
def test_a_job_with_a_file_cut_short_starts_anew(name, why, launcher, run, mine):
    words = ("-m", *mine(), "steps=8", "seed=0,1", launcher)
    old, unbroken = run(*words, "stop_after=4"), run(*words)
    (old.path / "1" / name).write_bytes((old.path / "1" / name).read_bytes()[:300])
    resumed = run(f"resume={old.path}")
    (warning,) = (line for line in resumed.err.splitlines() if line.startswith("warning in job 1: "))
    assert why in warning and warning.endswith("Training starts anew.")
    assert resumed_at(resumed) == [[4], []]
    assert resumed.job(1).column("loss") == pytest.approx(unbroken.job(1).column("loss"), abs=1e-6)
    assert resumed.json("verdict.json") == unbroken.json("verdict.json")


@pytest.mark.further_cases_slow
@pytest.mark.parametrize("name", ["result.json", "comparison.json", "notes.json", "baselines.npz"])
def test_a_finished_jobs_damaged_file_is_written_again(name, run, mine):
    old = run("-m", *mine(), "steps=8", "seed=0,1", "baselines=[linear]")
    loss = old.job(1).json()["val_loss"]
    (old.path / "1" / name).write_bytes(b"{")
    resumed = run(f"resume={old.path}")
    assert "Finished already: job 0." in resumed.err
    assert (resumed.job(1).json()["val_loss"], list(resumed.job(1).comparisons)) == (loss, ["linear"])


@pytest.mark.slow
def test_stretched_tails_are_not_ranked_against_whole_curves_in_silence(run, mine):
    old = run("-m", *mine(), "steps=20", "stop_after=95%", "lr=0.01", "seed=0,1")
    longer = run(f"resume={old.path}", "steps=60", "lr=0.003,0.01", "stop_after=50")
    finished = run(f"resume={longer.path}")
    for sweep in (finished, run(f"resume={finished.path}")):
        warning = warnings(sweep)["changed-mid-run"]
        assert warning.startswith("Resuming changed steps in mid-run, in jobs 1, 3.")
        assert "do not follow their settings from step 0, unlike the others" in warning
        assert warning in sweep.out


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("words", "changed"),
    [
        ("steps=40,60", None),
        ("steps=40 lr=0.01,0.02", "lr and steps"),
        ("steps=20 optimizer.weight_decay=0.1,0.2", "optimizer"),
    ],
)
def test_branches_are_flagged_unless_they_equal_runs_from_step_0(words, changed, run, mine):
    trunk = run(*mine(), "schedule=wsd", "schedule.warmup=2", "steps=20")
    found = warnings(run("-m", f"resume={trunk.path}/stable.pt", *words.split()))
    assert ("changed-mid-run" in found) == bool(changed)
    assert not changed or f"Resuming changed {changed} in mid-run" in found["changed-mid-run"]


@pytest.mark.slow
def test_jobs_that_an_older_release_resumed_are_flagged(run, mine):
    old = run("-m", *mine(), "steps=20", "stop_after=19", "lr=0.01")
    longer = run(f"resume={old.path}", "steps=60", "lr=0.003,0.01")
    for path in longer.path.glob("*/origin.json"):
        stored = json.loads(path.read_text())
        del stored["changed_at"], stored["val_checksum"]
        path.write_text(json.dumps(stored))
    warning = warnings(run(f"resume={longer.path}"))["changed-mid-run"]
    assert warning.startswith("An older lrexp resumed job 1,")
