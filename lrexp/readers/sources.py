"""Reads the rates in any log, config or run folder, with the reader that recognises its content."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from lrexp.curves import values
from lrexp.errors import InputError
from lrexp.readers import configs, containers, folders, logs
from lrexp.readers.configs import ConfigSystem, Supplied
from lrexp.readers.logs import Export, LineFormat, LogFormat
from lrexp.readers.metrics import MetricLog, metric_source, read_metrics, table_metrics
from lrexp.readers.parsing.lines import pattern_help
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import MAX_LISTED, is_metric, is_named, listed
from lrexp.readers.parsing.text import CUT_OFF, NoRates, reading
from lrexp.readers.reader import Reader, Score, readers_in
from lrexp.readers.source import Source
from lrexp.readers.stated import ARGUMENT_FILES, stated_arguments, with_stated
from lrexp.trace import RateLog, Series, Trace

Kind = TypeVar("Kind", bound=Reader)

LOG_FORMATS = [each for each in readers_in(logs) if isinstance(each, LogFormat)]
EXPORTS = [each for each in readers_in(logs) if isinstance(each, Export)]
CONFIG_SYSTEMS = [each for each in readers_in(configs) if isinstance(each, ConfigSystem)]
# The files that a folder stands for. The first that it has is read.
FOLDER_LOGS = [name for each in sorted(LOG_FORMATS, key=attrgetter("file_order")) for name in each.file_names]
# The configs that a run saves in its folder. A folder never stands for one, because a plan is no log.
FOLDER_CONFIGS = (".hydra/config.yaml", "args.yaml")


def read(
    path: str | os.PathLike[str],
    *,
    column: str | None = None,
    pattern: str | None = None,
    steps: int | None = None,
    settings: Mapping[str, object] | None = None,
    steps_per_epoch: int | None = None,
    run_steps: int | None = None,
    run_lr: float | None = None,
) -> Trace:
    """The learning rate that each update used, from a run folder, a training log or a config.

    Args:
        path: The file or folder. Its content decides how it is read, and not its name.
        column: The column, key or tag that holds the rate, where a log has several or an unusual one.
        pattern: A regular expression with the groups `lr` and `step`, for lines that are not recognised.
        steps: How many steps to trace a config for. It wins over the config's own length.
        settings: Values that replace a config's own, or fill those that it leaves open.
        steps_per_epoch: Turns the epochs of a log into steps. Without it, they stay as the trace's steps.
        run_steps: The length to use if a config states none, such as that of the run to compare it with.
        run_lr: The peak rate to use if a config states none.

    Raises:
        InputError: If it cannot be read. The message names the file and the cause.

    Example:
        trace = read("outputs/checkpoint-500/trainer_state.json")
        planned = read("ds_config.json", steps=500, settings={"warmup_num_steps": 50})
        print(trace.rates.max(), planned.rates.max())
    """
    log = load(
        path, column, Supplied(steps, settings or {}, run_steps, run_lr, steps_per_epoch), pattern=pattern
    )
    if steps_per_epoch is None:
        return log.trace
    return log.in_steps(values.whole("steps_per_epoch", steps_per_epoch)).trace


def load(
    source: str | os.PathLike[str],
    column: str | None = None,
    supplied: Supplied | None = None,
    *,
    with_metrics: bool = False,
    pattern: str | None = None,
) -> RateLog:
    """Like `read`, but returns the whole `RateLog`: the trace, its kind of source, and the reader's notes.

    With `with_metrics`, it also has the log's losses and other numbers, which takes longer.
    """
    path = _only_log(Path(source), need_rates=True)
    with reading(path):
        unopened = Source(path, column, partial(_has_rates, column), with_metrics, pattern, _has_steps)
        return _read(containers.opened(unopened), supplied or Supplied())


def load_metrics(source: str | os.PathLike[str]) -> MetricLog:
    """The losses and scores in a log or in a run's folder, which need not have any learning rate."""
    path = _only_log(Path(source), need_rates=False)
    with reading(path):
        opened = containers.opened(metric_source(path))
        log = read_metrics(opened)
        arguments, notes = stated_arguments(opened.path, opened.text)
        stated = replace(opened.stated, arguments={**arguments, **opened.stated.arguments})
        return replace(log, stated=stated, notes=(*log.notes, *opened.notes, *notes))


def find_logs(place: Path, need_rates: bool = True) -> list[Path]:
    """The log of each run in a file, or in or below a folder. `load` takes each of them."""
    if not place.is_dir():
        return containers.runs_in(place) if place.is_file() else [place]
    return folders.find_logs(place, FOLDER_LOGS, _is_log if need_rates else _is_log_of_metrics)


def exists(path: Path) -> bool:
    """True if the path names a file, a folder, or what may be a run in one of those."""
    return containers.split_run(path)[0].exists()


def _is_log_of_metrics(path: Path) -> bool:
    """True if the file is a log with rates, or has a loss or a score."""
    try:
        return path.name not in ARGUMENT_FILES and any(map(is_metric, load_metrics(path).metrics))
    except InputError:
        return _is_log(path)


def titles(readers: Sequence[Reader]) -> str:
    """The readers' programs for a message, as in "DeepSpeed or MaxText"."""
    *most, last = dict.fromkeys(reader.title for reader in readers)
    return f"{', '.join(most)} or {last}" if most else last


def _only_log(path: Path, need_rates: bool) -> Path:
    """The log that a folder stands for. Any other path stands for itself."""
    with reading(path):
        found = find_logs(path, need_rates) if path.is_dir() else [path]
        if len(found) > 1:
            names = [containers.shortest_name(path, each) for each in found[:MAX_LISTED]]
            raise InputError(
                f"it holds the logs of {len(found):,} runs: {listed(names, len(found))}. "
                f"Name one of them, such as {path / names[0]}"
            )
        if found:
            return found[0]
        if config := next((name for name in FOLDER_CONFIGS if (path / name).is_file()), None):
            raise NoRates(f"it holds no log with rates. For what the run planned, name {path / config}")
        raise NoRates(
            f"it holds no {', no '.join(FOLDER_LOGS)}, no run of TensorBoard, MLflow or W&B, and no other "
            "log with rates. Name the log itself, or the folder of one run"
        )


def _is_log(path: Path) -> bool:
    """True if the file is a log with rates on several rows, and not a config."""
    try:
        log = load(path)
    except InputError:
        return False
    return len(log.trace.steps) > 1 and all(log.source != each.name for each in CONFIG_SYSTEMS)


def _read(source: Source, supplied: Supplied) -> RateLog:
    stored = source.stored
    if stored is not None and stored.printed and (source.pattern or not source.has_rates(stored.names)):
        with suppress(NoRates):
            return _read_printed(source, stored, supplied)
    # What a run has printed is no config.
    of_logs = [] if configs.is_code(source) else [*LOG_FORMATS, *EXPORTS]
    reader = _best([*of_logs, *(CONFIG_SYSTEMS if source.printed is None else ())], source)
    if isinstance(reader, ConfigSystem):
        if source.is_cut_off_gzip:
            raise InputError("its gzip data is cut off, and a part of a config does not give its rates")
        return reader.read(source, supplied)
    log_format = reader if isinstance(reader, LogFormat) else _best(LOG_FORMATS, source)
    if log_format.score < Score.CONFIG_KEYS:
        _refuse_unknown_object(log_format, source)
    log = reader.read(source, log_format) if isinstance(reader, Export) else log_format.read(source)
    if source.is_cut_off_gzip and CUT_OFF not in (*log.notes, *source.notes):
        log = log.noting(CUT_OFF)
    stated = replace(source.stated, arguments={**source.stated.arguments, **log.stated.arguments})
    return with_stated(replace(log, stated=stated).noting(*source.notes), source.path, source.text)


def _read_printed(source: Source, stored: LogTable, supplied: Supplied) -> RateLog:
    """The rates that a tracked run has only printed, with the last value of each metric it logged."""
    log = _read(replace(source, stored=None, printed=stored.printed, notes=stored.notes), supplied)
    logged = table_metrics(stored).metrics if source.with_metrics else {}
    last = {name: Series(log.trace.steps[-1:], each.values[-1:]) for name, each in logged.items()}
    return replace(log, metrics={**last, **log.metrics})


def _best(readers: Sequence[Kind], source: Source) -> Kind:
    """The reader with the highest score among those that detect the source."""
    for reader in sorted(readers, key=attrgetter("score"), reverse=True):
        if reader.detect(source):
            return reader
    if source.printed is not None:
        raise NoRates(f"its outputs have no rates. {pattern_help(source.text)}")
    if untraceable := configs.untraceable(source):
        raise NoRates(untraceable)
    # Printed lines may start with a dict, or with a line of JSON.
    is_printed = source.text.lstrip().startswith("{'") or str(source.json_error).startswith("Extra data")
    if source.json_error is not None and not is_printed:
        raise InputError(f"it is not valid JSON: {source.json_error}")
    line_formats = [each for each in LOG_FORMATS if isinstance(each, LineFormat)]
    raise NoRates(
        f"it has no rates. It is no table with a header, no JSON, no {titles(line_formats)} log "
        f"and no {titles(CONFIG_SYSTEMS)} config. {pattern_help(source.text)}"
    )


def _refuse_unknown_object(log_format: LogFormat, source: Source) -> None:
    """Refuses one JSON object with neither a list of rows nor a step, which is a config and no log."""
    if not isinstance(source.document, dict):
        return
    table = log_format.table(source)
    if table.kind == "json":
        return
    is_config = source.column is None and configs.RATE_KEY.search(source.text[:100_000]) is not None
    if (is_config and not source.has_rates(table.names)) or (
        log_format.layout(table, source.column).counters.step is None
    ):
        files = ", no ".join(name for name in FOLDER_LOGS if name.endswith(".json"))
        raise NoRates(
            f"it is one JSON object, but no {files} and no {titles(CONFIG_SYSTEMS)} config. "
            f"If it is another program's config, lrexp cannot trace it. {configs.PREVIEW}"
        )


def _has_rates(column: str | None, names: Sequence[str]) -> bool:
    """True if the user's column is among the names, or one that any format takes for a rate."""
    return (
        any(is_named(name, column) for name in names)
        or any(each.rate_columns(names) for each in LOG_FORMATS)
        or any(each.rate_column(names) for each in EXPORTS)
    )


def _has_steps(names: Sequence[str]) -> bool:
    """True if one of the names is a format's own for its steps."""
    return any(each.step_column(names) for each in LOG_FORMATS)
