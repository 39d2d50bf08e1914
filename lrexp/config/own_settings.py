"""Makes the settings of the user's own trainer a job's defaults: for all keys that the user has not set."""

import gc
import json
from dataclasses import asdict, replace
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf

from lrexp.config.build import build_task
from lrexp.config.run_config import read_run_config
from lrexp.config.schemas import OwnOptimizerConfig, OwnScheduleConfig
from lrexp.config.targets import Node, group_node
from lrexp.errors import InputError, spell
from lrexp.store.records import BOOKKEEPING, JobSpec
from lrexp.tasks.building import TASK_KEYS, TaskRequest
from lrexp.tasks.own_optimizer import Recording
from lrexp.tasks.own_setup import OwnSetup
from lrexp.tasks.task import Task, own_setup
from lrexp.training.config import RunConfig

LENGTHS = ("steps", "epochs")
# The seed that each task's trainer had, by the task's keys. It saves building the task twice.
_OWN_SEEDS: dict[str, int] = {}


def task_request(config: RunConfig, spec: JobSpec, device: torch.device | None) -> TaskRequest:
    """What an adapter is told of this job."""
    keys = {key: getattr(config, key) for key in TASK_KEYS}
    keys["epochs"] = None if config.steps else config.epochs
    given = {key: getattr(config, key) for key in (*TASK_KEYS, "seed") if _is_set(key, spec)}
    return TaskRequest(config.seed, keys, given | {key: keys[key] for key in LENGTHS if key in given}, device)


def build_seeded(node: Node, request: TaskRequest) -> Task:
    """Builds the task with the job's seed. By default that is its trainer's, which only a build shows."""
    name, is_set = json.dumps(node, default=str), "seed" in request.given
    seed = request.seed if is_set or not request.follows_trainer else _OWN_SEEDS.get(name, request.seed)
    task = build_task(node, replace(request, seed=seed))
    own = own_setup(task)
    found: Any = own.settings.get("seed", request.seed) if own else request.seed
    if found == seed:
        return task
    # With a seed that is set, transformers was imported only in the build, too late to hand it over.
    if not is_set:
        seed = _OWN_SEEDS[name] = found
    del task, own
    gc.collect()
    return build_task(node, replace(request, seed=seed))


def search_start(cfg: DictConfig, spec: JobSpec) -> tuple[float, int]:
    """The `lr` and the `seed` of a job as they are once its task is built, at which `lr=auto` starts."""
    config = read_run_config(cfg)
    task = build_seeded(group_node(cfg, "task"), task_request(config, spec, None))
    config = with_own_settings(cfg, config, spec, own_setup(task))[1]
    return config.lr, config.seed


def with_own_settings(
    cfg: DictConfig, config: RunConfig, spec: JobSpec, own: OwnSetup | None
) -> tuple[DictConfig, RunConfig, JobSpec]:
    """The job's config and spec with the trainer's settings. The spec says which the user's keys replace."""
    if own is None:
        return cfg, config, spec
    if own.batches is None:
        return cfg, config, replace(spec, replaced=list(own.left_out))
    values = {key: value for key, value in own.settings.items() if not _is_set(key, spec)}
    values["follow_trainer"] = True
    if all(key in values and values[key] is None for key in LENGTHS):
        raise InputError(f"The task has no length, because {own.whose} settings give none. Give steps.")
    nodes = _own_nodes(spec, own)
    plain = OmegaConf.to_container(cfg)
    assert isinstance(plain, dict)
    new = OmegaConf.create(plain | values | nodes)
    OmegaConf.set_struct(new, True)
    OmegaConf.copy_cache(cfg, new)
    config = read_run_config(new)
    replaced = [*own.left_out, *_replaced(new, config, spec, own)]
    stored, choices = {**spec.config, **values, **nodes}, {**spec.choices, **dict.fromkeys(nodes, "own")}
    return new, config, replace(spec, config=stored, choices=choices, replaced=replaced)


def _is_set(key: str, spec: JobSpec) -> bool:
    """True if the user has set the key. Any of the lengths sets them all."""
    if key in LENGTHS:
        return any(spec.is_given(each) and spec.value(each) for each in (*LENGTHS, "tokens"))
    return spec.is_given(key)


def _own_nodes(spec: JobSpec, own: OwnSetup) -> dict[str, Any]:
    """The nodes of `optimizer=own` and `schedule=own`, unless the user has chosen other options."""
    if own.optimizer is None:
        return {}
    nodes, schedule = {}, own.optimizer.schedule

    def users(group: str, target: str) -> dict[str, Any] | None:
        """The group's keys that the user has set. None if another option is chosen."""
        node = spec.config[group]
        if node.get("_target_") == target:
            return {key: value for key, value in node.items() if value is not None}
        if spec.is_given(group) or spec.is_given(f"{group}._target_"):
            return None
        return {key: value for key, value in node.items() if spec.is_given(f"{group}.{key}")}

    if (keys := users("optimizer", OwnOptimizerConfig._target_)) is not None:
        nodes["optimizer"] = asdict(OwnOptimizerConfig()) | own.optimizer.keys | keys
        nodes["optimizer"]["name"] = own.optimizer.name
    defaults = asdict(OwnScheduleConfig())
    # A key such as schedule.warmup is one of the default schedule's, and so chooses it.
    if (keys := users("schedule", OwnScheduleConfig._target_)) is not None and keys.keys() <= defaults.keys():
        nodes["schedule"] = (
            defaults | keys | {"name": schedule.name if isinstance(schedule, Recording) else None}
        )
    return nodes


def _replaced(cfg: DictConfig, config: RunConfig, spec: JobSpec, own: OwnSetup) -> list[str]:
    """A sentence for each setting of the trainer's that the job does not have."""
    used = {key: getattr(config, key) for key in own.settings if key not in (*BOOKKEEPING, "seed")}
    length = next((key for key in LENGTHS if own.settings.get(key)), None)
    if config.steps and length == "epochs":
        used["epochs"] = None
    theirs = {key: own.settings[key] for key in used if key not in LENGTHS or key == length}
    found = []
    if (optimizer := own.optimizer) is not None:
        if cfg.optimizer._target_ == OwnOptimizerConfig._target_:
            keys = OmegaConf.to_container(cfg.optimizer)
            assert isinstance(keys, dict)
            theirs |= {f"optimizer.{key}": value for key, value in optimizer.keys.items()}
            used |= {f"optimizer.{key}": keys[key] for key in optimizer.keys}
        else:
            keys = ", ".join(spell(key, value) for key, value in optimizer.keys.items() if value is not None)
            name = optimizer.name.rpartition(".")[2] + (keys and f" with {keys}")
            found.append(f"optimizer={spec.choices.get('optimizer')} replaces {own.whose} {name}.")
        if cfg.schedule._target_ != OwnScheduleConfig._target_:
            name = f" ({optimizer.schedule.name})" if isinstance(optimizer.schedule, Recording) else ""
            found.append(f"schedule={spec.schedule} replaces {own.whose} schedule{name}.")
    other = (spell(key, value) for key, value in theirs.items() if used[key] != value)
    return found + [f"{own.whose[0].upper()}{own.whose[1:]} {each} is replaced." for each in other]
