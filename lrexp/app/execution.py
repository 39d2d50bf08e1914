"""Carries a plan out, and writes the run's files."""

import math
import time
from dataclasses import replace
from statistics import fmean

import numpy as np
from tqdm import tqdm

from lrexp.app.baselines import compared
from lrexp.app.plan import Plan
from lrexp.runs.folder import RunFolder
from lrexp.runs.records import Result
from lrexp.traces.trace import Floats, Trace
from lrexp.training.batches import batches
from lrexp.training.divergence import Divergence
from lrexp.training.loop import History, evaluate, train
from lrexp.training.tracing import as_trace, trace_scheduler


def execute(plan: Plan, folder: RunFolder) -> None:
    """If training raises or is interrupted, the files still hold the updates that were made."""
    steps, started = plan.clock.total_steps, time.perf_counter()
    if plan.settings.dry_run:
        trace = trace_scheduler(plan.scheduler, plan.optimizer, steps)
        _save(plan, folder, trace, None, Result("dry_run", seconds=time.perf_counter() - started))
        return
    history = History()
    result = Result("stopped")
    try:
        result = _train(plan, history)
    except Exception as error:
        result = Result("failed", error=f"{type(error).__name__}: {error}")
        raise
    finally:
        done = len(history.losses)
        result = replace(result, steps=done, device=str(plan.device), seconds=time.perf_counter() - started)
        # An interrupt can fall between a step's rates and its loss.
        rates = history.rates[: done * len(plan.optimizer.param_groups)]
        _save(plan, folder, as_trace(rates, plan.optimizer, steps), np.array(history.losses), result)


def _train(plan: Plan, history: History) -> Result:
    settings, steps = plan.settings, plan.clock.total_steps
    data = batches(plan.task.train, settings.batch_size, settings.seed, plan.device)
    # disable=None: a bar on a terminal, and none in a pipe
    with tqdm(total=steps, unit="step", leave=False, disable=None) as bar:

        def show(history: History) -> None:
            bar.set_postfix_str(f"loss {history.losses[-1]:.4f}", refresh=False)
            bar.update(len(history.losses) - bar.n)

        train(
            plan.task, data, plan.optimizer, plan.scheduler, steps, Divergence(plan.range_test), history, show
        )
    scores = {} if history.diverged else evaluate(plan.task, plan.device)
    if not math.isfinite(scores.get("val_loss", math.nan)):
        return Result("diverged")
    return Result("done", metrics={"train_loss": fmean(history.losses[-_epoch(plan) :]), **scores})


def _epoch(plan: Plan) -> int:
    assert plan.clock.steps_per_epoch is not None
    return plan.clock.steps_per_epoch


def _save(plan: Plan, folder: RunFolder, trace: Trace, losses: Floats | None, result: Result) -> None:
    if len(trace.steps):
        folder.write_trace(trace, _epoch(plan), losses)
    folder.write_result(result)
    if len(trace.steps):
        folder.write_baselines([compared(trace, baseline) for baseline in plan.baselines])
