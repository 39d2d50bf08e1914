"""Opens what holds a run's log without being one: a tracker's files, a long table and a notebook.

A file may hold several runs. One of them is named by the path `FILE/RUN`, which does not exist on disk.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from lrexp.errors import InputError
from lrexp.readers.parsing import events, long_tables, mlflow_runs, notebooks, wandb_runs
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import listed
from lrexp.readers.parsing.text import CUT_OFF, NoRates
from lrexp.readers.source import Source
from lrexp.readers.stated import flattened, rows_left_by
from lrexp.trace import Stated


def split_run(path: Path) -> tuple[Path, str | None]:
    """The file or folder that a path names, and the run that it names within a file."""
    if path.exists():
        return path, None
    place = next(filter(Path.exists, path.parents), path)
    name = path.relative_to(place).as_posix()
    if place.is_file():
        return place, name
    # In `mlruns/` or in one of its experiments, a run's name stands for its folder.
    is_store = place.resolve().name == "mlruns" or (place / "meta.yaml").is_file()
    runs = [x.parent for depth in (1, 2) if is_store for x in place.glob("[!.]*/" * depth + "metrics")]
    named = [x for x in runs if name in (x.name, mlflow_runs.folder_name(x)) and mlflow_runs.is_listed(x)]
    if len(named) > 1:
        raise InputError(
            f"{len(named):,} runs have that name: {listed(list(map(str, named)))}. Name one of them"
        )
    return named[0] if named else path, None


def shortest_name(folder: Path, log: Path) -> str:
    """What names a log below a folder: an MLflow run's own name if that is enough, and else its path."""
    name = mlflow_runs.folder_name(log) if log.is_dir() else None
    with suppress(InputError):
        if name and split_run(folder / name)[0] == log:
            return name
    return log.relative_to(folder).as_posix()


def runs_in(file: Path) -> list[Path]:
    """The path of each run in a database or a long table. Any other file is its own run."""
    try:
        if wandb_runs.is_run_file(file):
            return [file]
        if mlflow_runs.is_database(file):
            names = list(mlflow_runs.database_runs(file).values())
            return [file / _as_path(name) for name in names]
        names = list(_long_runs_of(file))
    except (InputError, OSError, RecursionError):  # which reading the file will report
        return [file]
    return [file / _as_path(name) for name in names] if len(names) > 1 else [file]


def opened(source: Source) -> Source:
    """The source with the table or the printed text that it holds. An ordinary file stays as it is."""
    path, run = split_run(source.path)
    if run is not None and not mlflow_runs.is_database(path):
        if not (tables := _long_runs_of(path)):
            raise InputError(f"{path} is a file, and holds no runs that have names")
        return _with_table(source, tables[_chosen(path, dict(zip(tables, tables, strict=True)), run)])
    source = replace(source, path=path)
    if path.is_file() and mlflow_runs.is_database(path):
        run_id = _chosen(path, mlflow_runs.database_runs(path), run)
        table = mlflow_runs.database_run(path, run_id).table(source.has_rates, source.with_metrics)
        return _with_table(replace(source, path=path / run_id), table)
    if (tracked := _tracked(source)) is not None:
        return _with_table(source, tracked)
    if mlflow_runs.starts_with_points(source.text):
        return _metric_file(source)
    if re.match(notebooks.START, source.text[: 2**20]) or path.suffix == ".ipynb":
        return _notebook(source)
    if tables := _long_runs(source):
        return _with_table(source, tables[_chosen(path, dict(zip(tables, tables, strict=True)), None)])
    return source


def _with_table(source: Source, table: LogTable) -> Source:
    stated = Stated(flattened(table.arguments), rows_left=rows_left_by(table.etas), ended=table.ended)
    return replace(source, stored=table, printed="", stated=stated)


def _tracked(source: Source) -> LogTable | None:
    """The table of a run that a tracker has stored in its own format."""
    path = source.path
    if path.is_dir() and mlflow_runs.is_run_folder(path):
        return mlflow_runs.folder_run(path).table(source.has_rates, source.with_metrics)
    files = (
        wandb_runs.launches(path)
        if path.is_dir()
        else [path] * (path.is_file() and wandb_runs.is_run_file(path))
    )
    if files:
        return wandb_runs.history_table(files, source.keeps)
    # Their names sort by the time of each launch.
    files = sorted(filter(events.is_event_file, path.iterdir() if path.is_dir() else [path]))
    return events.event_table(files, source.has_rates, source.with_metrics) if files else None


def _metric_file(source: Source) -> Source:
    """One metric's file, with the rest of its run. Away from a run's folder, it holds the rates."""
    path = source.path.absolute()
    folder = next(
        (x for x in path.parents if x.name == "metrics" and mlflow_runs.is_run_folder(x.parent)), None
    )
    if folder is None:
        run = mlflow_runs.Run({"lr": mlflow_runs.parse_points(source.text)}, {}, finished=False)
    else:
        run, name = mlflow_runs.folder_run(folder.parent), path.relative_to(folder).as_posix()
        others = {x: y for x, y in run.metrics.items() if x == name or not source.has_rates([x])}
        run = replace(run, metrics=others)
    return _with_table(source, run.table(source.has_rates, source.with_metrics))


def _notebook(source: Source) -> Source:
    document = source.document or source.truncated_document
    if document is None:
        raise InputError(f"it is a damaged notebook: {source.json_error or 'it is not JSON'}")
    text = notebooks.printed_text(document)
    if not text.strip():
        raise NoRates("it is a notebook without any output. Run it, and save it with its outputs")
    return replace(source, printed=text, notes=(CUT_OFF,) * (source.document is None))


def _long_runs(source: Source) -> dict[str, LogTable]:
    """The table of each run, if the source is a long table."""
    table = source.table if "value" in source.text[: 2**14].lower() else None
    return long_tables.run_tables(table) if table is not None and long_tables.is_long(table.names) else {}


def _long_runs_of(file: Path) -> dict[str, LogTable]:
    """Like `_long_runs`. A report reads every run of a file, which is parsed only for the first."""
    status = file.stat()
    return _cached_long_runs(file.resolve(), status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=1)
def _cached_long_runs(file: Path, *version: int) -> dict[str, LogTable]:
    return _long_runs(Source(file, None, long_tables.is_long))


def _chosen(file: Path, names: Mapping[str, str], run: str | None) -> str:
    """The id of the run that has this name, or whose id starts so. Without one, that of the only run."""
    found = [run_id for run_id, name in names.items() if run in (None, _as_path(name), run_id)]
    found = found or [run_id for run_id in names if run and run_id.startswith(run)]
    if len(found) == 1:
        return found[0]
    if not names:
        raise NoRates("it has no run with metrics")
    paths = listed([f"{file.name}/{_as_path(name)}" for name in names.values()])
    if run is None:
        raise InputError(f"it holds {len(names):,} runs: {paths}. Name one of them")
    raise InputError(f"{run!r} is not the name of one run. {file.name} holds {paths}")


def _as_path(name: str) -> str:
    """A run's name as a path that stays below its file."""
    return "/".join(part if part.strip(".") else "_" + part for part in name.strip().split("/"))
