"""Sorts what runs state into their seed, their settings, and what only names or locates a run."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import filterfalse

from lrexp.readers.parsing.names import is_peak_key
from lrexp.sweeps.logged.finding import LoggedRun
from lrexp.sweeps.logged.overrides import typed_value
from lrexp.sweeps.logged.training_args import training_arguments

Values = dict[str, object]


def _has_word(words: str) -> re.Pattern[str]:
    """A pattern that finds one of these as a whole word of a key."""
    return re.compile(rf"(?<![a-z])({words})(?![a-z])", re.IGNORECASE)


SEED_KEY = re.compile(r"(.*[._/ -])?(seed(_everything|_value)?|random_state)", re.IGNORECASE)
# Logged rates show these, and under the same names in every trainer.
OF_RATES = _has_word(r"[a-z]?lr[sf]?|learning|warm_?up|sched|schedule|scheduler")
# What was trained, on what, and in which batches, in the order in which a setting names them
OF_DATA = _has_word(r"data|dataset|(train|validation|val|eval)_(file|dir|path)")
MAIN = (
    _has_word(r"model|arch|architecture|backbone|name_or_path"),
    OF_DATA,
    _has_word(r"batch|batchsize|bs"),
)
# The keys that name data, unlike `data.batch_size` or `data_seed`
NAMES_DATA = re.compile(
    r"(.*[._/])?((data|datasets?|datamodule|corpus)([._](name|names|id|config|config_name|_target_))?"
    r"|(data|datasets?|train|training|val|valid|validation|eval|dev)[._]?(files?|dir|paths?|root|csv|set|split))",
    re.IGNORECASE,
)
OF_TRAINING, OF_VALIDATION = (
    _has_word(r"train(ing|set)?"),
    _has_word(r"(val|valid|validation|eval|dev)(set)?"),
)
# Where a run writes, and what it is called
OUTPUT = re.compile(
    r"(?<![a-z])(out|outputs?|sav(e|ed|ing)|logs?|logging|work|exp|experiment|run|results?|cache|te?mp|job"
    r"|artifacts?|default_root|project)[._ -]?(\w+_)?(dir|directory|folder|path|file|root|name|id|uri|tag)$"
    r"|^(ckpt|checkpoints?)_?(dir|folder)$",
    re.IGNORECASE,
)
# Its labels, its tracker, where and when it ran, and how it reports
INCIDENTAL = re.compile(
    r"^(args?\.|config\.)?(name|id|uuid|out|output|exp|experiment|run|title|group|notes?|comment|description"
    r"|tags?|project|entity|user|command|cmd|date|datetime|time|now|gpu|cwd)$"
    r"|(^|\.)(_?wandb|mlflow|comet|trackio|neptune|tensorboard|logger|hydra|hub|slurm|git)(?![a-z])"
    r"|(?<![a-z])((local|global|node|process)_rank|host|hostname|pid|port|addr|dist_url|device|gpu_ids?"
    r"|workers|verbose|exist_ok|timestamp|runtime|memory|report_to|(auto_)?resume(_from\w*)?|start_epoch"
    r"|(start|end|elapsed|creation|run|load|loading)[_ ](time|date)|(created|started)_at"
    r"|(transformers|peft|torch|pytorch|lightning|python|cuda)_version"
    r"|(log|logging|print|save|checkpoint)_(every\w*|steps|freq\w*|interval|period|total_limit))$",
    re.IGNORECASE,
)
# A date, a random id or an object's address, of which every run has its own
STAMP = re.compile(
    r"20\d\d[-_/.]?[01]\d[-_/.]?[0-3]\d([-_T /]?\d\d([-_:]?\d\d){1,2}(\.\d+)?)?|\d\d:\d\d:\d\d"
    r"|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d\S*|0x[0-9a-f]{6,}|[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
)


def with_one_seed(arguments: Mapping[str, object]) -> Values:
    """The arguments without those of `OUTPUT`, and with any such as `trainer.seed` joined under `seed`."""
    seeds = dict.fromkeys(x for key, x in arguments.items() if SEED_KEY.fullmatch(key) and x is not None)
    others = {key: x for key, x in arguments.items() if not (SEED_KEY.fullmatch(key) or OUTPUT.search(key))}
    seed = next(iter(seeds)) if len(seeds) == 1 else ",".join(map(str, seeds))
    return others | ({"seed": seed} if seeds else {})


def stated_values(run: LoggedRun) -> Values:
    """What the run states that may be a setting, and its `seed` if it states one."""
    if run.log is None:
        return {}
    texts = {**training_arguments(run.path), **run.log.stated.arguments}
    stated = {key: None if x == "None" else typed_value(x) for key, x in texts.items()}
    # A first score may be printed among the arguments.
    scores = {key for key, value in stated.items() if key in run.log.metrics and isinstance(value, float)}
    return with_one_seed(
        {key: x for key, x in stated.items() if not (key in scores or INCIDENTAL.search(key))}
    )


def stated_peak_key(stated: Sequence[Values]) -> str | None:
    """The key that holds the peak. Of several, it is one that differs between the runs, and the shortest."""
    keys = {key for each in stated for key, x in each.items() if is_peak_key(key) and is_number(x)}
    return min(keys, key=lambda key: (len({x.get(key) for x in stated}) < 2, len(key), key), default=None)


def differing_keys(stated: Mapping[LoggedRun, Values]) -> list[str]:
    """The keys on which runs that state any disagree, those of the model, the data and the batch first."""
    stating = {run: values for run, values in stated.items() if values}
    found = []
    for key in dict.fromkeys(key for values in stating.values() for key in values if key != "seed"):
        is_main = any(pattern.search(key) for pattern in MAIN) and key != "model_dir"  # often its output
        if len({_essence(values.get(key), run, values, is_main) for run, values in stating.items()}) > 1:
            found.append(key)
    return sorted(found, key=lambda key: ([not each.search(key) for each in MAIN], key.count("."), len(key)))


def differing_data(stated: Sequence[Mapping[str, object]], is_validated: bool) -> str | None:
    """A key by which runs state that their scores are of different data.

    A validation score is comparable if only the training data differs, or if all name one validation set.
    """
    values: dict[str, list[str]] = {}
    for key, value in (pair for each in stated for pair in each.items()):
        if NAMES_DATA.fullmatch(key) and isinstance(value, str) and value not in ("None", "default"):
            values.setdefault(key, []).append(os.path.normpath(value))
    differing = [key for key, found in values.items() if len(set(found)) > 1]
    if not is_validated:
        return next(filterfalse(OF_VALIDATION.search, differing), None)
    named = (key for key, found in values.items() if len(found) == len(stated) and not key.endswith("split"))
    if any(map(OF_VALIDATION.search, named)):
        return next(filter(OF_VALIDATION.search, differing), None)
    return next((key for key in differing if not OF_TRAINING.search(key)), None)


def is_number(value: object) -> bool:
    """True for an int or a float, and not for a bool."""
    return type(value) in (int, float)


def _essence(value: object, run: LoggedRun, stated: Values, is_main: bool) -> object:
    """The value without what makes a text differ between seeds: a date, the run's name, or the seed."""
    if not isinstance(value, str):
        return value
    if is_main:  # `resnet1` is another model than `resnet2`, whatever their seeds
        return re.sub(r"0x[0-9a-f]{6,}", "", value)
    if run.path.stem in re.split(r"[/\\]", value) and re.search(r"[/\\]", value):
        return "a path in its own folder"
    seed = re.escape(str(stated.get("seed")))
    return re.sub(rf"(?<![a-z])(seed|s|run)[-_=]?{seed}(?!\d)", "", STAMP.sub("", value), flags=re.IGNORECASE)
