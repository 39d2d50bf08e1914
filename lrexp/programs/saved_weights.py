"""Notices a job that starts from weights which another job of its launch has trained."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lrexp.programs.recording import Recording

# In the folder of a sweep or a single run. Each line has a launch's id and a fingerprint of weights.
SAVED_WEIGHTS = ".saved-weights"


@dataclass(frozen=True)
class SavedWeights:
    """The fingerprints of the weights that a launch's jobs had when they saved, and at their end."""

    folder: Path
    launch: str

    def has_start_of(self, recording: Recording) -> bool:
        """True if the weights before a program's first update are among them."""
        with suppress(OSError):
            lines = (self.folder / SAVED_WEIGHTS).read_text().splitlines()
            return any(f"{self.launch} {each.first_mark}" in lines for each in recording.optimizers[:1])
        return False

    def add(self, recording: Recording) -> None:
        if marks := [mark for each in recording.optimizers[:1] for mark in each.saved_marks]:
            # In one write, since jobs run side by side
            with (self.folder / SAVED_WEIGHTS).open("ab", buffering=0) as file:
                file.write("".join(f"{self.launch} {mark}\n" for mark in marks).encode())
