"""The config systems, one file for each, and what they share: `--set`, `--steps` and the limit on length.

Every subclass of `ConfigSystem` that a file here defines is found by itself. A config is traced with our own
formulas or with torch's own classes, so its system is neither imported nor run.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache
from itertools import filterfalse, islice
from typing import Any

import hjson
import numpy as np

from lrexp.curves import values
from lrexp.errors import IgnoredSetting, InputError, SettingError, suggest
from lrexp.readers.parsing import console, hydra_defaults, shell, yaml_text
from lrexp.readers.parsing.names import RATE_WORD, pick
from lrexp.readers.reader import Reader, Score
from lrexp.readers.source import Source
from lrexp.trace import Trace, TracedConfig, rate_column

# With more rates than this, in all groups, a run is traced at every 100th step, or every 1,000th, and so on.
MAX_RATES = 10_000_000
MAX_STEPS = 10**12
# The value of a key that a config leaves open, which the user must then supply
AUTO = hydra_defaults.OPEN
# The way out wherever a config does not determine its rates
PREVIEW = "To see the rates of the program itself, run lrexp watch --preview -- COMMAND"

Keys = dict[str, Any]
# Step -> learning rate, for one parameter group
Rate = Callable[[int], float]
# A line that a run logs: a row of a table, or a rate together with a step or a loss
LOGGED = re.compile(
    r"""[ \t]*\d[\d.e+-]*(?: +[\d.e+-]+)+ *$|"?\d[^\s,;]*[,;\t].*\d|"""
    rf"(?![ \t]*#|.*[ \t]--\w)(?=.*(?<![-\w$]){RATE_WORD}\W{{1,4}}\d)"
    r".*(?<![-\w$])(?:loss|step|global_step|iter|iteration|epoch)\W{1,4}\d",
    re.IGNORECASE,
)
CONFIG_SUFFIXES = (".yaml", ".yml", ".toml", ".gin", ".ini", ".cfg", ".conf", ".jsonnet", ".json5", ".py")
SCRIPT_SUFFIXES = (".sh", ".bash", ".slurm", ".sbatch", ".pbs", ".bat")
# A key or a flag that is about the learning rate
RATE_KEY = re.compile(
    rf"""(?:^|[\s{{,("'])-*([\w.-]*(?:{RATE_WORD}0?|schedule?r?|optim(?:izer)?|warm.?up\w*))["']?"""
    r"(?:[ \t]*[:=]|(?<=-lr|ate) )",
    re.IGNORECASE | re.MULTILINE,
)
# A line that may be part of a config or of a launch script
CONFIG_LIKE = re.compile(r"""\s*(?:$|[-#\[\]{})]|//|["']?[\w.-]+["']?\s*[:=]|.*(?: --?\w|\w=))""")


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
        """True if the source is JSON or YAML with one of the `marks` at its top level."""
        config = top_level(source, self.marks)
        return any(key in config and not isinstance(config[key], dict) for key in self.marks)

    def read(self, source: Source, supplied: Supplied) -> TracedConfig:
        """The rate of every step of a config that this system has detected."""
        resolved = self.resolve(source, supplied)
        rates = {rate_column(group): rate for group, rate in enumerate(self.rates(resolved.keys))}
        if (length := self.length(resolved.keys, supplied)) > MAX_STEPS:
            raise SettingError({"steps": length}, f"is past the limit of {MAX_STEPS:,} steps to trace.")
        names = tuple(rates) if source.column is None else (pick(list(rates), source.column),)
        count = length * len(names)
        every = 1 if count <= MAX_RATES else 10 ** math.ceil(math.log10(10 * count / MAX_RATES))
        steps = np.union1d(np.arange(0, length, every), [length - 1]) if every > 1 else np.arange(length)
        traced = [np.fromiter(map(rates[name], map(int, steps)), np.float64, len(steps)) for name in names]
        thinned = [f"It is so long that it is traced only every {every:,} steps."] * (every > 1)
        return TracedConfig(
            self.name,
            Trace(steps.astype(np.int64), np.stack(traced), length),
            names,
            length,
            unit="epoch" if resolved.in_epochs else "step",
            steps_per_epoch=resolved.steps_per_epoch,
            range_test=resolved.range_test,
            notes=(*resolved.notes, *thinned),
            keys=resolved.keys,
            stated_peak=self.peak(resolved.keys) if len(names) == len(rates) else None,
            stated_decay=self.uneven_decay(resolved.keys),
            stated_warmup=self.warmup(resolved.keys),
            ignored=tuple(self.ignored(resolved.keys)),
        )

    def resolve(self, source: Source, supplied: Supplied) -> Resolved:
        """Each key's value: from `--steps` or `--set`, the config, the defaults or the run, in this order."""
        config, supplied = document(source, supplied)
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

    def warmup(self, keys: Keys) -> int | None:
        """The steps of the warm-up that the config states, where the rates may show a step more or less."""
        return None

    def uneven_decay(self, keys: Keys) -> tuple[str, float] | None:
        """The shape and the floor of a decay that counts samples or tokens, where a fit in steps cannot."""
        return None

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
    """Refuses the unknown keys that are set, and that look like a known one or match the pattern."""
    stated = {key: scalar(supplied.settings.get(key, x)) for key, x in config.items() if key not in known}
    stated = {key: value for key, value in stated.items() if value}
    plain = {key.replace("-", "_"): key for key in known}
    for key, value in stated.items():
        name = key.lower().replace("-", "_")
        for near in get_close_matches(name, plain, n=1, cutoff=0.92):
            if not name.endswith(f"_{near}"):
                advice = f"Correct it, if it means that. {PREVIEW}."
                raise SettingError({key: value}, f"is not traced, but looks like {plain[near]}. {advice}")
    if found := {key: value for key, value in stated.items() if re.search(pattern, key, re.IGNORECASE)}:
        verb = "are" if len(found) > 1 else "is"
        shown = {key: "..." if isinstance(x, dict) or is_open(x) else x for key, x in found.items()}
        raise SettingError(shown, f"may change the rates, and {verb} not traced. {PREVIEW}.")


def untraceable(source: Source) -> str | None:
    """What to say of a file that no reader knows, if it is some program's config or launch script."""
    text, suffix = source.text[: yaml_text.MAX_CHARACTERS], source.path.suffix.lower()
    if source.json_error is not None:
        try:
            parsed(text, is_json=suffix not in (".yaml", ".yml"))
        except InputError:
            return None
    if suffix not in CONFIG_SUFFIXES + SCRIPT_SUFFIXES and not text.startswith("#!"):
        lines, keys = text.splitlines(), Counter(RATE_KEY.findall(text))
        is_config_like = sum(CONFIG_LIKE.match(line[:500]) is not None for line in lines) >= 0.9 * len(lines)
        # A log repeats its rate's name.
        if not (keys and max(keys.values()) < 5 and is_config_like):
            return None
    timm = (
        "timm's keys are traced from args.yaml, and not as flags. " if shell.has_flag(text, ["sched"]) else ""
    )
    kind = "launch script" if suffix in SCRIPT_SUFFIXES or text.startswith("#!") else "config"
    return f"it has no rates: it is a {kind} of a program that lrexp cannot trace. {timm}{PREVIEW}"


def top_level(source: Source, keys: Collection[str]) -> Keys:
    """The file's own document, if it is a JSON or YAML config that may have one of these keys. Else empty."""
    if isinstance(source.document, dict):
        return source.document
    text, is_json = config_text(source), source.json_error is not None
    if not yaml_text.has_key(text, keys, r"(?:.*[\s{,])?") or is_log(source):
        return {}
    try:
        return parsed(source.text, is_json)
    except InputError:
        is_yaml = source.path.suffix in (".yaml", ".yml") or yaml_text.has_key(text, [*keys, "lr"], indent="")
        if is_json or is_code(source) or text.startswith("#!") or not is_yaml:
            return {}
        raise


@lru_cache(maxsize=1)
def parsed(text: str, is_json: bool) -> Keys:
    """The document of YAML, or of JSON with comments and loose commas, which DeepSpeed reads with hjson."""
    if not is_json:
        return yaml_text.nested(text)
    try:
        config = hjson.loads(text[: yaml_text.MAX_CHARACTERS], object_pairs_hook=dict)
    except (ValueError, OverflowError, IndexError) as error:
        raise InputError(f"it is not valid JSON: {error}") from error
    return config if isinstance(config, dict) else {}


def document(source: Source, supplied: Supplied) -> tuple[Keys, Supplied]:
    """A config's keys with its Hydra `defaults` composed, and what is supplied apart from their choices.

    Pass a value through `scalar` before using it.
    """
    own = source.document
    config = own if isinstance(own, dict) else parsed(source.text, source.json_error is not None)
    if not hydra_defaults.has_defaults(config):
        return dict(config), supplied
    choices = {
        key: value for key, value in supplied.settings.items() if hydra_defaults.is_group(source.path, key)
    }
    others = {key: value for key, value in supplied.settings.items() if key not in choices}
    return hydra_defaults.composed(source.path, source.text, choices), replace(supplied, settings=others)


def script_keys(
    source: Source, supplied: Supplied, main: str, triples: Collection[str] = ()
) -> tuple[Keys, Supplied]:
    """A launch script's flags, and the supplied values for them. A setting may also name a shell variable."""
    settings = {key.lstrip("-"): value for key, value in supplied.settings.items()}
    variables = settings.keys() & shell.variables(source.text)
    flags = shell.flags(source.text, {name: settings[name] for name in variables}, main, triples)
    others = {key: value for key, value in settings.items() if key not in variables or key in flags}
    return flags, replace(supplied, settings=others)


def config_text(source: Source) -> str:
    """The text to search for keys or flags. `free_text` is empty where a line of them passes for a header."""
    is_short = source.document is None and len(source.text) <= yaml_text.MAX_CHARACTERS
    return source.text if is_short else source.free_text


def is_code(source: Source) -> bool:
    """True if its name says that it is a script or a config, whose `lr=...` lines could pass for a log's."""
    return source.path.suffix.lower() in (*SCRIPT_SUFFIXES, ".py", ".toml", ".gin")


def is_log(source: Source) -> bool:
    """True if it has lines that a run logs. A log often starts with its config or its command line."""
    text = "" if is_code(source) else config_text(source)
    lines = (line[:500] for line in text[: 2 * yaml_text.MAX_CHARACTERS].splitlines())
    printed = list(filterfalse(console.CONFIG_LINE.match, lines))
    if len(list(islice(filter(LOGGED.match, printed), 2))) == 2:
        return True
    return console.console_table("\n".join(printed), None, with_metrics=False) is not None
