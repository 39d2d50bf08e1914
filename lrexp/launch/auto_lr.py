"""Reads `lr=auto` and the keys that go with it, and refuses it where there can be no search."""

from collections.abc import Iterable, Sequence

from hydra.core.override_parser.types import Override, ValueType

from lrexp.config.overrides import parse_overrides
from lrexp.curves import values
from lrexp.curves.registry import SCHEDULES
from lrexp.errors import InputError, SettingError
from lrexp.store.commands import command_line, key_of
from lrexp.training.config import LEAST_TRIALS, MAX_SEED

# As a sweep over one value, which Hydra leaves to the sweeper. It would check a plain one against lr's type.
FOR_SWEEPER = "lr=choice(auto)"
RANGE_TESTS = [name for name, schedule in SCHEDULES.items() if schedule.is_range_test]


def _last(key: str, overrides: Iterable[str]) -> Override | None:
    found = parse_overrides(each for each in overrides if key_of(each) == key and "=" in each)
    return found[-1] if found else None


def _values(override: Override | None) -> list[object]:
    """The one value of an override, or those of its list. None are given for an interval or a glob."""
    if override is None:
        return []
    if not override.is_sweep_override():
        return [override.get_value_element_as_str().strip("'\"")]
    is_listed = override.is_discrete_sweep() and override.value_type != ValueType.GLOB_CHOICE_SWEEP
    return list(override.sweep_string_iterator()) if is_listed else []


def swept_schedules(overrides: Iterable[str]) -> list[str]:
    """The options that `schedule` is swept over. A glob is taken for `cosine`, which has the usual keys."""
    given = _last("schedule", overrides)
    return (list(map(str, _values(given))) or ["cosine"]) if given and given.is_sweep_override() else []


def is_auto(overrides: Iterable[str]) -> bool:
    """True if the last override of `lr` asks for a search."""
    peaks = [str(each).lower() for each in _values(_last("lr", overrides))]
    if "auto" in peaks and len(peaks) > 1:
        raise InputError("lr=auto cannot be listed with other peaks. Give lr=auto, or a list of numbers.")
    return peaks == ["auto"]


def check_command(
    flags: Sequence[str], overrides: Sequence[str], program: Sequence[str], is_sweep: bool
) -> None:
    """Refuses `lr=auto` with a range test or outside a sweep, and gives the right command."""
    schedules = [str(each) for each in _values(_last("schedule", overrides))]
    if set(schedules) & set(RANGE_TESTS):
        raise range_test_error(
            flags, overrides, program, [each for each in schedules if each not in RANGE_TESTS]
        )
    if not is_sweep:
        search = command_line("-m", *flags, *overrides, program=program)
        raise InputError(f"lr=auto searches with several jobs, so it needs -m:\n  {search}")


def range_test_error(
    flags: Sequence[str], overrides: Sequence[str], program: Sequence[str], others: Sequence[str]
) -> InputError:
    """The error for `lr=auto` with a range test. `others` are the sweep's remaining schedules."""
    kept = [each for each in overrides if key_of(each).partition(".")[0] not in ("schedule", "lr")]
    schedule = f"schedule={','.join(others) or 'cosine'}"
    search = command_line("-m", *flags, *kept, schedule, "lr=auto", program=program)
    return InputError(
        f"A range test has no peak to search for, and lr=auto needs none before it:\n  {search}"
    )


def read_trials(unless_typed: object, overrides: Sequence[str]) -> int:
    """The value of `trials`, which is one for the whole sweep."""
    given = _last("trials", overrides)
    if given is not None and given.is_sweep_override():
        raise InputError("trials cannot be swept. Give one number, the most jobs for each setting.")
    return values.whole("trials", unless_typed if given is None else given.value(), least=LEAST_TRIALS)


def listed_seeds(overrides: Sequence[str]) -> list[int] | None:
    """The seeds of a list such as `seed=3,4,5`, each once. None where no list is given."""
    given = _last("seed", overrides)
    if given is None or not given.is_sweep_override():
        return None
    seeds = list(map(str, _values(given)))
    if not seeds or not all(seed.isdecimal() and int(seed) <= MAX_SEED for seed in seeds):
        wrong = {"seed": (given.input_line or "").partition("=")[2]}
        raise SettingError(wrong, f"is no list of seeds. Give whole numbers from 0 to {MAX_SEED}.")
    return list(dict.fromkeys(map(int, seeds)))
