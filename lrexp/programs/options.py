"""The options of `lrexp watch`."""

from collections.abc import Sequence
from dataclasses import dataclass

from lrexp.analysis.expectations import Expected
from lrexp.analysis.rules import SEVERITIES
from lrexp.errors import InputError, suggest


@dataclass(frozen=True)
class Options:
    """What to expect of a program, and when to end it. Bad values are refused before it starts."""

    expect: Sequence[str] = ()
    ignore: Sequence[str] = ()
    stop: bool = False
    preview: bool = False
    steps: int | None = None

    def __post_init__(self) -> None:
        Expected.parse(self.expect)
        for rule in set(self.ignore) - set(SEVERITIES):
            raise InputError(f"There is no rule {rule} to ignore. {suggest(rule, SEVERITIES)}")

    @property
    def expected(self) -> Expected:
        return Expected.parse(self.expect)
