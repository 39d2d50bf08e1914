"""The hooks around every `optimizer.step()`, which count one update however many optimizers it passes."""

from __future__ import annotations

import atexit
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from . import FAILED, SETTINGS
from .compiling import keep_hooks_under_compile, uncompiled
from .optimizers import Track, Tracks, Watched, find_start, fingerprint, note_save, own_rate, share_weights
from .patches import Listener, Patches, watched_instances
from .review import Reviewer
from .setting import Change, RateSetter, restore
from .writer import Writer

# Functions that step an optimizer without training: to make its state, or to try out rates or batch sizes
NOT_TRAINING = {
    "_init_optim_state",
    "initialize_optimizer_states",
    "_lr_find",
    "_scale_batch_size",
    "range_test",
}
# A program may build an optimizer for each batch, as for an adversarial example.
MAX_TRACKS = 2000
# How long rates may stay on an accelerator before the probe waits for them
DEVICE_SECONDS = 2.0


class Step:
    """A call of `optimizer.step()` that has not returned yet."""

    __slots__ = ("changes", "in_parts", "optimizer", "stepped", "track", "wraps")

    def __init__(self, optimizer: Any, track: Track | None) -> None:
        self.optimizer = optimizer
        self.track = track
        self.changes: list[Change] = []
        # Whether it has left the update to another `step`, and the tracks that were updated within it
        self.wraps = False
        self.stepped: list[Track] = []
        # Whether the steps within it each see only a part of the optimizer, as under DeepSpeed's ZeRO
        self.in_parts = False


class Probe:
    """Records every update of this process into a folder, and sets its rates if the settings there say so."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.settings = json.loads((self.folder / SETTINGS).read_text())
        self.setter = RateSetter(self.settings["rates"], self.folder) if self.settings.get("rates") else None
        self.patches = Patches(self._shield)
        self.active = True
        # Raised in the program before its next update. Only `lrexp.watch` sets it, to stop its block.
        self.interrupt: BaseException | None = None
        self._handles: list[Any] = []
        self._begin_process()
        self._updates_before = 0
        self.reviewer = Reviewer(self)

    def _begin_process(self) -> None:
        self.tracks = Tracks()
        self._writer: Writer | None = None
        # The steps that are running in each thread, the outermost first
        self._running: dict[int, list[Step]] = {}
        # The number of groups of each optimizer, by id, whose last step was neither within another nor around
        # one. Its steps need no `Step`, which saves time. Any new optimizer may change that.
        self._plain: dict[int, int] = {}
        # Updates whose rates or whose `found_inf` are still on an accelerator
        self._waiting: list[tuple[Track, list[Any], Any]] = []
        self._waiting_since = 0.0
        # The first track's updates when a model's state was last read
        self._read_at = 0

    @property
    def writer(self) -> Writer:
        """Made at the first update, so that a process that does not train leaves no file."""
        if self._writer is None:
            self._writer = Writer(self.folder)
        return self._writer

    def install(self) -> None:
        """Waits for the first optimizer, which loads torch._dynamo. The hooks need that slow import."""
        self.patches.listen(torch.optim.Optimizer, "__init__", self._after_init)
        self.patches.listen(torch.optim.Optimizer, "__setstate__", self._after_init)
        atexit.register(self.uninstall)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._begin_process)

    def hook(self) -> None:
        """Starts to follow the optimizers, their schedulers and their gradient scalers."""
        if not self._handles:
            keep_hooks_under_compile()
            self._handles = [
                register_optimizer_step_pre_hook(self._shield(self._before_step)),
                register_optimizer_step_post_hook(self._shield(self._after_step)),
            ]
            self._closure_hooks = self._shield(restore), self._shield(self._set)
            self.patches.listen(torch.optim.Optimizer, "state_dict", self._after_save)
            if self.settings.get("mark_weights"):
                self.patches.listen(torch.nn.Module, "state_dict", self._after_model_save)
            scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
            self.patches.listen(scaler, "_maybe_opt_step", self._after_scaled_step, self._before_scaled_step)
        self.reviewer.find_scheduler_classes()
        self._watch_deepspeed()

    def disable(self) -> None:
        """Leaves torch and the schedulers as they were."""
        self.active = False
        for handle in self._handles:
            handle.remove()
        self.patches.undo()

    def uninstall(self) -> None:
        """Writes what is left, and ends the probe."""
        if self.active:
            try:
                self.write_waiting()
                self._mark_weights()
            except Exception as error:
                self._fail(error)
        self.disable()
        atexit.unregister(self.uninstall)
        if self._writer is not None:
            self._writer.close()

    def _shield(self, listener: Listener) -> Listener:
        """The listener as the program calls it: never compiled, and never raising an error of its own."""

        def shielded(*args: Any) -> Any:
            if self.active:
                try:
                    return listener(*args)
                except Exception as error:
                    self._fail(error)
            return None

        return uncompiled(shielded, self._fail)

    def _fail(self, error: Exception) -> None:
        """Leaves the program to itself from here on, and says so."""
        if _from_signal_handler(error):
            raise error
        if not self.active:
            return
        self.active = False
        for steps in self._running.values():
            for step in reversed(steps):
                with suppress(Exception):
                    restore(step.changes)
        self._running.clear()
        message = f"{type(error).__name__}: {error}"
        try:
            self.writer.event("failed", message=message)
        except Exception:
            with suppress(Exception):
                Path(f"{self.writer.stem}{FAILED}").touch()
            with suppress(Exception):
                print(f"lrexp: the trace ends here, and the program goes on. {message}", file=sys.stderr)

    def _after_init(self, optimizer: Any, *_: Any) -> None:
        self.tracks.of(optimizer, new=True)
        self._plain.clear()
        self.hook()

    def _after_model_save(self, model: Any, args: Any, kwargs: dict[str, Any], _: Any) -> None:
        if self.tracks.all and not args and "destination" not in kwargs:  # which a module's parent gives it
            updates, before = self.tracks.all[0].updates, self._read_at
            self._read_at = updates
            # A moving average may read the state after every update, and must not wait for the GPU.
            if updates > before + 1:
                self._mark_weights()

    def _mark_weights(self) -> None:
        """Reports the first optimizer's weights, by which lrexp knows a later job that loads them."""
        if self.settings.get("mark_weights") and self._writer is not None and self.tracks.all:
            track, mark = self.tracks.all[0], None
            if track.updates and (optimizer := track.optimizer()) is not None:
                with suppress(RuntimeError):  # The weights may have been freed.
                    mark = fingerprint(optimizer)
            if mark not in (None, track.first_mark):
                self._writer.event("weights", optimizer=track.number, mark=mark)

    def _after_save(self, optimizer: Any, *_: Any) -> None:
        track = self.tracks.of(optimizer).track
        if track is not None and track.updates and self.settings.get("saves") and not self.writer.rank:
            self.write_waiting()
            note_save(optimizer, track, self.settings["saves"])
            self.writer.event("saved", optimizer=track.number, updates=track.updates)

    def _before_scaled_step(self, scaler: Any) -> None:
        self._updates_before = self.tracks.updates

    def _after_scaled_step(self, scaler: Any, args: tuple[Any, ...], *_: Any) -> None:
        """Counts a step that `GradScaler` has skipped, for which no hook is called."""
        if self.tracks.updates == self._updates_before and not self._running.get(threading.get_ident()):
            self._count_skip(args[0])

    def _count_skip(self, optimizer: Any) -> None:
        watched = self.tracks.of(optimizer)
        if watched.track is None or not watched.announced:
            watched.skipped += 1
        else:
            watched.track.attempts += 1
            self.writer.event("skipped", optimizer=watched.track.number, after=watched.track.updates, count=1)

    def _watch_deepspeed(self) -> None:
        """ZeRO steps its optimizer once for each group or shard, so its own `step` is the update."""
        base = getattr(sys.modules.get("deepspeed.runtime.base_optimizer"), "DeepSpeedOptimizer", None)
        classes = [] if base is None else [base]
        for each in classes:
            classes.extend(each.__subclasses__())
            self.patches.listen(each, "step", self._after_deepspeed, self._before_deepspeed)

    def _before_deepspeed(self, wrapper: Any) -> None:
        steps = self._running.get(threading.get_ident())
        if hasattr(wrapper.optimizer, "state") and sum(x is wrapper for x in watched_instances()) == 1:
            self._plain.clear()
            self._unwind(steps or [])
            self._before_step(wrapper.optimizer, (), {})
            step = self._running[threading.get_ident()][-1]
            step.in_parts = True
            if step.track is not None and not step.track.weights:  # Stage 3 empties the groups.
                step.track.weights = sum(
                    map(torch.numel, getattr(wrapper, "fp32_partitioned_groups_flat", ()))
                )

    def _after_deepspeed(self, wrapper: Any, *_: Any) -> None:
        steps = self._running.get(threading.get_ident())
        if steps and sum(x is wrapper for x in watched_instances()) == 1:
            step = steps.pop()
            if not step.wraps:  # an overflow
                self._count_skip(step.optimizer)
            self._finish(step, steps, applied=step.wraps)

    def _before_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.interrupt is not None:
            raise self.interrupt
        if not self._running and self._plain.get(id(optimizer)) == len(optimizer.param_groups):
            return None
        steps = self._running.setdefault(threading.get_ident(), [])
        if steps and not _within_another_step():
            self._unwind(steps)
        elif steps and steps[0].in_parts:
            steps[0].wraps = True
            steps.append(Step(optimizer, None))
            return None
        watched = self.tracks.watched.get(id(optimizer)) or self.tracks.of(optimizer)
        track = watched.track
        if track is None or watched.groups != len(optimizer.param_groups):
            track = self._assign(optimizer)
        elif track.optimizer() is not optimizer:
            self._plain.clear()
            self.tracks.take_back(optimizer, track)
        for outer in steps:
            key = id(outer.optimizer)
            if key not in watched.wrappers:
                watched.wrappers[key] = share_weights(outer.optimizer, optimizer)
            outer.wraps = outer.wraps or watched.wrappers[key]
        step = Step(optimizer, track)
        steps.append(step)
        if self.setter is None or track is None:
            return None
        self._set(step, steps)
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": self._with_own_rates(kwargs["closure"], step, steps)}
        if len(args) > 1 and callable(args[1]):
            return (args[0], self._with_own_rates(args[1], step, steps), *args[2:]), kwargs
        return None

    def _assign(self, optimizer: Any) -> Track | None:
        if self.tracks.of(optimizer).track is None:
            frame: Any = sys._getframe()
            while frame is not None and frame.f_code.co_name not in NOT_TRAINING:
                frame = frame.f_back
            if frame is not None or len(self.tracks.all) >= MAX_TRACKS:
                return None
        self._plain.clear()
        track = self.tracks.assign(optimizer)
        if not track.attempts:
            track.first_mark = fingerprint(optimizer)
            track.start, track.resumed = find_start(optimizer, track.first_mark, self.settings.get("saves"))
        return track

    def _set(self, step: Step, steps: list[Step]) -> None:
        if self.setter is not None and step.track is not None:
            outer = [change for each in steps for change in each.changes]
            step.changes = self.setter.set(step.optimizer, step.track, outer)

    def _with_own_rates(
        self, closure: Callable[..., Any], step: Step, steps: list[Step]
    ) -> Callable[..., Any]:
        """Lightning runs a whole training step as the closure, which may read or write the rates."""
        put_back, set_again = self._closure_hooks

        def run(*args: Any, **kwargs: Any) -> Any:
            put_back(step.changes)
            result = closure(*args, **kwargs)
            set_again(step, steps)
            return result

        return run

    def _unwind(self, steps: list[Step]) -> None:
        """Forgets steps that ended in an error, for which torch calls no hook."""
        while steps:
            restore(steps.pop().changes)

    def _after_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        steps = self._running.get(threading.get_ident())
        while steps and steps[-1].optimizer is not optimizer:
            restore(steps.pop().changes)
        if steps:
            step = steps.pop()
            self._finish(step, steps, applied=not step.wraps)
        elif (watched := self.tracks.watched.get(id(optimizer))) is not None and watched.track is not None:
            self._record(optimizer, watched, watched.track)
            if watched.track.attempts >= watched.track.next_review:
                self.reviewer.review(watched.track)

    def _finish(self, step: Step, outer: list[Step], applied: bool) -> None:
        """Records the update. It reads the rates only now, because a closure may have changed them."""
        track = step.track
        if applied and track is not None and not (outer and outer[-1].wraps and track in outer[-1].stepped):
            self._record(step.optimizer, self.tracks.of(step.optimizer), track)
            step.stepped.append(track)
            if not (outer or step.wraps or self.setter):
                self._plain[id(step.optimizer)] = len(step.optimizer.param_groups)
        if step.changes:
            restore(step.changes)
        if outer:
            outer[-1].stepped += step.stepped
            return
        self._running.pop(threading.get_ident(), None)
        for track in step.stepped:
            if track.attempts >= track.next_review:
                self.reviewer.review(track)

    def _record(self, optimizer: Any, watched: Watched, track: Track) -> None:
        if not watched.announced:
            watched.announced = True
            self._announce(optimizer, track, watched.skipped)
        self.tracks.updates += 1
        track.last_update = self.tracks.updates
        track.attempts += 1
        track.updates += 1
        # A fused optimizer is stepped despite an overflow, and then does nothing.
        overflow = getattr(optimizer, "found_inf", None)
        rates, plain = [], overflow is None and not self._waiting
        for group in optimizer.param_groups:
            rates.append(rate := group.get("lr"))
            plain = plain and isinstance(rate, (float, int))
        if plain:
            self.writer.rates(track.number, rates)
        else:
            self._record_tensors(track, rates, overflow)

    def _record_tensors(self, track: Track, rates: list[Any], overflow: Any) -> None:
        tensors = [value for value in (*rates, overflow) if isinstance(value, torch.Tensor)]
        if any(tensor.is_cuda for tensor in tensors) and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("the step is captured in a CUDA graph, whose replays no hook can see")
        if not self._waiting:
            self._waiting_since = time.monotonic()
        self._waiting.append((track, list(map(_copy, rates)), _copy(overflow)))
        # The next rate of a curve depends on whether this update counts.
        urgent = self.setter is not None and overflow is not None
        if (
            urgent
            or not any(map(_on_accelerator, tensors))
            or time.monotonic() > self._waiting_since + DEVICE_SECONDS
        ):
            self.write_waiting()

    def write_waiting(self) -> None:
        """Writes every update so far. It waits for the accelerator, so the tracks' counts are then exact."""
        waiting, self._waiting = self._waiting, []
        for track, rates, overflow in waiting:
            if overflow is not None and float(overflow):
                track.updates -= 1
                self.writer.event("skipped", optimizer=track.number, after=track.updates, count=1)
            else:
                self.writer.rates(track.number, [0.0 if rate is None else float(rate) for rate in rates])
        if self._writer is not None:
            self._writer.flush()

    def _announce(self, optimizer: Any, track: Track, skipped: int) -> None:
        self.writer.event(
            "optimizer",
            optimizer=track.number,
            kind=type(optimizer).__name__,
            weights=track.weights,
            start=track.start,
            resumed=track.resumed,
            own_rate=own_rate(optimizer),
            mark=track.first_mark,
        )
        if skipped:
            track.attempts += skipped
            self.writer.event("skipped", optimizer=track.number, after=track.updates, count=skipped)
        self.reviewer.begin(track, skipped)


def _from_signal_handler(error: Exception) -> bool:
    """True for an error that the program's own signal handler raised, which can happen in any frame."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def _on_accelerator(tensor: Any) -> bool:
    return bool(tensor.device.type != "cpu")


def _copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


def _within_another_step() -> bool:
    """True if the `step` that is starting was called from another one."""
    frame: Any = sys._getframe()
    steps = 0
    while frame is not None and steps < 2:
        code = frame.f_code
        # torch's wrapper that calls the hooks, or DeepSpeed's step
        steps += "profile_name" in code.co_varnames or (
            code.co_name == "step" and "deepspeed" in code.co_filename
        )
        frame = frame.f_back
    return steps == 2
