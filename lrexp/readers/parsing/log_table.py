"""The table that every parser makes of a log, whether the file is CSV, JSON, events or lines of text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field

from lrexp.readers.parsing.cells import Column, Numbers
from lrexp.trace import Series


@dataclass(frozen=True)
class Counters:
    """The names of the columns that number a table's rows. None for one that it lacks."""

    step: str | None = None
    epoch: str | None = None
    # The updates that were skipped after an overflow, which `step` counts and the scheduler does not
    skipped: str | None = None
    # What `step` and `epoch` count up to
    step_total: str | None = None
    epoch_total: str | None = None
    # Says whether a row is of training or of validation
    phase: str | None = None
    # Whether `step_total` may be the length of an epoch, as the 200 in a printed `10/200`
    total_may_be_of_epoch: bool = False

    @property
    def names(self) -> list[str]:
        """All the columns that there are."""
        return [name for name in astuple(self) if isinstance(name, str)]


@dataclass(frozen=True)
class LogTable:
    """A log's columns by name. Only those that are asked for are turned into numbers."""

    # How it is stored: csv, json, jsonl, lines, long, events, mlflow or wandb
    kind: str
    names: Sequence[str]
    # Parses the given columns, and returns each one's numbers by its name
    read: Callable[[Sequence[Column]], dict[str, Numbers]]
    # Where the parser knows the counters. They are then not among `names`.
    counters: Counters | None = None
    # The planned length of the run and the updates that it made, where the file states them
    length: int | None = None
    done: int | None = None
    # What the parser left out
    notes: tuple[str, ...] = ()
    # The number of rows with a rate that it left out, by the reason
    left_out: Mapping[str, int] = field(default_factory=dict)
    # Whether the columns beside the rates and the counters are to be read too
    with_metrics: bool = False
    # Those of them that have steps of their own, as in event files
    series: Mapping[str, Series] = field(default_factory=dict)
    # What a tracker keeps beside the table: the run's arguments, whether it ended well, and what it printed
    arguments: Mapping[str, object] = field(default_factory=dict)
    ended: bool = False
    printed: str = ""
    # The seconds that the run had left, each time that it logged them
    etas: Sequence[float] = ()


def parse_cells(
    cells: Mapping[str, Sequence[str]], row_name: str, columns: Sequence[Column]
) -> dict[str, Numbers]:
    """`LogTable.read` for cells that are in memory. An error calls a row by `row_name` and its number."""
    for column in columns:
        column.add(cells[column.name], lambda row: f"{row_name} {row + 1}")
    return {column.name: column.numbers() for column in columns}
