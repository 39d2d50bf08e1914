"""lrexp's own schedules: a Hydra config, the overrides of `lrexp run`, and a constructor call."""

import re
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from lrexp.curves.durations import RunLength
from lrexp.curves.registry import SCHEDULES
from lrexp.curves.spelling import changed_keys, constructor_call, schedule_overrides
from lrexp.errors import spell
from lrexp.readers.configs import Keys
from lrexp.readers.configs.hydra import EPOCH, Hydra
from lrexp.store.commands import command_line
from lrexp.trace import TracedConfig
from lrexp.translation.features import Features, Phase, tidy
from lrexp.translation.targets import KeyForm, Target

FALLS = ("linear", "cosine", "sqrt")


class Lrexp(Target):
    """YAML with `lr`, `steps` and a `schedule` node."""

    name = "lrexp"
    system = Hydra()
    takes_epochs = has_every_shape = True

    def forms(self, features: Features) -> list[KeyForm]:
        def decay(f: Features) -> int | None:
            return None if f.end == f.steps else f.end - f.warmup

        def last(f: Features) -> int:
            return f.steps - f.decay_from

        def trapezoid(rise: str, fall: str, f: Features) -> list[Keys]:
            each = [Phase(f.warmup, 1, rise), Phase(f.decay_from - f.warmup, None)]
            each += [Phase(f.end - f.decay_from, f.floor_ratio, fall), Phase(f.steps - f.end, None)]
            return _phases([phase for phase in each if phase.steps])

        def schedule_steps(past_floor: int) -> Keys:
            def length(f: Features) -> int | None:
                return None if f.end + past_floor == f.steps else f.end + past_floor

            return {"start_factor": 0.0, "schedule_steps": length}

        unfloored = {"min_lr": None}
        roots = {"timescale": lambda f: None if f.timescale == f.warmup else f.timescale}
        drops = {"gamma": lambda f: f.gamma, "staircase": lambda f: f.staircase and f.warmup > 0}
        timings: list[Keys] = [{"milestones": list(features.drops)}] if features.drops else []
        timings.insert(0 if len(features.drops) > 2 else 1, {"every": lambda f: f.every})
        cycles = {
            "cycle": lambda f: f.cycle,
            "cycle_mult": lambda f: f.cycle_mul,
            "cycle_decay": lambda f: f.cycle_decay,
        }
        one_cycle = {"momentum": None, "min_lr": lambda f: f.floor}
        range_test = {"start_lr": lambda f: f.start, "end_lr": lambda f: f.peak}
        start = {"start_factor": lambda f: f.start_ratio if f.warmup else 1}
        turns = {"phases": _phases(features.phases), "start_factor": features.first_share, "staircase": False}
        # DeepSpeed's warm-up runs one step late.
        late = {"warmup": lambda f: max(f.warmup - 1, 2), "start_factor": lambda f: f.start_ratio}
        return [
            _form("constant", "constant", **unfloored),
            _form("cosine", "cosine", decay=decay),
            _form("linear", "linear onecycle", decay=decay),
            *(_form("onecycle", "onecycle", shape=shape, **one_cycle) for shape in FALLS[:2]),
            *(_form("wsd", f"wsd {shape}", decay=last, shape=shape) for shape in FALLS),
            _form("polynomial", "polynomial", decay=decay, power=lambda f: f.power),
            _form("exponential", "exponential", decay=decay),
            *(_form("inverse_sqrt", "inverse_sqrt", **roots, **floor) for floor in (unfloored, {})),
            *(
                _form("step", "step", **drops, **each, **floor)
                for floor in (unfloored, {})
                for each in timings
            ),
            _form("restarts", "restarts", **cycles),
            *(
                _form(name, shape, warmup_type=ramp, **late, **floor)
                for ramp in ("log", "linear")
                for name, shape, floor in (
                    ("deepspeed_cosine", "cosine", {}),
                    ("deepspeed_warmup", "constant", unfloored),
                    ("deepspeed_decay", "linear", unfloored),
                )
            ),
            *(
                _form("phases", f"wsd onecycle {fall}", phases=partial(trapezoid, rise, fall), **start)
                for rise in FALLS[:2]
                for fall in FALLS
            ),
            *(_form("rangetest", "", mode=mode, **range_test) for mode in ("exp", "linear")),
            _form("maxtext", "", **schedule_steps(1)),
            _form("maxtext_original", "", **schedule_steps(0)),
            _form("maxtext_duplicate_peak", "", warmup=lambda f: f.warmup + 1, **schedule_steps(1)),
            _form("inverse_sqrt", "", **roots, decay=lambda f: max(last(f), 0)),
            # Drops by unequal factors, and cycles that are no cosines
            *([_form("phases", "step restarts", **turns)] if features.phases else []),
        ]

    def can_write(self, config: TracedConfig) -> bool:
        return super().can_write(config) and "schedule" in (config.keys or {})

    def config(self, keys: Keys) -> Keys:
        schedule = {"_target_": keys["schedule"].target, **changed_keys(keys["schedule"])}
        epoch = {EPOCH: keys[EPOCH]} if f"{EPOCH}=" in _call(keys) else {}
        return {"lr": tidy(keys["lr"]), "steps": keys["steps"], "schedule": schedule | epoch}

    def json_extras(self, keys: Keys) -> Keys:
        return {"overrides": overrides(keys)}

    def usage(self, keys: Keys) -> list[str]:
        return [
            f"To run it: {command_line(*overrides(keys))}",
            f"In your own loop, with {spell('lr', tidy(keys['lr']))} in the optimizer: {_call(keys)}",
        ]


def overrides(keys: Keys) -> list[str]:
    """The arguments with which `lrexp run` follows these keys. They are not quoted for a shell."""
    name, *own = (re.sub(r"=0\.0$", "=0", each) for each in schedule_overrides(keys["schedule"]))
    # A run that trains takes its epoch from its data.
    epoch = ["dry_run=true", f"{EPOCH}={keys[EPOCH]}"] if f"{EPOCH}=" in _call(keys) else []
    return [name, spell("lr", tidy(keys["lr"])), f"steps={keys['steps']}", *own, *epoch]


def _form(name: str, shapes: str, **own: Any) -> KeyForm:
    """The schedule of this name. Each of `own` is a key's value, or a function that gives it."""
    known = {key.name for key in fields(SCHEDULES[name])}

    def keys(f: Features) -> Keys:
        given: Keys = {"warmup": f.warmup, "start_factor": f.start_ratio} if f.warmup else {"warmup": 0}
        given |= {"min_lr": f.floor or None, "staircase": f.staircase}
        given |= {key: each(f) if callable(each) else each for key, each in own.items()}
        schedule = SCHEDULES[name](**{key: each for key, each in given.items() if key in known})
        return {"schedule": schedule, "lr": f.peak, "steps": f.steps, EPOCH: f.steps_per_epoch}

    return KeyForm(keys, tuple(shapes.split()))


def _phases(phases: Sequence[Phase]) -> list[Keys]:
    """The value of the key `phases`."""
    listed = ({"length": x.steps, "to": x.to, "shape": x.shape} for x in phases)
    return [{key: x for key, x in phase.items() if x not in (None, "linear")} for phase in listed]


def _call(keys: Keys) -> str:
    return constructor_call(keys["schedule"], RunLength(keys["steps"], keys[EPOCH]))
