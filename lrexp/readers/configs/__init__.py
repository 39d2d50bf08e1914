"""The config systems, one file for each, and what they share: `--set`, `--steps` and the limit on length.

Every subclass of `ConfigSystem` that a file here defines is found by itself. A config is traced with our own
formulas, so its system is neither imported nor run.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse, islice
from typing import Any

import numpy as np

from lrexp.curves import values
from lrexp.errors import IgnoredSetting, InputError, SettingError, suggest
from lrexp.readers.parsing import console, shell, yaml_text
from lrexp.readers.parsing.names import pick
from lrexp.readers.reader import Reader, Score
from lrexp.readers.source import Source
from lrexp.trace import Trace, TracedConfig, rate_column

MAX_RATES = 10_000_000
# The value of a key that a config leaves open, which the user must then supply
AUTO = "auto"

Keys = dict[str, Any]
# Step -> learning rate, for one parameter group
Rate = Callable[[int], float]
# A line that a run logs: a row of a table, or a rate together with a step or a loss
LOGGED = re.compile(
    r"""[ \t]*\d[\d.e+-]*(?: +[\d.e+-]+)+ *$|"?\d[^\s,;]*[,;\t].*\d|"""
    r"(?![ \t]*#|.*[ \t]--\w)(?=.*(?<![-\w$])(?:lr|learning[_ ]rate)\W{1,4}\d)"
    r".*(?<![-\w$])(?:loss|step|global_step|iter|iteration|epoch)\W{1,4}\d",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Supplied:
    """The values for a config that come from outside its file."""

    # From `--steps` and `--set`. These win over the config's own values.
    steps: int | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    # From the run that the config is a baseline of. These only fill what the config leaves open.
    run_steps: int | None = None
    run_lr: float | None = None
    # The updates in an epoch: from `--set`, and from the run
    steps_per_epoch: int | None = None
    run_steps_per_epoch: int | None = None

    def known_settings(self, keys: Collection[str], stated: Collection[str] = ()) -> dict[str, object]:
        """The settings, which must be among `keys`. A path before a key, as in `params.lr`, is dropped.

        A setting may also clear one of the keys that the file has `stated`, with null.
        """
        for key, value in self.settings.items():
            if key.rpartition(".")[2] not in keys and not (key in stated and scalar(value) is None):
                raise SettingError({key: value}, f"is no key of this schedule. {suggest(key, keys)}")
        return {key.rpartition(".")[2]: scalar(value) for key, value in self.settings.items()}


@dataclass(frozen=True)
class Resolved:
    """A config's schedule, after its defaults and the supplied values have been filled in."""

    keys: Keys
    range_test: bool = False
    # As in `RateLog`
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    steps_per_epoch: int | None = None
    # True if `rates` and `length` count epochs, because the steps in one are unknown
    in_epochs: bool = False


class ConfigSystem(Reader):
    """One trainer's config, in JSON or YAML.

    Where the keys are at the top level, set the attributes and write `rates`. Otherwise override `resolve`.
    """

    score: int = Score.CONFIG_KEYS
    # Top-level keys that tell this system's config from any other
    marks: Collection[str] = ()
    # The keys that the rates depend on, with the system's defaults. `AUTO` for one that has none.
    defaults: Mapping[str, object]
    # Which of them are the length of the run and the peak rate
    length_key: str
    peak_key: str

    def detect(self, source: Source) -> bool:
        """True if the source is JSON or YAML with one of the `marks`."""
        if isinstance(source.document, dict):
            return any(key in source.document for key in self.marks)
        text = config_text(source)
        return source.json_error is None and yaml_text.has_key(text, self.marks) and not is_log(text)

    def read(self, source: Source, supplied: Supplied) -> TracedConfig:
        """The rate of every step of a config that this system has detected."""
        resolved = self.resolve(source, supplied)
        rates = {rate_column(group): rate for group, rate in enumerate(self.rates(resolved.keys))}
        steps = self.length(resolved.keys, supplied)
        names = tuple(rates) if source.column is None else (pick(list(rates), source.column),)
        if steps * len(names) > MAX_RATES:
            raise SettingError(
                {"steps": steps},
                f"is past the limit of {MAX_RATES:,} rates to trace. Give fewer with --steps.",
            )
        traced = np.stack([np.fromiter(map(rates[name], range(steps)), np.float64, steps) for name in names])
        return TracedConfig(
            self.name,
            Trace.from_start(traced, steps),
            names,
            steps,
            unit="epoch" if resolved.in_epochs else "step",
            steps_per_epoch=resolved.steps_per_epoch,
            range_test=resolved.range_test,
            notes=(*resolved.notes, *resolved.warnings),
            warnings=resolved.warnings,
            keys=resolved.keys,
            stated_peak=self.peak(resolved.keys) if len(names) == len(rates) else None,
            ignored=tuple(self.ignored(resolved.keys)),
        )

    def document(self, source: Source) -> Mapping[str, Any]:
        """The config's top-level keys and values. Pass a value through `scalar` before using it."""
        config = source.document if isinstance(source.document, dict) else yaml_text.top_level(source.text)
        if not any(key in config for key in self.marks):
            raise InputError(f"it has no rates: {self.title}'s keys are not at its top level")
        return config

    def resolve(self, source: Source, supplied: Supplied) -> Resolved:
        """Each key's value: from `--steps` or `--set`, the config, the defaults or the run, in this order."""
        config = self.document(source)
        keys = {key: scalar(config.get(key, default)) for key, default in self.defaults.items()}
        keys.update(supplied.known_settings(keys))
        if supplied.steps is not None:
            keys[self.length_key] = supplied.steps
        for key, value in ((self.length_key, supplied.run_steps), (self.peak_key, supplied.run_lr)):
            if keys[key] == AUTO and value is not None:
                keys[key] = value
        refuse_open(keys, self.length_key)
        return Resolved(keys)

    def rates(self, keys: Keys) -> Sequence[Rate]:
        """A function from step to rate for each parameter group. Check the keys with `curves.values`."""
        raise NotImplementedError

    def length(self, keys: Keys, supplied: Supplied) -> int:
        """The number of steps to trace."""
        return values.whole(self.length_key, keys[self.length_key])

    def peak(self, keys: Keys) -> float | None:
        """The peak that the config states for its highest parameter group, if any."""
        return values.as_float(keys[self.peak_key])

    def ignored(self, keys: Keys) -> Iterable[IgnoredSetting]:
        """The keys that are set and have no effect on the rates, each with the reason."""
        return ()


def scalar(value: object) -> object:
    """The number, boolean, None or list that a text stands for. `--set`, JSON and YAML all give text."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = value[1:-1].split(",")
    if isinstance(value, dict):
        return {key: scalar(each) for key, each in value.items()}
    if isinstance(value, list):
        return [scalar(each.strip("[ ") if isinstance(each, str) else each) for each in value]
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if word in ("true", "false", "null", "none", "~", "", AUTO):
        return {"true": True, "false": False, AUTO: AUTO}.get(word)
    number = values.as_float(value)
    if np.isnan(number):
        return value.strip()
    return int(number) if number.is_integer() and abs(number) < 1e18 else number


def is_open(value: object) -> bool:
    """True for `AUTO`, and for a value that only a shell or a template could fill in."""
    return isinstance(value, str) and (value in (AUTO, "???") or "$" in value or "`" in value)


def refuse_open(keys: Keys, length_key: str) -> None:
    """Raises an error if any key is open, with the options that would fill each."""
    left = {key: value for key, value in keys.items() if is_open(value)}
    named, ways = [], []
    for key, value in left.items():
        variables = list(dict.fromkeys(re.findall(r"\$\{([A-Za-z_][\w.]*)\}", value)))
        given = "under a condition, or in several ways" if value == shell.UNDECIDED else ""
        why = " and ".join(f"${name}" for name in variables) or (given and f"given {given}")
        named.append(f"{key} ({why})" if why else key)
        ways.append("--steps N" if key == length_key else f"--set {key}=VALUE")
    if left:
        absent = ' ("auto" or absent)' if AUTO in left.values() else ""
        raise InputError(f"it leaves {' and '.join(named)} open{absent}. Add {' '.join(ways)}")


def refuse_untraced(config: Keys, known: Collection[str], pattern: str, supplied: Supplied) -> None:
    """Refuses the unknown keys that are set and match the pattern of those that may change the rates."""
    stated = {key: scalar(supplied.settings.get(key, x)) for key, x in config.items() if key not in known}
    if found := {key: value for key, value in stated.items() if value and re.search(pattern, key)}:
        raise SettingError(
            found,
            f"may change the rates, and {'are' if len(found) > 1 else 'is'} not traced. Name the run's log "
            f"instead, or trace the rest with {' '.join(f'--set {key}=null' for key in found)}",
        )


def whole_document(source: Source) -> Keys:
    """A JSON or YAML config with its nested values. Pass a value through `scalar` before using it."""
    return dict(source.document) if isinstance(source.document, dict) else yaml_text.nested(source.text)


def script_keys(source: Source, supplied: Supplied, main: str) -> tuple[Keys, Supplied]:
    """A launch script's flags, and the supplied values for them. A setting may also name a shell variable."""
    settings = {key.lstrip("-"): value for key, value in supplied.settings.items()}
    variables = settings.keys() & shell.variables(source.text)
    flags = shell.flags(source.text, {name: settings[name] for name in variables}, main)
    others = {key: value for key, value in settings.items() if key not in variables or key in flags}
    return flags, replace(supplied, settings=others)


def config_text(source: Source) -> str:
    """The text to search for keys or flags. `free_text` is empty where a line of them passes for a header."""
    is_short = source.document is None and len(source.text) <= yaml_text.MAX_CHARACTERS
    return source.text if is_short else source.free_text


def is_log(text: str) -> bool:
    """True if the text has lines that a run logs. A log often starts with its config or its command line."""
    lines = (line[:500] for line in text[: 2 * yaml_text.MAX_CHARACTERS].splitlines())
    printed = list(filterfalse(console.CONFIG_LINE.match, lines))
    if len(list(islice(filter(LOGGED.match, printed), 2))) == 2:
        return True
    return console.console_table("\n".join(printed), None, with_metrics=False) is not None
