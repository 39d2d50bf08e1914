"""Makes a table of one run in MLflow's `mlruns/` or in its SQLite database. Neither is ever written to."""

# mypy: disable-error-code="import-untyped, import-not-found"

import math
import re
import shutil
import sqlite3
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

from lrexp.errors import InputError
from lrexp.readers.parsing.extras import importing
from lrexp.readers.parsing.log_table import LogTable
from lrexp.readers.parsing.names import HasRates
from lrexp.readers.parsing.series import Points, series_table
from lrexp.readers.parsing.text import NoRates, read_text

# A line of a metric's file: the time in milliseconds, the value, the step, and perhaps a dataset
POINT = re.compile(
    r"[ \t]*(\d{10,13})[ \t]+(nan|-?inf|[-+.\de]+)(?:[ \t]+(-?\d{1,18})(?: \S+ \S+)?)?[ \t]*", re.I
)
DATABASE = re.compile(r".*ml(?:flow|runs).*\.(?:db|sqlite3?)")
NAME_TAG = "mlflow.runName"


@dataclass(frozen=True)
class Run:
    """What MLflow keeps of one run."""

    metrics: Mapping[str, Points]
    parameters: Mapping[str, str]
    finished: bool

    def table(self, has_rates: HasRates, with_metrics: bool) -> LogTable:
        """A column for each metric."""
        if not self.metrics:
            raise NoRates("it has no rates, nor any other metric")
        done = max((max(each.steps) for each in self.metrics.values() if each.steps), default=0)
        table = series_table("mlflow", self.metrics, has_rates, with_metrics)
        return replace(table, done=int(done), arguments=self.parameters, ended=self.finished)


def is_run_folder(path: Path) -> bool:
    """True for the folder of a run in `mlruns/`. That of a logged model has the same parts."""
    if not (path / "metrics").is_dir() or _meta(path, "model_id"):
        return False
    first = next(_files(path / "metrics"), None)
    return _meta(path, "run_id") is not None or (first is not None and is_metric_file(first))


def is_listed(folder: Path) -> bool:
    """True unless the run has been deleted, or has logged nothing."""
    return _meta(folder, "lifecycle_stage") != "deleted" and any(_files(folder / "metrics"))


def folder_name(folder: Path) -> str | None:
    """The name of the run in a folder."""
    tag = folder / "tags" / NAME_TAG
    return tag.read_text(errors="replace") if tag.is_file() else _meta(folder, "run_name")


def is_metric_file(path: Path) -> bool:
    """True if the file starts with a point that has its time in milliseconds."""
    with path.open(errors="replace") as file:
        return starts_with_points(file.read(200))


def starts_with_points(text: str) -> bool:
    """True if the text starts as a metric's file does."""
    match = POINT.fullmatch(text[:200].strip().partition("\n")[0])
    return match is not None and len(match[1]) == 13


def folder_run(folder: Path) -> Run:
    """The run in a folder of `mlruns/`. A `/` in a metric's name makes a subfolder."""
    metrics, parameters = folder / "metrics", folder / "params"
    points = {}
    for file in _files(metrics):
        name = file.relative_to(metrics).as_posix()
        try:
            points[name] = parse_points(read_text(file))
        except InputError as error:
            raise InputError(f"its metric {name} is damaged: {error}") from error
    stated = {x.relative_to(parameters).as_posix(): x.read_text(errors="replace") for x in _files(parameters)}
    return Run(points, stated, _meta(folder, "status") in ("3", "FINISHED"))


def parse_points(text: str) -> Points:
    """The points in a metric's file, without a last line that a crash has cut off."""
    *lines, last = text.split("\n")
    rows = []
    for number, line in enumerate(lines, start=1):
        if match := POINT.fullmatch(line):
            rows.append((int(match[1]), match[2], int(match[3] or 0)))
        elif line.strip():
            raise InputError(f"line {number} is {line[:60]!r}, and not a time, a value and a step")
    match = POINT.fullmatch(last)
    if match and match[3] and (not rows or int(match[3]) >= rows[-1][2]):
        rows.append((int(match[1]), match[2], int(match[3])))
    # Points that are logged in the background may arrive out of order.
    rows.sort(key=itemgetter(0))
    return Points([row[2] for row in rows], [row[1] for row in rows])


def _files(folder: Path) -> Iterator[Path]:
    """The files in and below a folder, but for empty and hidden ones."""
    found = sorted(folder.rglob("[!.]*"))
    return (x for x in found if x.is_file() and x.stat().st_size)


def _meta(folder: Path, key: str) -> str | None:
    file = folder / "meta.yaml"
    match = (
        re.search(rf"(?m)^{key}: *'?(.*?)'?$", file.read_text(errors="replace")) if file.is_file() else None
    )
    return match[1] if match else None


def is_database(path: Path) -> bool:
    """True for a SQLite file, and for whatever is named as MLflow's database is."""
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0" or DATABASE.fullmatch(path.name) is not None


def database_runs(path: Path) -> dict[str, str]:
    """By id, each run that has metrics and is not deleted: its name if no other has it, else its id."""
    with _database(path) as (session, models):
        run, tag = models.SqlRun, models.SqlTag
        has_metrics = session.query(models.SqlMetric.key).filter(models.SqlMetric.run_uuid == run.run_uuid)
        listed = session.query(run.run_uuid, run.name).filter(
            run.lifecycle_stage != "deleted", has_metrics.exists()
        )
        tags = dict(session.query(tag.run_uuid, tag.value).filter(tag.key == NAME_TAG).all())
        names = {run_id: tags.get(run_id) or name for run_id, name in listed.order_by(run.start_time)}
    counts = Counter(names.values())
    return {run_id: name if name and counts[name] == 1 else run_id for run_id, name in names.items()}


def database_run(path: Path, run_id: str) -> Run:
    """One run of the database."""
    points: dict[str, Points] = defaultdict(Points)
    with _database(path) as (session, models):
        metric, parameter, run = models.SqlMetric, models.SqlParam, models.SqlRun
        rows = session.query(metric.key, metric.step, metric.value, metric.is_nan)
        for key, step, value, is_nan in rows.filter_by(run_uuid=run_id).order_by(
            metric.timestamp, metric.step
        ):
            # It stores an infinity as the largest float.
            is_infinite = abs(value) == sys.float_info.max
            points[key].add(step, repr(math.nan if is_nan else value * math.inf if is_infinite else value))
        stated = dict(session.query(parameter.key, parameter.value).filter_by(run_uuid=run_id).all())
        return Run(
            points, stated, session.query(run.status).filter_by(run_uuid=run_id).scalar() == "FINISHED"
        )


@contextmanager
def _database(path: Path) -> Iterator[tuple[Any, Any]]:
    """A read-only session, and MLflow's tables. MLflow's client would write, and refuse an old schema."""
    with importing("mlflow", "a SQLite database, as MLflow's is"):
        from mlflow.store.tracking.dbmodels import models
        from sqlalchemy import create_engine, exc, orm
    try:
        with (
            _connection(path) as connection,
            orm.Session(create_engine("sqlite://", creator=lambda: connection)) as session,
        ):
            yield session, models
    except (sqlite3.Error, exc.DBAPIError, TypeError) as error:
        cause = str(getattr(error, "orig", error))
        kind = "no MLflow database" if cause.startswith("no such") else "a damaged or locked MLflow database"
        raise InputError(f"it is {kind} ({cause})") from error


@contextmanager
def _connection(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection that changes no file beside the database, and adds none."""
    path = path.resolve()
    journals = [x for end in ("-wal", "-journal") if (x := path.with_name(path.name + end)).exists()]
    if journals:
        # SQLite has to write in order to apply what a crash or a running job has left in a journal.
        with tempfile.TemporaryDirectory() as folder:
            for each in (path, *journals):
                shutil.copyfile(each, Path(folder, each.name))
            with closing(sqlite3.connect(Path(folder, path.name))) as connection:
                yield connection
        return
    with path.open("rb") as file:
        writes_ahead = file.read(19)[18:] == b"\2"
    uri = f"{path.as_uri()}?{'immutable=1' if writes_ahead else 'mode=ro'}"
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        yield connection
