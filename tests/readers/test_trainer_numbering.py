"""A row of a `Trainer`'s log has the rate that its update used, or before transformers 4.51 the next one."""

import json

import pytest
import torch

from lrexp.readers.sources import read

TOTAL = 120
SCHEDULES = {
    "linear": ("linear", {}),
    "cosine": ("cosine", {}),
    "cosine with a floor": ("cosine_with_min_lr", {"min_lr_rate": 0.1}),
    "constant": ("constant_with_warmup", {}),
    "wsd": ("warmup_stable_decay", {"num_decay_steps": 40}),
}
# Under the numbers of today's releases, these look like the others under those of older ones.
AHEAD = {
    "cosine_warmup_with_min_lr": ("cosine_warmup_with_min_lr", {"min_lr_rate": 0.1}),
    "with a first rate": ("cosine_warmup_with_min_lr", {"min_lr_rate": 0.1, "warmup_lr_rate": 0.2}),
    "wsd that ends early": ("warmup_stable_decay", {"num_decay_steps": 40}),
    "linear wsd that ends early": ("warmup_stable_decay", {"num_decay_steps": 40, "decay_type": "linear"}),
}
TO_ZERO = "cosine_warmup_with_min_lr", {"min_lr_rate": 0.0}
KEYS = {"4.49": {"best_metric": None}, "5": {"best_metric": None, "best_global_step": None}, "unknown": {}}


def rates_of(name, keys, warmup, total=TOTAL):
    """The rate of each step, and of one more, from transformers' own scheduler."""
    transformers = pytest.importorskip("transformers")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=3e-4)
    try:
        scheduler = transformers.get_scheduler(name, optimizer, warmup, total, keys)
    except ValueError:
        pytest.skip(f"this transformers has no {name}")
    return [3e-4 * scheduler.lr_lambdas[0](step) for step in range(TOTAL + 1)]


def state(rates, every, keys, next_rates=False, done=TOTAL):
    rows = [{"learning_rate": rates[n - 1 + next_rates], "step": n} for n in range(every, done + 1, every)]
    return json.dumps({**keys, "global_step": done, "log_history": rows, "max_steps": TOTAL})


def assert_right(path, rates):
    trace = read(path)
    assert trace.rates[0].tolist() == [rates[step] for step in trace.steps]


@pytest.mark.parametrize("schedule", [*SCHEDULES, *AHEAD])
def test_todays_logs_are_not_moved(schedule, saved):
    for warmup in (0, 12):
        name, keys = {**SCHEDULES, **AHEAD}[schedule]
        rates = rates_of(name, keys, warmup, TOTAL - schedule.endswith("early"))
        for every in (1, 10):
            assert_right(saved(state(rates, every, KEYS["5"])), rates)
            assert_right(saved(state(rates, every, KEYS["unknown"])), rates)


@pytest.mark.parametrize("done", [8, 60, TOTAL])
def test_a_state_shows_its_release_where_the_rates_cannot(done, saved):
    rates = rates_of(*TO_ZERO, 12)
    assert_right(saved(state(rates, 2, KEYS["5"], done=done)), rates)
    rates = rates_of("cosine", {}, 12)
    assert_right(saved(state(rates, 2, KEYS["4.49"], next_rates=True, done=done)), rates)
    saved('{"transformers_version": "4.50.3"}', "config.json")
    assert_right(saved(state(rates, 2, KEYS["5"], next_rates=True, done=done)), rates)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_older_logs_are_moved(schedule, saved):
    for warmup, every in ((0, 1), (0, 10), (12, 1), (12, 10)):
        rates = rates_of(*SCHEDULES[schedule], warmup)
        assert_right(saved(state(rates, every, KEYS["4.49"], next_rates=True)), rates)
        if schedule in ("linear", "cosine"):
            assert_right(saved(state(rates, every, KEYS["unknown"], next_rates=True)), rates)


def test_printed_quotes_show_a_release_from_5(saved):
    rates = rates_of(*TO_ZERO, 12)
    line = " 1%| {}/120 [00:01<00:02]\n{{'loss': '2', 'learning_rate': '{:.4g}', 'epoch': '0.1'}}\n"
    trace = read(saved("".join(line.format(n, rates[n - 1]) for n in range(2, TOTAL + 1, 2))))
    assert trace.steps.tolist() == list(range(1, TOTAL, 2))
