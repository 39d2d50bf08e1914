"""The torch scheduler of each schedule in `lrexp.curves`, under the schedule's class name.

A scheduler's keyword arguments, their defaults and its `help()` come from the schedule's keys.
"""

import inspect
from dataclasses import KW_ONLY, dataclass, fields
from inspect import Parameter
from typing import TYPE_CHECKING, Any

from torch.optim import Optimizer

from lrexp.curves import (
    constant,
    cosine,
    deepspeed,
    exponential,
    inverse_sqrt,
    linear,
    maxtext,
    onecycle,
    phases,
    planner,
    polynomial,
    rangetest,
    restarts,
    step,
    wsd,
)
from lrexp.curves.curve import Schedule
from lrexp.curves.keys import description
from lrexp.curves.registry import SCHEDULES
from lrexp.stepping.scheduler import CurveScheduler
from lrexp.stepping.wrappers import EpochPaced as EpochPaced
from lrexp.stepping.wrappers import WarmedUp as WarmedUp

_HELP = """{summary}

Args:
    optimizer: the optimizer to schedule. Each parameter group's `lr` is its peak.
    total_steps: the number of optimizer updates in the whole run
    steps_per_epoch: the updates in an epoch, for a key that counts in epochs
    last_epoch: as in torch, the step of the last update that has been made
{keys}
    check_pace: warn if the scheduler is not stepped once for each update

Example:
    scheduler = {target}(optimizer, total_steps=1000, steps_per_epoch=50)
    for batch in batches:
        ...
        optimizer.step()
        scheduler.step()
"""


def _signature(schedule: type[Schedule]) -> inspect.Signature:
    """The signature of `CurveScheduler.__init__`, with the schedule's keys in place of `**keys`."""
    base = inspect.signature(CurveScheduler.__init__)
    *parameters, check_pace, _ = base.parameters.values()
    for key in fields(schedule):
        default = getattr(schedule(), key.name)
        default = tuple(default) if isinstance(default, list) else default
        parameters.append(Parameter(key.name, Parameter.KEYWORD_ONLY, default=default, annotation=key.type))
    return base.replace(parameters=[*parameters, check_pace])


def _scheduler_class(schedule: type[Schedule]) -> type[CurveScheduler]:
    """A subclass of `CurveScheduler` that follows this schedule, and has its keys in its signature."""

    def __init__(self: CurveScheduler, *args: Any, **kwargs: Any) -> None:
        super(made, self).__init__(*args, **kwargs)

    signature = _signature(schedule)
    vars(__init__)["__signature__"] = signature
    __init__.__annotations__ = {p.name: p.annotation for p in list(signature.parameters.values())[1:]}
    __init__.__qualname__ = f"{schedule.__name__}.__init__"
    doc = _HELP.format(
        summary=inspect.getdoc(schedule),
        keys="\n".join(f"    {key.name}: {description(key)}" for key in fields(schedule)),
        target=schedule.target,
    )
    members = {"__init__": __init__, "__doc__": doc, "__module__": __name__, "_schedule_class": schedule}
    made: Any = type(schedule.__name__, (CurveScheduler,), members)
    return made  # type: ignore[no-any-return]


globals().update({schedule.__name__: _scheduler_class(schedule) for schedule in SCHEDULES.values()})


if TYPE_CHECKING:
    # Editors and type checkers do not run the code above. As dataclasses, these give them the same arguments.
    # `unsafe_hash` says that they are hashable, as schedulers are. A new schedule works without an entry
    # here, but an editor then does not list its arguments.

    @dataclass(eq=False)
    class _Scheduler(CurveScheduler):
        optimizer: Optimizer
        total_steps: int
        steps_per_epoch: int | None = None
        last_epoch: int = -1
        _: KW_ONLY
        check_pace: bool = True

    @dataclass(unsafe_hash=True)
    class Cosine(cosine.Cosine, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class Constant(constant.Constant, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class Linear(linear.Linear, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class WSD(wsd.WSD, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class OneCycle(onecycle.OneCycle, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class RangeTest(rangetest.RangeTest, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class Polynomial(polynomial.Polynomial, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class Exponential(exponential.Exponential, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class InverseSqrt(inverse_sqrt.InverseSqrt, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class Step(step.Step, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class Restarts(restarts.Restarts, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class Phases(phases.Phases, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class PlannerLegacy(planner.PlannerLegacy, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class PlannerCosine(planner.PlannerCosine, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class MaxText(maxtext.MaxText, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class MaxTextOriginal(maxtext.MaxTextOriginal, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class MaxTextDuplicatePeak(maxtext.MaxTextDuplicatePeak, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class MaxTextWSD(maxtext.MaxTextWSD, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class DeepSpeedCosine(deepspeed.DeepSpeedCosine, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class DeepSpeedWarmup(deepspeed.DeepSpeedWarmup, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class DeepSpeedDecay(deepspeed.DeepSpeedDecay, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class DeepSpeedOneCycle(deepspeed.DeepSpeedOneCycle, _Scheduler): ...

    @dataclass(unsafe_hash=True)
    class DeepSpeedRangeTest(deepspeed.DeepSpeedRangeTest, _Scheduler): ...

    def __getattr__(name: str) -> type[CurveScheduler]: ...
