"""`program.json`: what a job has shown of the program that it ran."""

from dataclasses import asdict, dataclass, field
from typing import Any

from lrexp import formats
from lrexp.files import read_json, write_json
from lrexp.store.run_folder import PROGRAM, RunFolder

# In place of a digest, for a file that a job may have had in either of two versions
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Reference:
    """What the first job showed, from which the program's other jobs take their length and their rates."""

    # Its scores and its length, as text. A program that gives the same again has not changed.
    outcome: str
    # Those of the optimizer with the most weights, and its step at the first: above 0 after a checkpoint
    updates: int
    start: int
    # The rest is of the program as it is, and empty for one that sets its own rate through {lr}.
    # The highest rate of any group
    peak: float | None = None
    # For each optimizer, by its number: each group's peak as a share of `peak`
    shares: dict[str, list[float]] = field(default_factory=dict)
    # Likewise: its first step, and the main optimizer's updates for each of its own
    timing: dict[str, list[float]] = field(default_factory=dict)
    # The values of the user's placeholders, without the seed. Other values may run other code.
    values: dict[str, str] = field(default_factory=dict)
    # False if it has diverged, as it may do whatever else has changed
    has_score: bool = True

    def vouches_for(self, earlier: "Reference", values: dict[str, str]) -> bool:
        """True if it shows that a job with these values, and that first job, would give the same today."""
        return self.has_score and self.outcome == earlier.outcome and self.values == values


@dataclass(frozen=True)
class ProgramRecord:
    # A digest of each file of the program's code, configs and data, by its path from the working directory.
    # It is `UNKNOWN` if the file changed while the job ran. That of a folder or a new file is from the job's
    # end, as a job may download data.
    sources: dict[str, str]
    # Of all numbers in its output and its logs
    names: list[str]
    # None for a first job that failed
    reference: Reference | None
    # Those of the sources that the command names. A folder ends in a slash.
    named: list[str] = field(default_factory=list)
    # The later digest of each that was written or deleted while the job ran. None unless the job is done.
    written: dict[str, str] | None = None
    # Those of the sources that its Python processes opened or imported
    seen_read: list[str] = field(default_factory=list)

    def depends_on(self, name: str) -> bool:
        """True if the job's result is known to rest on this source. Any other may be one that it ignores."""
        return name in self.named or name in self.seen_read

    def write(self, folder: RunFolder) -> None:
        write_json(folder.path / PROGRAM, formats.PROGRAM_RECORD, asdict(self))

    @classmethod
    def read(cls, folder: RunFolder) -> "ProgramRecord":
        def build(stored: dict[str, Any]) -> "ProgramRecord":
            reference = Reference(**stored["reference"]) if stored["reference"] else None
            optional = {key: stored[key] for key in ("named", "written", "seen_read") if key in stored}
            return cls(stored["sources"], stored["names"], reference, **optional)

        return read_json(folder.path / PROGRAM, formats.PROGRAM_RECORD, build)
