"""The options of `lrexp watch`. The rules are slow to load, so only an option that needs them does that."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lrexp.errors import InputError, suggest
from lrexp.programs.running import prepare_probe

if TYPE_CHECKING:
    from lrexp.analysis.expectations import Expected

# The probe's record of the step at which each checkpoint was saved, which a later launch reads
SAVES = ".saves.jsonl"


@dataclass(frozen=True)
class Options:
    """What to expect of a program, and when to end it. Bad values are refused before it starts."""

    expect: Sequence[str] = ()
    ignore: Sequence[str] = ()
    stop: bool = False
    preview: bool = False
    steps: int | None = None

    def __post_init__(self) -> None:
        if self.expect:
            _ = self.expected
        if self.ignore:
            from lrexp.analysis.rules import SEVERITIES

            for rule in set(self.ignore) - set(SEVERITIES):
                raise InputError(f"There is no rule {rule} to ignore. {suggest(rule, SEVERITIES)}")

    @property
    def expected(self) -> "Expected":
        from lrexp.analysis.expectations import Expected

        return Expected.parse(self.expect)

    def prepare_probe(self, folder: Path) -> Path:
        """Makes the probe's folder within that of the watch, and returns it."""
        steps = self.steps or (self.expected.total if self.expect else None)
        saves = str(folder.resolve() / SAVES)
        return prepare_probe(folder, look_ahead=True, preview=self.preview, steps=steps, saves=saves)
