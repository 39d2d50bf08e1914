"""Through `lrexp.run`: tokens, custom's warm-up, a dry run's preview, and how to use a sweep's winner."""

import html

import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf
from pytest import approx

import lrexp
from lrexp.config import custom
from lrexp.config.schemas import schedule_schemas
from lrexp.config.targets import call
from lrexp.curves.registry import SCHEDULES

NEW = "polynomial,exponential,inverse_sqrt,step,restarts,phases"
STEP_LR = {"_target_": "torch.optim.lr_scheduler.StepLR", "step_size": 2, "gamma": 0.5}
CUSTOM = ["schedule=custom", "+schedule.scheduler={_target_:torch.optim.lr_scheduler.StepLR,step_size:2}"]


@pytest.fixture
def dry(run, mine, no_plots):
    return lambda *words, **keys: run(*mine(), "dry_run=true", "lr=1", *words, **keys)


@pytest.mark.slow
def test_a_run_counts_in_tokens_and_resumes_in_them(run, mine, no_plots):
    words = ["schedule.tokens_per_step=1000", "schedule.warmup=4ktok", "lr=0.01"]
    first = run(*mine(), *words, "tokens=2e4", "stop_after=8000tok")
    assert (first.json()["steps"], first.json("origin.json")["total_steps"]) == (8, 20)
    assert first.column("lr").index(0.01) == 4
    for typed, steps in (("tokens=0.03M", 30), ("epochs=2", 12)):
        again = run(f"resume={first.path}", typed)
        assert (again.json()["steps"], "warning" in again.err) == (steps, False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tokens=2B", "tokens=2B counts in tokens. Give schedule.tokens_per_step as well."),
        ("eval_every=2Btok", "eval_every=2Btok counts in tokens."),
        ("tokens=5% schedule.tokens_per_step=8", "tokens=5% is not a number of tokens."),
        ("tokens=3 schedule.tokens_per_step=8", "tokens=3 and schedule.tokens_per_step=8 make 0 steps."),
    ],
)
def test_bad_tokens_are_refused(words, message, dry):
    assert message in dry(*words.split(), status=2).err


def test_steps_win_over_tokens(dry):
    done = dry("tokens=2B", "steps=7")
    assert (len(done.rows()), "tokens=2B has no effect: steps=7 wins." in done.err) == (7, True)


@pytest.mark.slow
def test_jobs_of_unequal_length_in_tokens_share_no_stack(run, mine, no_plots):
    done = run("-m", *mine(), "tokens=120", "schedule.tokens_per_step=10,20", "seed=0,1")
    assert [done.job(number).json()["steps"] for number in range(4)] == [12, 12, 6, 6]


def test_custom_warms_up_to_the_first_rate_of_its_scheduler(dry):
    done = dry(*CUSTOM, "steps=7", "schedule.warmup=2", "schedule.start_factor=0.5")
    assert done.column("lr") == approx([0.5, 0.75, 1, 1, 0.1, 0.1, 0.01])
    assert "start_factor=0.5 has no effect" in dry(*CUSTOM, "steps=7", "schedule.start_factor=0.5").err


@pytest.mark.parametrize("step", [1, 3, 9])
def test_customs_warmup_is_saved(step, sgd, used):
    def build(optimizer):
        return custom.build(optimizer, 12, 2, scheduler=STEP_LR, step_every="epoch", warmup=3, start_factor=0)

    old, optimizer = build(sgd()), sgd()
    before = used(old, step)
    optimizer.load_state_dict(old.optimizer.state_dict())
    new = build(optimizer)
    new.load_state_dict(old.state_dict())
    assert before + used(new, 12 - step) == approx([0, 1 / 3, 2 / 3, *[1] * 4, *[0.5] * 4, 0.25])


def test_a_dry_run_describes_its_own_curve_before_any_baseline(dry):
    words = ["schedule=wsd", "epochs=10", "schedule.warmup=1ep", "schedule.min_lr=0.25", "baselines=[step]"]
    lines = dry(*words).out.splitlines()
    assert lines[:6] == [
        "wsd: dry run of 60 steps",
        "  peak:    1, at step 6",
        "  warm-up: 6 steps, from 0.1",
        "  decay:   12 steps, from step 48 to step 60",
        "  floor:   0.25",
        "  epoch:   6 steps, that of task=mine. For your own data, give steps_per_epoch=N.",
    ]
    assert lines[6].startswith("step: differs from step 30")


@pytest.mark.further_cases_slow
@pytest.mark.parametrize(
    ("words", "line"),
    [
        ("schedule=constant", "decay:   none"),
        ("schedule.warmup=0 steps_per_epoch=50", "epoch:   50 steps, as steps_per_epoch says"),
        ("schedule=restarts schedule.warmup=0 schedule.cycle=40", "and the rate rises again 2 times"),
        # Step 99 is 19 steps into a cycle of 40: (1 + cos(19 pi / 40)) / 2
        ("schedule=restarts schedule.warmup=0 schedule.cycle=40", "but the run ends at 0.53923"),
        ("schedule=rangetest", "rise:    99 steps, from 1e-06"),
    ],
)
def test_the_preview_of_other_curves(words, line, dry):
    assert line in dry("steps=100", *words.split()).out


def test_a_sweep_ends_in_a_call_that_gives_the_winners_rates(run, mine, no_plots, sgd, used):
    done = run("-m", *mine(), "schedule=step", "schedule.every=1ep", "epochs=3", "lr=1e-6,0.1")
    lines = [line.strip() for line in done.out.splitlines()]
    assert lines[lines.index("The winner's folder:") + 1] == "run0/1"
    assert "python -m lrexp translate run0/1 --to transformers" in lines
    call = lines[lines.index("In your own loop, with lr=0.1 in the optimizer:") + 1]
    assert call == 'lrexp.Step(optimizer, total_steps=18, steps_per_epoch=6, every="1ep")'
    assert used(eval(call, {"lrexp": lrexp, "optimizer": sgd(0.1)}), 18) == done.job(1).column("lr")


@pytest.mark.slow
def test_the_new_schedules_stack_and_the_page_says_how_to_use_the_winner(run, mine, sgd, used):
    done = run("-m", *mine(), f"schedule={NEW}", "steps=40", "lr=0.01")
    assert "Stacked: jobs 0-5" in done.err
    for number, name in enumerate(NEW.split(",")):
        kind = getattr(lrexp, name.title().replace("_", ""))
        assert done.job(number).column("lr") == used(kind(sgd(0.01), 40), 40)
    for text in ("(optimizer, total_steps=40)</pre>", "python -m lrexp translate ./"):
        assert text in html.unescape(done.page)


def test_a_sweep_without_a_winner_offers_nothing(run, mine, no_plots):
    done = run("-m", *mine(), "dry_run=true", "steps=5", "seed=0,1")
    assert "translate" not in done.out
    assert done.err.count("dry run of 5 steps") == 2


@pytest.mark.parametrize("name", [name for name in SCHEDULES if name != "phases"])  # whose keys are nested
def test_a_built_in_option_is_built_as_hydra_would_and_without_it(name, monkeypatch, sgd, used):
    node = OmegaConf.to_container(OmegaConf.structured(schedule_schemas()[name]))
    node |= {"total_steps": 600, "steps_per_epoch": 10}
    theirs = instantiate(node, optimizer=sgd(0.1, kind=torch.optim.Adam), _convert_="all")
    monkeypatch.delattr("hydra.utils.instantiate")
    ours = call("schedule", node, optimizer=sgd(0.1, kind=torch.optim.Adam))
    assert type(ours) is type(theirs)
    assert used(ours, 600) == used(theirs, 600)
