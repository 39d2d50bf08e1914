"""Judges how one run of a program has ended: done, diverged, stopped or failed."""

import json
import math
import signal
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from lrexp.programs.recording import Recording
from lrexp.programs.running import Ended
from lrexp.programs.saved_weights import SavedWeights
from lrexp.programs.scores import Scores
from lrexp.store.commands import printable
from lrexp.store.program_record import Reference
from lrexp.store.records import Result
from lrexp.trace import Trace

OWN_FOLDER = "Give each job a folder of its own for its checkpoints, as in --out {dir}."


@dataclass(frozen=True)
class Outcome:
    result: Result
    # Of all numbers in its output and its logs
    names: list[str]
    recording: Recording
    # True if it did not reach its end, so that its length is unknown
    was_cut_short: bool
    # The absolute paths of its own files that it was seen to read
    read: list[str]

    @property
    def trace(self) -> Trace | None:
        """The rates of the optimizer with the most weights, from step 0. None if it made no update."""
        main = self.recording.main
        return None if main is None else Trace.from_start(main.rates.values, main.rates.count)

    @property
    def peak(self) -> float | None:
        return self.recording.peak if self.recording.main else None

    def reference_of_scores(self) -> Reference | None:
        """For a program that sets its own rate. None unless it has ended by itself, or diverged."""
        if self.result.status not in ("done", "diverged"):
            return None
        main = self.recording.main
        outcome = json.dumps(
            [self.result.status, self.result.steps, dict(self.result.metrics)], sort_keys=True
        )
        return Reference(
            outcome, self.result.steps, main.start if main else 0, has_score=self.result.status == "done"
        )

    def reference(self, factor: float) -> Reference | None:
        """What a run at `factor` times the program's own rates shows. None if it did not reach its end."""
        reference, main = self.reference_of_scores(), self.recording.main
        if reference is None or main is None or self.was_cut_short:
            return None
        highest, optimizers = self.recording.peak, self.recording.optimizers
        peak = highest if factor == 1 else float(f"{highest / factor:.12g}")
        return replace(
            reference,
            outcome=f"{reference.outcome} at {peak}",
            peak=peak,
            shares={str(each.number): (each.peaks / highest).tolist() for each in optimizers},
            timing={
                str(each.number): [each.start, main.rates.count / each.rates.count] for each in optimizers
            },
        )


def judge_run(
    ended: Ended,
    scores: Scores,
    *,
    seconds: float,
    diverged: bool,
    reference: Reference | None,
    sets_own_rate: bool,
    saved: SavedWeights,
    output: Path,
    last_line: str,
) -> Outcome:
    """The outcome of a run. `diverged` if it printed a loss that is not finite. `output` is its log."""
    main, error = ended.recording.main, None
    result = Result("done", main.rates.count if main else 0, scores.values, seconds=seconds)
    if diverged or (scores.diverged and not ended.stopped):
        result = replace(result, status="diverged")
    elif ended.stopped:
        result = replace(result, status="stopped")
    elif ended.status:
        how = f"by {signal.strsignal(-ended.status)}" if ended.status < 0 else f"with status {ended.status}"
        said = f": {textwrap.shorten(printable(last_line), 300).rstrip('.')}" if last_line else ""
        error = f"The program ended {how}{said}. Its output is in {output}."
    if not ended.stopped or diverged:
        error = error or _why_invalid(ended.recording, reference, sets_own_rate, result.status == "diverged")
        if not error and saved.has_start_of(ended.recording):
            error = f"The program started from the weights of another job's checkpoint. {OWN_FOLDER}"
    saved.add(ended.recording)
    if error:
        result = replace(result, status="failed", error=error)
    return Outcome(result, scores.names, ended.recording, ended.stopped or ended.status != 0, ended.read)


def _why_invalid(
    recording: Recording, reference: Reference | None, sets_own_rate: bool, diverged: bool
) -> str | None:
    """Why a run does not show what its setting gives, although the program saw no error."""
    main = recording.main
    if main and reference and (start := reference.start) != main.start:
        return (
            f"The program started from another job's checkpoint: at step {main.start:,}, where the first job "
            f"started at {start:,}. {OWN_FOLDER}"
        )
    if sets_own_rate:
        if main is None and reference and reference.updates and not diverged:
            return f"The program made no update, unlike the first job. {OWN_FOLDER}"
        return None
    if recording.failures:
        return f"lrexp could not follow the program's rates: {recording.failures[0]}"
    if main is None:
        if diverged and reference is not None:
            return None
        return (
            "The program made no update with a PyTorch optimizer. If it found a finished run, give each job "
            "its own folder, as in --out {dir}. If it is not PyTorch, pass it the rate, as in --lr {lr}."
        )
    if reference is None:
        peak = recording.peak
        is_peak = diverged or 0 < peak < math.inf
        return None if is_peak else f"The program's highest rate is {peak:g}, so it has no peak to scale."
    if unknown := [each.kind for each in recording.optimizers if str(each.number) not in reference.shares]:
        return f"The program used an optimizer ({unknown[0]}) that it does not use as it is."
    return None
