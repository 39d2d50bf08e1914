"""The config of a job that runs the user's own program: its keys, and the rates that they ask for."""

from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from lrexp.config.job_config import JobConfig
from lrexp.config.schemas import PROGRAM_KEYS, OwnScheduleConfig
from lrexp.config.targets import Node, check_keys, group_node, own_keys, resolved
from lrexp.curves.curve import Curve, Schedule
from lrexp.curves.durations import RunLength
from lrexp.curves.registry import schedule_of
from lrexp.curves.spelling import constructor_call
from lrexp.errors import IgnoredSetting, InputError, SettingError
from lrexp.store.records import Baseline
from lrexp.trace import Floats
from lrexp.training.config import MAX_STEPS, RunConfig


@dataclass(frozen=True)
class ScheduleRates:
    """The rates of a schedule's highest group, and the Python that builds its scheduler, if that is ours."""

    rates: Floats
    constructor: str | None
    warnings: list[str]


class ProgramConfig(JobConfig):
    """What `execution/program_job.py` asks of a config. Only somebody else's scheduler loads torch."""

    def run_config(self) -> RunConfig:
        """The keys that a program shares with a task, checked. `lr` is lrexp's default where it is unset."""
        if self._run_config is None:
            keys = {key: resolved(self.cfg, key) for key in PROGRAM_KEYS}
            self._run_config = RunConfig(**{key: value for key, value in keys.items() if value is not None})
        return self._run_config

    @property
    def lr(self) -> float | None:
        """The peak. None stands for the program's own."""
        return None if self.cfg.lr is None else self.run_config().lr

    @property
    def is_own(self) -> bool:
        """True if the program keeps its own curve."""
        return bool(self.cfg.schedule.get("_target_") == OwnScheduleConfig._target_)

    def check_schedule(self) -> None:
        """Refuses what no program can be driven along."""
        option = schedule_of(self.cfg.schedule.get("_target_"))
        if option is not None and option.is_range_test:
            raise InputError(
                "A range test needs the loss of every update, which a program does not show. "
                "Search for the peak with -m lr=auto."
            )
        if option is None:
            return
        # The length and the peak are not known yet. An error that depends on neither comes before any job.
        keys, errors = self.run_config(), []
        for steps, lr in ((1000, 1.0), (MAX_STEPS, 1000.0)):
            try:
                self._formula(option, self.lr or lr, RunLength(keys.steps or steps, keys.steps_per_epoch))
            except SettingError as error:
                errors.append(error)
        if len(errors) == 2 and str(errors[0]) == str(errors[1]):
            raise errors[0]

    def curve(self, lr: float, length: RunLength, updates: int) -> ScheduleRates:
        """The schedule's rates for a run of this length, and on to so many updates if those are more."""
        option = schedule_of(self.cfg.schedule.get("_target_"))
        if option is None:
            return self._traced(self._schedule(lr, length), lr, length)
        schedule, curve = self._formula(option, lr, length)
        steps = range(max(length.total_steps, updates) + 1)
        warnings = [f"schedule.{w}" if isinstance(w, IgnoredSetting) else str(w) for w in curve.warnings]
        rates = np.fromiter((curve.rate(step, lr) for step in steps), float)
        return ScheduleRates(rates, constructor_call(schedule, length), warnings)

    def _formula(self, option: type[Schedule], lr: float, length: RunLength) -> tuple[Schedule, Curve]:
        """One of lrexp's schedules, and its curve. The momentum is left to the program."""
        node = self._schedule(lr, length)
        check_keys("schedule", node)
        names = {each.name for each in fields(option)}
        keys = {key: value for key, value in own_keys(node).items() if key in names}
        try:
            schedule = option(**keys | ({"momentum": None} if "momentum" in names else {}))
            return schedule, schedule.curve(length, [lr])
        except SettingError as error:
            raise error.under("schedule") from error

    def baselines(self, names: list[str], lr: float, length: RunLength) -> list[Baseline]:
        """The schedule options, runs, logs or configs of these names."""
        from lrexp.config.baselines import BaselineContext, find_baselines  # loads torch

        schedule = self._schedule(lr, length)
        context = BaselineContext(self._with(lr, length), schedule, length, partial(_optimizer, lr))
        return find_baselines(names, context)

    def _with(self, lr: float, length: RunLength) -> Any:
        """A copy of the config with the peak and the length, to which the schedule may refer."""
        cfg = self.cfg.copy()
        cfg.lr, cfg.steps = lr, length.total_steps
        return cfg

    def _schedule(self, lr: float, length: RunLength) -> Node:
        node = group_node(self._with(lr, length), "schedule")
        for key in ("total_steps", "steps_per_epoch"):
            if node.get(key) not in (None, getattr(length, key)):
                way_out = "steps" if key == "total_steps" else key
                raise SettingError(
                    {f"schedule.{key}": node[key]}, f"is not the run's. Give {way_out} instead."
                )
        return node

    def _traced(self, node: Node, lr: float, length: RunLength) -> ScheduleRates:
        from lrexp.config.build import build_scheduler, schedule_warnings  # loads torch
        from lrexp.stepping.tracing import trace_scheduler

        optimizer = _optimizer(lr)
        with schedule_warnings() as caught:
            scheduler = build_scheduler(node, optimizer, length)
        rates = trace_scheduler(scheduler, optimizer, length.total_steps).rates[0]
        return ScheduleRates(rates, None, list(map(str, caught)))


def _optimizer(lr: float) -> Any:
    import torch

    return torch.optim.AdamW([torch.zeros(1, requires_grad=True)], lr=lr)
