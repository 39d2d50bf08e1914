"""Finds the traces that a run is compared with."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import hydra
from omegaconf import DictConfig, OmegaConf, open_dict
from torch.optim import Optimizer

from lrexp.analysis.compare import Comparison
from lrexp.config.build import LENGTH_KEYS, build_scheduler, schedule_warnings
from lrexp.config.hydra_errors import explain
from lrexp.config.schemas import CustomConfig, schedule_schemas
from lrexp.config.search_path import is_users_option, options_of
from lrexp.config.targets import Node, group_node, needs_resolving, own_keys, with_length
from lrexp.curves.durations import RunLength
from lrexp.curves.registry import schedule_of
from lrexp.errors import IgnoredSetting, InputError, SettingError, spell, suggest
from lrexp.stepping.tracing import trace_scheduler
from lrexp.store.records import Baseline

DURATIONS = ("warmup", "decay", "schedule_steps", "timescale", "every", "cycle")
FLOORS = ("min_lr", "min_lr_ratio")


@dataclass(frozen=True)
class BaselineContext:
    """The run's own settings, from which a baseline takes its length, its peak and its keys."""

    cfg: DictConfig
    schedule: Node
    length: RunLength
    new_optimizer: Callable[[], Optimizer]


def find_baselines(names: Sequence[str], run: BaselineContext) -> list[Baseline]:
    """The baselines of these names: schedule options, `auto`, or paths of runs, logs and configs.

    An unknown name or an unreadable file is an error. An option that cannot be built is only noted.
    """
    ours = schedule_of(run.schedule["_target_"])
    auto = ours.baselines if ours else ()
    wanted = dict.fromkeys(each for name in names for each in (auto if name == "auto" else [name]))
    options = options_of("schedule")
    files = {name: _from_file(name, options, run) for name in wanted if name not in options}
    return [files[name] if name in files else _from_option(name, run) for name in wanted]


def _from_file(name: str, options: Sequence[str], run: BaselineContext) -> Baseline:
    from lrexp.readers.configs import Supplied  # the readers are slow to load
    from lrexp.readers.sources import load

    # os.path, because its functions do not raise on a name that no file could have
    path = hydra.utils.to_absolute_path(os.path.expanduser(name))  # noqa: PTH111
    if not os.path.exists(path):  # noqa: PTH110
        raise SettingError(
            {"baselines": f"[{name}]"},
            f"is neither a schedule option nor a path that exists. {suggest(name, options)}",
        )
    try:
        epoch = run.length.steps_per_epoch
        log = load(path, None, Supplied(None, {}, run.length.total_steps, run.cfg.lr, None, epoch))
    except InputError as error:
        raise SettingError({"baselines": f"[{name}]"}, f"cannot be used. {error}") from error
    per_epoch = log.steps_per_epoch or run.length.steps_per_epoch or 1
    return Baseline(name, log.in_steps(per_epoch).trace, notes=log.notes)


def _option_node(name: str, run: BaselineContext) -> Node:
    """A schedule option's resolved keys. A built-in one's come from its schema, which is 0.1 s faster."""
    schema = None if is_users_option("schedule", name) else schedule_schemas().get(name)
    node = _defaults(schema) if schema else OmegaConf.to_container(hydra.compose(f"schedule/{name}").schedule)
    if isinstance(node, dict) and not needs_resolving(node):
        return node
    cfg = with_length(run.cfg, run.length)
    with open_dict(cfg):
        del cfg["schedule"]
        cfg.schedule = node
    return group_node(cfg, "schedule")


@cache
def _defaults(schema: type) -> object:
    return OmegaConf.to_container(OmegaConf.structured(schema))


def _from_option(name: str, run: BaselineContext) -> Baseline:
    try:
        node, skipped = _with_run_settings(_option_node(name, run), run)
        optimizer = run.new_optimizer()
        with schedule_warnings() as warnings:
            scheduler = build_scheduler(node, optimizer, run.length)
        trace = trace_scheduler(scheduler, optimizer, run.length.total_steps)
    # It may be the user's own code, and whatever that raises must not cost the run its result.
    except Exception as error:
        message = explain(error) or f"{type(error).__name__}: {error}"
        return Baseline(name, None, comparison=Comparison(match=False, error=message))
    skipped += [f"{spell(w.key, w.value)} ({w.reason})" for w in warnings if isinstance(w, IgnoredSetting)]
    notes = tuple(str(warning) for warning in warnings if not isinstance(warning, IgnoredSetting))
    return Baseline(name, trace, tuple(skipped), notes)


def _with_run_settings(node: Node, run: BaselineContext) -> tuple[Node, list[str]]:
    """The option with the run's values for the keys that they share, and the run's settings that it lacks."""
    run_option, option = (schedule_of(each.get("_target_")) for each in (run.schedule, node))
    shared = node.keys() - {"scheduler", "step_every"}
    if run_option and option and run_option.decays_last != option.decays_last:
        shared -= {"decay", "shape"}  # the same names, for other things
    if node.get("_target_") == CustomConfig._target_:
        shared -= {"warmup", "start_factor"}  # The scheduler that it wraps may have a warm-up of its own.
    merged = {**node, **{key: None for key in LENGTH_KEYS if key in node}}
    if option and any(key in run.schedule for key in FLOORS):
        merged.update({key: None for key in FLOORS if key in node})
    has_durations = run_option is not None or run.schedule["_target_"] == CustomConfig._target_
    length = replace(run.length, tokens_per_step=run.schedule.get("tokens_per_step"))
    skipped = []
    for key, value in own_keys(run.schedule).items():
        if key in (*LENGTH_KEYS, "scheduler", "step_every", "on_resize", "check_pace"):
            continue
        if key not in shared:
            if value is not None and value is not False and key != "tokens_per_step":
                skipped.append(spell(key, value))
        elif value is not None or key == "momentum":
            # A user's scheduler knows no "5%".
            converts = has_durations and not option
            if converts and key == "milestones":
                merged[key] = [length.any_steps(key, each) for each in value]
            else:
                merged[key] = length.any_steps(key, value) if converts and key in DURATIONS else value
    return merged, skipped
