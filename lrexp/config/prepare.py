"""Builds a job's `Trainer` from its config. Bad input stops the job here, before it trains."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from warnings import catch_warnings, simplefilter

import torch
from omegaconf import DictConfig, OmegaConf
from torch.optim import Optimizer

from lrexp.config.baselines import BaselineContext, find_baselines
from lrexp.config.build import build_optimizer, build_scheduler, schedule_warnings
from lrexp.config.ignored import early_floor_warnings, ignored_keys, ignores_peak
from lrexp.config.own_settings import LENGTHS, build_seeded, task_request, with_own_settings
from lrexp.config.resuming import changed_at, resume
from lrexp.config.targets import Node, group_node, node_for_length
from lrexp.curves.durations import RunLength
from lrexp.curves.registry import schedule_of
from lrexp.errors import IgnoredSetting, InputError, SettingError, suggest
from lrexp.stepping.scheduler import CurveScheduler
from lrexp.stepping.tracing import trace_scheduler
from lrexp.store.records import Baseline, JobSpec
from lrexp.store.run_folder import RunFolder
from lrexp.tasks.building import TaskRequest
from lrexp.training.checkpoint import ResumePoint
from lrexp.training.config import RunConfig
from lrexp.training.devices import pick_device
from lrexp.training.prepared_task import PreparedTask
from lrexp.training.state import TrainState
from lrexp.training.trainer import Trainer


@dataclass
class BuildCache:
    """The tasks and the baselines that have been built, so that the jobs of a stack share them."""

    tasks: dict[str, PreparedTask] = field(default_factory=dict)
    baselines: dict[str, list[Baseline]] = field(default_factory=dict)


def prepare(
    cfg: DictConfig,
    config: RunConfig,
    folder: RunFolder,
    spec: JobSpec,
    resume_point: ResumePoint | None,
    cache: BuildCache,
    slot: int | None,
) -> Trainer:
    """The job's Trainer. `cfg` is what Hydra composed, and `config` has its checked top-level keys."""
    _check_magnitudes(spec)
    device = pick_device(config.device, slot)

    # The task, whose data set the run's length
    task_node = group_node(cfg, "task")
    device = torch.device("cpu") if config.dry_run else device
    task_key, request = _cache_key(task_node, config.seed), task_request(config, spec, device)
    # The task of a user's trainer is built for one job's length and batches.
    if task_key not in cache.tasks or cache.tasks[task_key].objective.own is not None:
        cache.tasks.pop(task_key, None)
        cache.tasks[task_key] = PreparedTask(build_seeded(task_node, request), device)
    prepared = cache.tasks[task_key]
    prepared.origin = _origin(task_node, request)
    cfg, config, spec = with_own_settings(cfg, config, spec, prepared.objective.own)
    if prepared.objective.own is not None:
        for overrides in folder.path.glob("*/overrides.yaml"):  # beside the config that Hydra has saved
            OmegaConf.save(cfg, overrides.with_name("config.yaml"))
    _check_metric(config, prepared)
    optimizer_node, schedule = _nodes(cfg, config.length(prepared.train_rows))
    new_optimizer = partial(build_optimizer, optimizer_node, prepared, config.lr)
    state, warnings = _build_state(config, prepared, new_optimizer(), schedule)
    length, scheduler = state.length, state.scheduler
    warnings += _key_warnings(spec, schedule, optimizer_node, state)

    changed = {}
    if resume_point is not None:
        warnings += resume(resume_point, state, spec)
        fresh = new_optimizer()
        with schedule_warnings():
            from_start = trace_scheduler(build_scheduler(schedule, fresh, length), fresh, length.total_steps)
        changed = changed_at(resume_point, state, spec, from_start)
        # A resized run keeps its old warm-up, and the baselines get the same.
        if isinstance(scheduler, CurveScheduler) and schedule.get("warmup") is not None:
            schedule = {**schedule, "warmup": scheduler.saved_schedule().warmup_steps}

    names = config.baseline_names()
    baselines_key = _cache_key(task_node, optimizer_node, schedule, config.lr, length, names)
    if baselines_key not in cache.baselines:
        context = BaselineContext(cfg, schedule, length, new_optimizer)
        cache.baselines[baselines_key] = find_baselines(names, context)

    spec = replace(spec, warnings=warnings, changed_at=changed)
    return Trainer(state, folder, spec, cache.baselines[baselines_key], resume_point)


def state_without_weights(
    cfg: DictConfig, config: RunConfig, spec: JobSpec, prepared: PreparedTask, stand_in: Callable[[Any], Any]
) -> TrainState:
    """The state at step 0 of a job with this task, for tracing its rates."""
    if (own := prepared.objective.own) is not None:
        if prepared.origin != _origin(group_node(cfg, "task"), task_request(config, spec, None)):
            raise InputError("The job's trainer has other settings than the one that was built.")
        cfg, config, _ = with_own_settings(cfg, config, spec, own)
    node, schedule = _nodes(cfg, config.length(prepared.train_rows))
    with catch_warnings():
        simplefilter("ignore")  # The job shows them when it runs.
        optimizer = build_optimizer(node, prepared, config.lr)
        # The model is about to train, and a user's scheduler may write to its weights.
        for group in optimizer.param_groups:
            group["params"] = list(map(stand_in, group["params"]))
        return _build_state(config, prepared, optimizer, schedule)[0]


def _nodes(cfg: DictConfig, length: RunLength) -> tuple[Node, Node]:
    return node_for_length(cfg, "optimizer", length), node_for_length(cfg, "schedule", length)


def _build_state(
    config: RunConfig, prepared: PreparedTask, optimizer: Optimizer, schedule: Node
) -> tuple[TrainState, list[str]]:
    """The state at step 0, and the warnings of its scheduler."""
    with schedule_warnings() as caught:
        scheduler = build_scheduler(schedule, optimizer, config.length(prepared.train_rows))
    kind = schedule_of(schedule["_target_"])
    state = TrainState(config, prepared, optimizer, scheduler, kind is not None and kind.is_range_test)
    return state, [f"schedule.{w}" if isinstance(w, IgnoredSetting) else str(w) for w in caught]


def _origin(task_node: Node, request: TaskRequest) -> str:
    """Equal for the jobs whose trainers have the same settings and batches, whatever their lengths."""
    return _cache_key(
        task_node, {key: each for key, each in request.given.items() if key not in (*LENGTHS, "seed")}
    )


def _cache_key(*parts: Any) -> str:
    return json.dumps(parts, default=str)


def _key_warnings(spec: JobSpec, schedule: Node, optimizer: Node, state: TrainState) -> list[str]:
    """Warnings for the keys that have no effect, or probably not the one that was meant."""
    warnings, lr = list(map(str, ignored_keys(spec, schedule, optimizer, state))), state.config.lr
    if schedule_of(schedule["_target_"]) is None and "lr" in spec.typed:
        optimizers = [build_optimizer(optimizer, state.prepared, peak) for peak in (lr, lr * 2)]
        if ignores_peak(schedule, optimizers, state.length):
            warnings.append(str(IgnoredSetting("lr", lr, "this scheduler sets rates of its own")))
    return warnings + early_floor_warnings(schedule, state, in_sweep=spec.job is not None)


def _check_magnitudes(spec: JobSpec) -> None:
    largest = torch.finfo(torch.float32).max
    for key, value in spec.leaves().items():
        in_updates = key.partition(".")[0] in ("lr", "optimizer", "schedule")
        if in_updates and isinstance(value, int | float) and abs(value) > largest:
            raise SettingError({key: value}, f"does not fit into float32. Give at most {largest:.2g}.")


def _check_metric(config: RunConfig, prepared: PreparedTask) -> None:
    metric, known = config.metric, ["train_loss", *(f"val_{name}" for name in prepared.objective.names)]
    if not {metric, "val_loss"} <= set(known) and prepared.task.compute_loss is not None:
        if config.dry_run:
            return
        # Only validating shows which metrics it returns.
        known = ["train_loss", *prepared.untrained_scores(config.val_rows, config.workers)[0]]
    if metric not in known:
        raise SettingError({"metric": metric}, f"is not measured by this task. {suggest(metric, known)}")
