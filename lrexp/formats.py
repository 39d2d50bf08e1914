"""The format number of each kind of stored data, and the upgrades from its older formats.

To change what a kind holds, write a function in `migrations.py`, and add it to the kind's `upgrades`. That
raises its number by one, and every reader applies the function to older data. A new field with a default
needs no upgrade.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lrexp import migrations

Fields = dict[str, Any]


@dataclass(frozen=True)
class Format:
    """The versions of one kind of stored data, which holds its version in the field `format`."""

    # The first turns format 1 into format 2, the second turns 2 into 3, and so on.
    upgrades: tuple[Callable[[Fields], Fields], ...] = ()

    @property
    def number(self) -> int:
        """The format that this release writes."""
        return len(self.upgrades) + 1

    def reads(self, number: object) -> bool:
        """True if this release can read data with that format number."""
        return number in range(1, self.number + 1)

    def with_number(self, fields: Mapping[str, Any]) -> Fields:
        """The fields as they are stored: with `format` in front."""
        return {"format": self.number, **fields}

    def upgrade(self, stored: Mapping[str, Any]) -> Fields:
        """The stored fields in the current format, without `format`. Check `reads` first."""
        fields = dict(stored)
        for step in self.upgrades[int(fields.pop("format")) - 1 :]:
            fields = step(fields)
        return fields


# A run's folder
JOB_SPEC = Format()  # origin.json
RESULT = Format()  # result.json
NOTES = Format()  # notes.json
COMPARISON = Format()  # comparison.json
BASELINE_NOTES = Format()  # baselines.json, whose number also covers baselines.npz
PROGRAM_RECORD = Format()  # program.json
CHECKPOINT = Format()  # checkpoint.pt and stable.pt

# The folder of `lrexp watch`
WATCH = Format()  # watch.json

# A sweep's folder
SWEEP_SPEC = Format()  # sweep.json
VERDICT = Format()  # verdict.json

# What --json prints
CHECK_OUTPUT = Format()
DIFF_OUTPUT = Format()
TRANSLATE_OUTPUT = Format()

# A scheduler's state_dict()
SCHEDULER_STATE = Format(upgrades=(migrations.scheduler_state_2,))
EPOCH_PACED_STATE = Format()
WARMED_UP_STATE = Format()
