"""Looks at an optimizer's schedulers every few updates: are they stepped, and is their pace known?"""

from __future__ import annotations

import os
import signal
import sys
import time
import weakref
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from . import RELEASE, TRIAL_UPDATES
from .epochs import Epochs
from .look_ahead import fork_look_ahead
from .optimizers import Track, Tracks, counted_steps
from .pace import QUIET_STEPS, Pace, find_pace
from .patches import Patches, watched_instances
from .schedulers import (
    STEP_METHODS,
    STEPPED_LATE,
    History,
    groups_of,
    optimizer_of,
    own_length,
    parts_of,
    rate_marks,
    scheduler_classes,
)
from .trainers import running_trainer, steps_left
from .warmups import process_count, typed_warmups
from .writer import Writer

# The updates before the first look ahead, and between two reviews early in a run
FIRST_STEPS = 20
# The updates for which a scheduler may stay behind before it counts as never stepped
PATIENCE = 40
# Lengths from which a scheduler is taken to count updates, not epochs: with other signs of it, and without
LIKELY_UPDATES, SURELY_UPDATES = 500, 2001
MAX_LOOKS = 5
# How long `--preview` holds the program while lrexp judges the curve
PAUSE_SECONDS = 120


class Progress:
    """What the reviews have found out about a track since its optimizer began."""

    def __init__(self, origin: int, from_start: bool) -> None:
        # The track's steps before this optimizer, and whether it began with an epoch, for all we know
        self.origin = origin
        self.from_start = from_start
        # What tells its schedule from that of another optimizer for the same weights
        self.schedule: tuple[Any, ...] = ()
        self.scheduled = False
        self.first_rates: list[float] | None = None
        self.varied = False
        # Whether the rate has never changed, and no scheduler of its own has been stepped
        self.stalled = True
        self.trainer: str | None = None
        # The track's steps when the run ends
        self.end: int | None = None
        self.second_epoch: int | None = None
        # The schedulers' calls for each step at the last look ahead, and the number of looks
        self.speeds: dict[tuple[int, str], float] | None = None
        self.looks = 0
        self.said: set[str] = set()
        # Whether there is a look ahead, or a reason why there is none
        self.answered = False
        # The process's count of updates at this track's last review
        self.reviewed_at = 0


class Reviewer:
    """Follows the schedulers of a process, and reports on them through its writer."""

    def __init__(self, probe: Any) -> None:
        self._probe = probe
        self._patches: Patches = probe.patches
        self._histories: dict[int, History] = {}
        self._progress: weakref.WeakKeyDictionary[Track, Progress] = weakref.WeakKeyDictionary()
        # The methods, by their scheduler's id, that are called after every update of a track. To save time,
        # only the last calls before each review are noted.
        self._resting: dict[tuple[int, str], Track] = {}
        self._epochs = Epochs()
        self._calls = 0
        self._modules = 0
        self._classes: tuple[type, ...] = ()
        self._children: list[int] = []

    @property
    def _tracks(self) -> Tracks:
        return self._probe.tracks  # type: ignore[no-any-return]

    @property
    def _writer(self) -> Writer:
        return self._probe.writer  # type: ignore[no-any-return]

    def find_scheduler_classes(self) -> None:
        """Wraps the schedulers of every library. It is called for each new optimizer."""
        if len(sys.modules) != self._modules:
            self._modules = len(sys.modules)
            self._classes = tuple(scheduler_classes())
            for each in self._classes:
                self._wrap(each)
            self._patches.listen(torch.utils.data.DataLoader, "__iter__", self._after_iter)

    def adopt(self, candidates: list[Any]) -> None:
        """Follows schedulers that were built before the probe was installed."""
        classes = set(self._classes)
        kinds = {kind for kind in set(map(type, candidates)) if not classes.isdisjoint(kind.__mro__)}
        for each in candidates:
            if type(each) in kinds:
                self._after_init(each)

    def _wrap(self, scheduler_class: type) -> None:
        for base in scheduler_class.__mro__[:-1]:
            # Not the bases that a scheduler shares with other things, such as `nn.Module`
            if any(hasattr(base, method) for method in STEP_METHODS):
                self._patches.listen(base, "__init__", self._after_init)
                for method in STEP_METHODS:
                    self._patches.listen(base, method, partial(self._after_step, method))

    def _after_iter(self, loader: Any, args: Any, kwargs: Any, iterator: Any) -> None:
        self._epochs.begin(iterator)
        for track, progress in self._progress.items():
            # Epochs matter only while a scheduler may never be stepped.
            if self._epochs.untold and progress.stalled:
                track.next_review = 0

    def _after_init(self, scheduler: Any, *_: Any) -> None:
        key = id(scheduler)
        if key not in self._histories and optimizer_of(scheduler) is not None:
            self._wrap(type(scheduler))
            for method in STEP_METHODS:  # of a scheduler that had this id before
                self._resting.pop((key, method), None)
            with suppress(TypeError):  # a class with `__slots__`
                self._histories[key] = History(
                    weakref.ref(scheduler, lambda _: self._histories.pop(key, None))
                )
        if (history := self._histories.get(key)) is not None:
            history.left = rate_marks(scheduler)
            if (track := history.track or self._attach(history)) is not None and not history.stepped:
                history.built_at, track.next_review = track.updates, 0

    def _after_step(self, method: str, scheduler: Any, args: Any, kwargs: Any, _: Any) -> None:
        resting = self._resting.get((id(scheduler), method))
        if resting is not None and resting.attempts < resting.next_review - FIRST_STEPS:
            return
        # Only the program's own call counts: not a constructor's, a subclass's or a `SequentialLR`'s.
        if any(optimizer_of(outer) is not None for outer in watched_instances(skip=1)):
            return
        if id(scheduler) not in self._histories:
            self._after_init(scheduler)
        history = self._histories.get(id(scheduler))
        if history is None:
            return
        history.stepped = True
        track = history.track or self._attach(history)
        if track is None:
            if history.stepped_in_vain is None and self._tracks.updates:
                history.stepped_in_vain = self._tracks.updates
            return
        if not history.calls and (progress := self._progress[track]).said & {"unstepped", "idle"}:
            progress.said -= {"unstepped", "idle"}
            self._writer.event("stepped", optimizer=track.number)
        if not history.calls and track.updates and "SWA" in type(scheduler).__name__:
            self._writer.event("phase", optimizer=track.number, after=track.updates, repeats=False)
        self._calls += 1
        history.add(method, track.attempts, self._calls, args, kwargs)
        history.left = rate_marks(scheduler)
        if len(history.calls[method]) < 3:
            track.next_review = min(track.next_review, track.attempts + QUIET_STEPS)

    def _attach(self, history: History) -> Track | None:
        """Finds the track whose rates the scheduler writes, also through a wrapper of its optimizer."""
        scheduler = history.scheduler()
        groups = set(map(id, groups_of(scheduler)))
        for track in self._progress:
            optimizer = track.optimizer()
            if optimizer is not None and (
                not groups.isdisjoint(map(id, optimizer.param_groups))
                or self._tracks.of(optimizer).wrappers.get(id(optimizer_of(scheduler)))
            ):
                history.track, history.stepped_in_vain = track, None
                return track
        return None

    def begin(self, track: Track, skipped: int) -> None:
        """Starts afresh on a track whose optimizer is making its first update."""
        if track.number < 4 and not self._histories:  # The scheduler's class may be newer than its optimizer.
            self._modules = 0
        self.find_scheduler_classes()
        earlier = self._progress.get(track)
        progress = self._progress[track] = Progress(track.attempts - skipped, not track.resumed)
        track.next_review = 0
        self._resting.clear()
        for history in list(self._histories.values()):
            if history.track is track:
                history.track, history.calls = None, {}
        histories = self._own_histories(track)
        progress.schedule = _schedule(track, histories)
        # Not an optimizer that has the earlier one's state, nor one that is only rebuilt to set its rate
        if earlier is not None and (counted_steps(track.optimizer()) or 0) <= 1:
            repeats = progress.schedule == earlier.schedule
            if histories or not repeats:
                self._writer.event("phase", optimizer=track.number, after=track.updates, repeats=repeats)
        progress.scheduled = bool(histories)

    def _report_new_schedulers(self, track: Track, progress: Progress, histories: list[History]) -> None:
        """Begins a phase where the program has built another scheduler for an optimizer that had one."""
        new = [each for each in histories if each.built_at]
        if new:
            schedule = _schedule(track, new)
            if progress.scheduled:
                repeats = schedule == progress.schedule
                self._writer.event("phase", optimizer=track.number, after=new[0].built_at, repeats=repeats)
            progress.schedule, progress.scheduled = schedule, True
        for each in new:
            each.built_at = 0

    def review(self, track: Track) -> None:
        """Is called after an update, when the track's `next_review` has come."""
        progress, writer = self._progress[track], self._writer
        steps = track.attempts - progress.origin
        self._epochs.after_update()
        # Seldom in a long run, since a review waits for rates that are on an accelerator
        interval = (
            FIRST_STEPS if steps < 100 else 500 if progress.answered and not progress.stalled else PATIENCE
        )
        wait = interval - steps % interval
        track.next_review = track.attempts + (
            1 if self._epochs.untold and progress.stalled else QUIET_STEPS if steps == 1 else wait
        )
        if (self._probe.setter is not None or not writer.first_on_its_machine) and steps >= FIRST_STEPS:
            track.next_review = sys.maxsize
        histories = self._own_histories(track)
        self._report_new_schedulers(track, progress, histories)
        self._rest(track, histories)
        lone = (calls[0].after for each in histories for calls in each.calls.values() if len(calls) == 1)
        quiet = (after + QUIET_STEPS for after in lone if after + QUIET_STEPS > track.attempts)
        track.next_review = min([track.next_review, *quiet])
        if not writer.first_on_its_machine:
            return
        self._describe(track, progress, histories)
        if self._probe.setter is not None:
            return
        self._probe.write_waiting()
        rates = [float(group.get("lr") or 0) for group in track.optimizer().param_groups]
        progress.first_rates = progress.first_rates or rates
        progress.varied = progress.varied or rates != progress.first_rates
        progress.stalled = not progress.varied and not any(each.calls for each in histories)
        if steps >= QUIET_STEPS and progress.stalled:
            self._report_unstepped(track, progress, histories, not any(rates))
        if steps >= FIRST_STEPS and self._probe.settings.get("look_ahead"):
            if steps < 2 * FIRST_STEPS:
                self._report_steps_by_process(track, progress, histories)
            self._look_ahead(track, progress, histories)
        if "unstepped" in progress.said:
            self._answered(track, progress)
        progress.reviewed_at = self._tracks.updates

    def _rest(self, track: Track, histories: list[History]) -> None:
        for history in histories:
            scheduler = history.scheduler()
            for method, calls in history.calls.items():
                if calls[0].after == track.attempts - len(calls) and len(calls) == calls.maxlen:
                    self._resting.update(
                        {(id(each), method): track for each in (scheduler, *parts_of(scheduler))}
                    )

    def _own_histories(self, track: Track) -> list[History]:
        """Those of the track's schedulers that are for the program to step."""
        held = [(history, history.scheduler()) for history in list(self._histories.values())]
        own = [
            pair for pair in held if pair[1] is not None and (pair[0].track or self._attach(pair[0])) is track
        ]
        parts = {id(part) for _, scheduler in own for part in parts_of(scheduler)} if len(own) > 1 else ()
        return [history for history, scheduler in own if history.calls or id(scheduler) not in parts]

    def _describe(self, track: Track, progress: Progress, histories: list[History]) -> None:
        """Reports the schedulers' names and the run's length, once each."""
        names = [type(history.scheduler()).__name__ for history in histories]
        self._say(track, "schedulers", once=f"schedulers {names}", names=names)
        if "trainer" in progress.said:
            return
        found = running_trainer()
        by_hand = found and found[0] == "lightning" and not found[1].lightning_module.automatic_optimization
        if by_hand and track.attempts - progress.origin < FIRST_STEPS:
            return
        left = found and steps_left(*found, track.start + track.attempts)
        progress.trainer = found and found[0]
        progress.end = None if left is None else track.attempts + left
        length = None if progress.end is None else track.start + progress.end
        self._say(track, "trainer", kind=progress.trainer, length=length)

    def _end(self, track: Track, progress: Progress) -> int | None:
        """The track's steps at the end of the run. A given length is that of the largest optimizer."""
        given, main = self._probe.settings.get("steps"), max(self._progress, key=_size)
        if given and abs(track.start + track.attempts - main.start - main.attempts) <= 1:
            return int(given - track.start)
        return progress.end

    def _say(self, track: Track, event: str, once: str | None = None, **fields: Any) -> None:
        said = self._progress[track].said
        if (once or event) not in said:
            said.add(once or event)
            self._writer.event(event, optimizer=track.number, **fields)

    def _report_steps_by_process(self, track: Track, progress: Progress, histories: list[History]) -> None:
        """Says if a scheduler is stepped once for each process, as Accelerate does, and what was typed."""
        processes, peak = process_count(), track.optimizer().param_groups[0].get("initial_lr")
        if processes > 1 and peak is not None and not (track.start or progress.origin):
            called = [each for each in histories if each.calls]
            if any(each.count == processes * each.period for each in self._paces(track, progress, called)):
                self._say(track, "by-process", processes=processes, peak=float(peak), typed=typed_warmups())

    def _report_unstepped(self, track: Track, progress: Progress, own: list[History], at_zero: bool) -> None:
        """Says if a rate that has never changed should have. A scheduler may wait for an epoch's end."""
        steps = track.attempts - progress.origin
        if self._epochs.repeated and progress.second_epoch is None:
            progress.second_epoch = steps
        say = partial(self._say, track, "unstepped", step=track.start + progress.origin)
        if not own:
            for history in list(self._histories.values()):
                since = history.stepped_in_vain
                if (
                    history.track is None
                    and since is not None
                    and self._tracks.updates - since >= FIRST_STEPS // 2
                ):
                    say(why="other-optimizer", scheduler=type(history.scheduler()).__name__)
            return
        due = [each.scheduler() for each in own if not each.stepped or track.resumed]
        due = [each for each in due if not STEPPED_LATE.search(type(each).__name__)]
        if len(due) < len(own):
            return
        name, length, end = type(due[0]).__name__, own_length(due[0]), self._end(track, progress)
        batches = self._epochs.batches
        if end is not None:
            counts_updates = 2 * length >= track.start + end
        else:
            likely = batches is None or (batches > 0 and length % batches == 0)
            counts_updates = length >= (LIKELY_UPDATES if likely else SURELY_UPDATES)
        # The program has set the rate itself, as in a warm-up by hand, or may hold it before a shorter decay.
        by_hand = not track.resumed and all(each.left != rate_marks(each.scheduler()) for each in own)
        covered = length * (1 if counts_updates else batches or 0)
        waits = by_hand or (end is not None and covered > 0 and track.attempts < end - covered + PATIENCE)
        if not waits and progress.second_epoch is not None and steps >= progress.second_epoch + PATIENCE:
            say(why="epoch", scheduler=name)
        elif not waits and steps >= PATIENCE and counts_updates:
            say(why="length", scheduler=name, length=length)
        elif steps >= PATIENCE and at_zero:
            say(why="zero", scheduler=name)
        elif waits or batches is None or progress.second_epoch is not None:  # a fault if the run ends so
            self._say(track, "idle", scheduler=name, step=track.start + progress.origin)

    def _look_ahead(self, track: Track, progress: Progress, histories: list[History]) -> None:
        """Looks ahead once the schedulers' pace is known, and again if that changes."""
        for pid in list(self._children):
            if _has_exited(pid, os.WNOHANG):
                self._children.remove(pid)
        end, why = self._end(track, progress), self._obstacle(histories, progress)
        if why or end is None:
            if progress.speeds is None:
                self._say(track, "no-look-ahead", why=why or "length")
                self._answered(track, progress)
            return
        paces = self._paces(track, progress, histories)
        if not paces and progress.speeds is None:
            self._say(track, "awaiting-pace")
        speeds = {(id(pace.scheduler), pace.method): float(pace.count / pace.period) for pace in paces}
        if (
            not paces
            or end <= track.attempts
            or progress.looks >= MAX_LOOKS
            or _alike(speeds, progress.speeds)
        ):
            return
        progress.speeds, progress.looks = speeds, progress.looks + 1
        writer, probe = self._writer, self._probe
        path = writer.stem.with_name(f"{writer.stem.name}.{track.number}-{track.attempts}.ahead")
        report = partial(
            writer.event,
            "looked-ahead",
            optimizer=track.number,
            file=path.name,
            after=track.updates,
            groups=len(groups_of(paces[0].scheduler)),
            paces=[[type(each.scheduler).__name__, float(each.count), float(each.period)] for each in paces],
        )
        writer.event("looking-ahead", optimizer=track.number)
        try:
            self._children.append(
                fork_look_ahead(
                    paces, range(track.attempts, end), path, probe.disable, report, writer.events_descriptor
                )
            )
        except OSError as error:
            report(why="fork", error=error.strerror)
        self._answered(track, progress)

    def end_look_aheads(self) -> None:
        """Ends and collects the forks, in a process that lives on without the probe."""
        for pid in self._children:
            if not _has_exited(pid, os.WNOHANG):
                os.kill(pid, signal.SIGKILL)
                _has_exited(pid, 0)

    def _obstacle(self, histories: list[History], progress: Progress) -> str | None:
        """Why no pace would allow a look ahead."""
        if not histories:
            return "no-scheduler"
        if any("Plateau" in type(each.scheduler()).__name__ for each in histories):
            return "metric"
        called = [each for each in histories if each.calls]
        if called:
            last = max(called, key=lambda each: max(calls[-1].order for calls in each.calls.values()))
            if last.left != rate_marks(last.scheduler()):
                return "by-hand"
        elif progress.varied:
            return "by-hand"
        return None if hasattr(os, "fork") else "fork"

    def _paces(self, track: Track, progress: Progress, histories: list[History]) -> list[Pace]:
        """The pace of each scheduler that is still being stepped. Empty while one of them is unknown."""
        paces = []
        origin = progress.origin if progress.from_start else None
        for history in histories:
            scheduler = history.scheduler()
            # timm's are stepped both by update and by epoch, and heed one of the two.
            methods = sum(hasattr(scheduler, method) for method in STEP_METHODS)
            if not history.calls or (len(history.calls) < methods and not progress.varied):
                return []
            for method, calls in history.calls.items():
                pace = find_pace(scheduler, method, calls, origin, track.attempts)
                if pace is None:
                    return []
                if not pace.has_ended(track.attempts):
                    paces.append(pace)
        # Within a step, the calls for the update come before those for the epoch.
        return sorted(paces, key=lambda pace: (pace.period, pace.last.order))

    def _answered(self, track: Track, progress: Progress) -> None:
        """Under `--preview`, holds the program once every optimizer that is training has its answer."""
        progress.answered = True
        if not self._probe.settings.get("preview") or "previewed" in progress.said:
            return
        others = [each for each in self._progress.items() if each[0].last_update > progress.reviewed_at]
        if all(each.answered for _, each in others):
            for pid in self._children:
                _has_exited(pid, 0)
            self._children.clear()
            self._say(track, "previewed")
            deadline = time.monotonic() + PAUSE_SECONDS
            while time.monotonic() < deadline and not (self._probe.folder / RELEASE).exists():
                time.sleep(0.02)


def _schedule(track: Track, histories: list[History]) -> tuple[Any, ...]:
    """What tells one schedule of a track from another."""
    optimizer, schedulers = track.optimizer(), [each.scheduler() for each in histories]
    if not schedulers:
        return type(optimizer), track.weights
    peak = float(optimizer.param_groups[0].get("initial_lr", 0))
    return type(optimizer), peak, [(type(each), own_length(each)) for each in schedulers]


def _size(track: Track) -> tuple[int, bool, int]:
    """Of two with as many weights, the first counts, unless it only made a trial step."""
    return track.weights, track.updates >= TRIAL_UPDATES, -track.number


def _has_exited(pid: int, options: int) -> bool:
    with suppress(ChildProcessError):
        return os.waitpid(pid, options)[0] == pid
    return True


def _alike(speeds: dict[tuple[int, str], float], earlier: dict[tuple[int, str], float] | None) -> bool:
    if earlier is None or speeds.keys() != earlier.keys():
        return False
    return all(abs(speed - earlier[key]) <= speed / 200 for key, speed in speeds.items())
