"""Takes one job from its first update to its files."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from statistics import fmean
from typing import Protocol

from tqdm import tqdm

from lrexp.errors import SettingError, WriteError
from lrexp.store.claims import keep_other_run
from lrexp.store.records import Baseline, JobSpec, Result
from lrexp.store.run_folder import CHECKPOINT, STABLE, RunFolder
from lrexp.tasks.objective import Run
from lrexp.tasks.task import is_iterable
from lrexp.training import checkpoint, randomness
from lrexp.training.checkpoint import ResumePoint
from lrexp.training.data_checksums import data_checksums
from lrexp.training.eval_weights import eval_weights
from lrexp.training.events import EventFile
from lrexp.training.hidden.state import HiddenState
from lrexp.training.loop import READ_EVERY, suitable_threads, train
from lrexp.training.outputs import write_dry_run, write_outputs
from lrexp.training.pauses import Pauses
from lrexp.training.state import TrainState


class Sharing(Protocol):
    """Shares a job's steps with other jobs: `Handover` in execution/shared/branch.py."""

    def next_stop(self, step: int) -> int: ...

    def pause(self, stopping: Callable[[], bool]) -> None: ...


class Trainer:
    """Trains a `TrainState`, validates and saves it when that is due, and writes the run's folder.

    `run()` does all of that. A stack makes the updates of many jobs itself, and calls each job's `start()`,
    `validate_and_save()` and `finish()`.

    Args:
        spec: How the job was asked for, which the folder and the checkpoints record.
        baselines: The traces to compare the run's rates with.
        resume_point: The checkpoint to resume from. `checkpoint.restore_progress` must have been called.
    """

    def __init__(
        self,
        state: TrainState,
        folder: RunFolder,
        spec: JobSpec,
        baselines: Sequence[Baseline] = (),
        resume_point: ResumePoint | None = None,
    ) -> None:
        self.state, self.folder, self.baselines, self.resume_point = state, folder, baselines, resume_point
        config = state.config
        self.spec = replace(
            spec,
            total_steps=state.length.total_steps,
            range_test=state.range_test,
            val_checksum=state.prepared.val_checksum,
            data_checksums=None if config.dry_run else data_checksums(state.prepared),
        )
        self._pauses = Pauses.of(state)
        self.end_step = self._pauses.end
        if config.stop_after is not None and self.end_step <= state.step:
            raise SettingError(
                {"stop_after": config.stop_after},
                f"counts from step 0, and {state.step} steps are done already. Give more, or leave it out.",
            )
        # A sweep's verdict says whether its best job is better than the untrained model.
        self._scores_untrained = spec.job is not None and not config.dry_run and not state.range_test
        self._last_pause = state.step
        self._validated_at: int | None = None
        self._shared_steps = 0
        # Known from `load` on, unless the task is known to have none
        self.hidden: HiddenState | None = None
        self._events: EventFile | None = None
        self._started = time.perf_counter()

    def run(
        self,
        stopping: Callable[[], bool] = lambda: False,
        show_bar: bool = False,
        sharing: Sharing | None = None,
    ) -> None:
        """Trains until the end, or until `stopping()`. If it raises, the files hold the updates so far."""
        self.start()
        if self.state.config.dry_run:
            write_dry_run(self.folder, self.state, self.baselines, self._started)
            return
        try:
            with suitable_threads(self.state):
                self._train(stopping, show_bar, sharing)
                self.finish()
        except KeyboardInterrupt:
            self._write(Result("stopped"))
            raise
        except Exception as error:
            with suppress(WriteError):  # the first error is the one to report
                self._write(Result("failed", error=f"{type(error).__name__}: {error}"))
            raise

    def load(self, has_hidden_state: bool = True) -> None:
        """Loads the weights, the random state and the hidden state that training starts from."""
        state, resumed = self.state, self.resume_point
        if self._scores_untrained:
            state.prepared.keep_initial_weights()
        if not state.config.dry_run:
            run = Run(state.length, state.config.accumulate, state.step, state.optimizer, state.scheduler)
            state.prepared.objective.start(run)
        if resumed is None:
            randomness.restore(state.prepared.random_state, state.device)
        else:
            checkpoint.restore_weights(resumed.checkpoint, state)
        if has_hidden_state and not (state.task.stackable or state.config.dry_run):
            # An iterable dataset is read again from its start, which brings its state along.
            with suppress(Exception):  # of an object that answers for its own attributes
                self.hidden = HiddenState(state, without=("train",) if is_iterable(state.task.train) else ())
        if self.hidden is not None and resumed is not None:
            self.hidden.load_state_dict(resumed.checkpoint["hidden"])

    def start(self, has_hidden_state: bool = True) -> None:
        """Loads what training starts from, and sets up the folder."""
        state, resumed = self.state, self.resume_point
        self.load(has_hidden_state)
        requeued = resumed is not None and resumed.path.parent == self.folder.path
        keep_other_run(self.folder, self.spec)
        self.folder.clear(keep=(CHECKPOINT, STABLE) if requeued else ())
        self.folder.write_spec(self.spec)
        if state.config.dry_run:
            return
        if resumed is not None:
            self._save(CHECKPOINT)
            if self._pauses.stable is not None and self._pauses.stable < state.step and not requeued:
                self.folder.copy_from(RunFolder(resumed.path.parent), [STABLE])
        if self._pauses.stable == state.step:
            self._save(STABLE)
        if state.config.tensorboard:
            self._events = EventFile(self.folder.path)
        self._started = time.perf_counter()

    def _train(self, stopping: Callable[[], bool], show_bar: bool, sharing: Sharing | None) -> None:
        state = self.state
        # disable=None: a bar on a terminal, and none in a pipe
        disable = None if show_bar else True
        bar = tqdm(total=self.end_step, initial=state.step, unit="step", leave=False, disable=disable)
        # A range test ends by diverging, and a slow model's updates after that would take minutes.
        at_once = 5 if state.range_test else READ_EVERY
        with bar, closing(state):
            while not self.has_ended and not stopping():
                until = min(state.step + at_once, self.next_pause(state.step))
                if sharing is not None:
                    until = min(until, sharing.next_stop(state.step))
                train(state, until - state.step, stopping)
                if sharing is not None:
                    sharing.pause(stopping)
                if self.pause_is_due():
                    self.validate_and_save()
                self.log_events()
                if state.step:
                    bar.set_postfix_str(f"loss {state.history.losses[-1]:.4f}", refresh=False)
                    bar.update(state.step - bar.n)

    @property
    def has_ended(self) -> bool:
        """True if the run has diverged, or has reached its length or `stop_after`."""
        return self.state.diverged or self.state.step >= self.end_step

    def next_pause(self, step: int) -> int:
        """The first later step at which training pauses: to validate, to save, or because it ends."""
        return self._pauses.after(step)

    def took_over(self) -> None:
        """Notes that the state has been moved forward to where another job was. Its pause there is due."""
        self._shared_steps, self._last_pause = self.state.step, self.state.step - 1

    def pause_is_due(self) -> bool:
        """True if a validation or a checkpoint is due at this step, and has not run yet."""
        return not self.has_ended and self.state.step == self.next_pause(self._last_pause)

    def validate_and_save(self) -> None:
        """Runs the validation and saves the checkpoints that are due at this step."""
        step = self._last_pause = self.state.step
        self.validate()
        if step == self._pauses.stable:
            self._save(STABLE)
        if step == self._pauses.last_checkpoint(step):
            self._save(CHECKPOINT)

    def validate(self) -> None:
        """Runs the validation of `eval_every`, if one is due at this step and has not run yet."""
        step = self.state.step
        if self._pauses.validates_at(step) and step != self._validated_at:
            self._validated_at = step
            self._evaluate()

    def log_events(self) -> None:
        """Sends the updates since the last call to TensorBoard, if the run writes event files."""
        if self._events is not None:
            self._events.write_new(self.state.history)

    def finish(self, time_share: float = 1.0) -> None:
        """Validates, saves and writes the files. `time_share` of the elapsed time was spent on this job."""
        state = self.state
        result = Result("diverged") if state.diverged else self._final_result()
        # A diverged run keeps its last checkpoint, from which it can be resumed with a lower peak.
        if result.status != "diverged":
            if state.step == self._pauses.stable:
                self._save(STABLE)
            self._save(CHECKPOINT)
        # Last, so that this validation cannot change a task that keeps state
        if result.status == "done" and self._scores_untrained:
            untrained, guessing = state.prepared.untrained_scores(state.config.val_rows, state.config.workers)
            self.spec = replace(self.spec, untrained=untrained, guessing=guessing)
            self.folder.write_spec(self.spec)
        self._write(result, time_share)

    def _final_result(self) -> Result:
        state = self.state
        if state.step != state.length.total_steps:
            if self._pauses.validates_at(state.step):
                self._evaluate()
            return Result("stopped")
        scores = self._evaluate()
        if not math.isfinite(scores["val_loss"]):
            return Result("diverged")
        # Where epochs are unknown, the last tenth of the run
        last_epoch = state.history.losses[-(state.length.steps_per_epoch or math.ceil(state.step / 10)) :]
        return Result("done", metrics={"train_loss": fmean(last_epoch), **scores})

    def scores(self) -> dict[str, float]:
        """The validation scores of the weights as they are now."""
        state = self.state
        with eval_weights(state):
            return state.prepared.evaluate(state.config.val_rows, state.config.workers)

    def _evaluate(self) -> dict[str, float]:
        history, scores = self.state.history, self.scores()
        if history.evaluations and history.evaluations[-1]["step"] == self.state.step:
            history.evaluations.pop()
        history.evaluations.append({"step": self.state.step, **scores})
        return scores

    def _save(self, name: str) -> None:
        checkpoint.save(self.folder.path / name, self.state, self.spec, self.hidden)

    def _write(self, result: Result, time_share: float = 1.0) -> None:
        seconds = (time.perf_counter() - self._started) * time_share
        if self._events is not None:
            self._events.close(self.state.history)
        result = replace(result, steps=self.state.step, device=str(self.state.device), seconds=seconds)
        result = replace(result, shared_steps=self._shared_steps)
        write_outputs(self.folder, self.spec, self.state, self.baselines, result)
