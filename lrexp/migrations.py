"""All that lrexp knows of what earlier releases stored. The rest of the code knows today's formats only.

Each section is for what one release wrote. A field that was added later needs nothing here if its default
says "unknown": a spec's `changed_at` and `given`, and the groups' peaks in a scheduler's state.
"""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Fields = dict[str, Any]


class Attributes:
    """Takes the place of a private class or function that an old pickle names. It only holds attributes."""


def _private(module: str, *names: str) -> dict[str, str]:
    return {f"lrexp.{module}.{name}": "lrexp.migrations.Attributes" for name in names}


# Written by the release of tests/fixtures/format-1


_NAMES_1 = {
    "lrexp.app.custom.EpochPaced": "lrexp.schedulers.EpochPaced",
    "lrexp.traces.causes.Cause": "lrexp.analysis.causes.Cause",
    "lrexp.traces.compare.Comparison": "lrexp.analysis.compare.Comparison",
    "lrexp.traces.trace.Trace": "lrexp.trace.Trace",
    "lrexp.training.digits.accuracy": "lrexp.tasks.digits.accuracy",
    "lrexp.training.task.Task": "lrexp.tasks.task.Task",
    **_private("curves.course", "Course", "_momentum", "_rate"),
    **_private("curves.deepspeed", "_from_first_rate", "_from_start"),
    **_private("curves.durations", "Clock"),
    **_private("curves.native", "Constant", "Cosine", "Linear", "OneCycle", "RangeTest", "WSD"),
    **_private("curves.native", "counter_cycle", "cycle_height", "one_cycle", "sweep_up", "warm_hold_decay"),
    **_private("curves.resizing", "Build", "Timetable", "_place"),
    **_private("stepping.pace", "Pace"),
}


def scheduler_state_2(old: Fields) -> Fields:
    """Upgrades a scheduler's `state_dict()`. Format 2 has no dict among its values, and a [peak, rate] pair
    for each parameter group. Format 1 knows only the highest peak, which becomes one pair without a rate.
    """
    stretch = old["stretch"]
    if isinstance(stretch, Mapping):
        stretch = [stretch["step"], stretch["place"], stretch["total_steps"]]
    return {**old, "peak": [[old["peak"], None]], "stretch": stretch}


_DEEPSPEED_ATTRIBUTES_1 = {
    "_growth": "step_rate",
    "_highs": "max_lrs",
    "_kind": "warmup_type",
    "_lows": "min_lrs",
    "_momentum_decay": "decay_mom_rate",
    "_peaks": "org_lrs",
    "_rate_decay": "decay_lr_rate",
    "_size": "step_size",
    "_staircase": "staircase",
    "_start": "warmup_min_ratio",
    "_warmup": "warmup_num_steps",
}


def pickled_deepspeed_scheduler(stored: Mapping[str, Any]) -> Fields:
    """The attributes of a pickled DeepSpeed drop-in, under DeepSpeed's names."""
    if not ("_warmup" in stored or "_lows" in stored):
        return dict(stored)
    new = {_DEEPSPEED_ATTRIBUTES_1.get(name, name): value for name, value in stored.items()}
    if "_growth" in stored:
        new["min_lr"] = new.pop("min_lrs")
    if "_total" in stored:
        new["total_num_steps"] = _int_if_whole(new.pop("_total"))
    if "_floor" in stored:
        new["cos_min_ratio"] = new.pop("_floor").ratio
    if "_cycle" in stored:
        cycle, momenta = new.pop("_cycle"), new.pop("_momenta")
        new |= {
            "first_step_size": cycle.up,
            "second_step_size": cycle.down,
            "first_stair_count": cycle.up_stairs,
            "second_stair_count": cycle.down_stairs,
            "decay_step_size": _int_if_whole(cycle.decay_size),
            "cycle_momentum": bool(momenta),
            "min_moms": [(low, 0.99) for low, _ in momenta],
            "max_moms": [(high, 0.99) for _, high in momenta],
        }
    return new


def _int_if_whole(steps: float) -> float:
    return int(steps) if float(steps).is_integer() else steps


# Written by the releases of tests/fixtures/format-1 and format-2

_TARGETS_2 = {
    "lrexp.app.custom.build": "lrexp.config.custom.build",
    "lrexp.app.start.Start": "lrexp.launch.callback.ClaimFolder",
    "lrexp.training.digits.digits": "lrexp.tasks.digits.digits",
    "lrexp.training.text.text": "lrexp.tasks.text.text",
}
_NAMES_2 = {
    "lrexp.compat.maxtext._at_step": "lrexp.migrations.rate_at_step",
    **_private("stepping.rate_check", "_Shared"),
}
# A pickled scheduler held all its private attributes. These are they, in both releases.
_PRIVATE_ATTRIBUTES_2 = {
    *("_build", "_built_on_checkpoint", "_built_peaks", "_built_spec", "_check", "_curve", "_displaced"),
    *("_displaced_at", "_found", "_found_loaded", "_in_sequence", "_inactive", "_initial_settings"),
    *("_loaded_at", "_loaded_settings", "_momentum_key", "_pace", "_peaks", "_peaks_lost", "_replaced_peaks"),
    *("_resting", "_saved_schedule", "_spec", "_timetable", "_updating", "_was_active", "_was_in_charge"),
}


def with_current_targets(config: Any) -> Any:
    """A copy of a stored config, in plain dicts and lists, in which every `_target_` has today's name."""
    if isinstance(config, list):
        return [with_current_targets(each) for each in config]
    if not isinstance(config, Mapping):
        return config
    new = {key: with_current_targets(value) for key, value in config.items()}
    if isinstance(target := new.get("_target_"), str):
        new["_target_"] = _TARGETS_2.get(target, target)
    return new


def checkpoint(stored: Mapping[str, Any]) -> Fields:
    """A checkpoint, with the fields that these releases did not write.

    They kept frozen weights in `model`, and saved no hidden state. Which of it is `unsaved` is unknown: None.
    """
    hidden: Fields = {"values": {}, "unsaved": None, "lost": []}
    return {"frozen": {}, "hidden": hidden, "training_weights": {}, "objective": {}, **stored}


def pickled_scheduler(stored: Mapping[str, Any]) -> Fields:
    """What a pickle holds of one of `lrexp.schedulers`, as `CurveScheduler.__getstate__` gives it today."""
    if "_peaks" not in stored:
        return dict(stored)
    built = _renamed(stored.get("_built_spec") or stored["_build"], clock="length", option="schedule")
    curve = _renamed(stored.get("_saved_schedule") or stored["_timetable"])
    stretch = curve["stretch"] and _renamed(curve["stretch"], place="position")
    length = {key: getattr(built["length"], key) for key in ("total_steps", "steps_per_epoch")}
    return {
        "keys": {**length, "check_pace": stored["_pace"] is not None, **vars(built["schedule"])},
        "curve": {**curve, "stretch": stretch},
        "built_peaks": list(built["peaks"]),
        "peaks": list(stored["_peaks"]),
        "lr_scales": stored.get("_scales", []),  # These releases did not apply them.
        "inactive": stored.get("_inactive", stored.get("_resting")),
        "in_sequence": stored["_in_sequence"],
        "attributes": {name: stored[name] for name in stored if name not in _PRIVATE_ATTRIBUTES_2},
    }


def pickled_planner_scheduler(stored: Mapping[str, Any]) -> Fields:
    """The attributes of a pickled Diffusion-Planner drop-in, as plain values."""
    new = dict(stored)
    if "_floor" in new:
        new["_eta_min"] = new.pop("_floor").absolute
    return new


def pickled_warmed_up(stored: Mapping[str, Any]) -> Fields:
    """The attributes of a pickled `WarmedUp`, as plain values."""
    new = dict(stored)
    if "_warmup" in new:
        warmup = new.pop("_warmup")
        new["_warmup_steps"], new["_start_factor"] = warmup.steps, warmup.start_factor
    return new


def rate_at_step(rate: Callable[[int, float], float], peak: float, step: Any) -> float:
    """The function that a pickle of MaxText's schedule calls."""
    return rate(int(step), peak)


def _renamed(old: object, **new_names: str) -> Fields:
    return {new_names.get(name, name): value for name, value in vars(old).items()}


# Old names. Pickle and Hydra import them by themselves, so they have to be importable.

ALIASES = _NAMES_1 | _NAMES_2 | _TARGETS_2


def old_names(module: str) -> Callable[[str], object]:
    """A `__getattr__` for a module that has lost names, which imports them on first use."""

    def find(name: str) -> object:
        if f"{module}.{name}" not in ALIASES:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, new_name = ALIASES[f"{module}.{name}"].rpartition(".")
        return getattr(import_module(home), new_name)

    return find


class _RemovedModules:
    """An importer for the modules in `ALIASES` that no longer exist. Python asks it last."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.startswith("lrexp.") and any(old.startswith(f"{name}.") for old in ALIASES):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = old_names(module.__name__)


def make_old_names_importable() -> None:
    sys.meta_path.append(_RemovedModules())
