"""The keys of timm's `train.py`."""

import math
from functools import partial

from lrexp.readers.configs import Keys, scalar
from lrexp.readers.configs.timm import ALWAYS, EPOCH, NEWER_SCHEDULES, SCHEDULES, Timm, version_needed
from lrexp.translation.features import Features
from lrexp.translation.targets import KeyForm, Target


class TimmTarget(Target):
    """YAML with timm's keys, and `steps_per_epoch`, which timm ignores and lrexp reads."""

    name = "timm"
    system = Timm()

    def forms(self, features: Features) -> list[KeyForm]:
        per_epoch = features.steps_per_epoch or 1
        on_updates = not features.staircase

        def epochs(steps: float) -> int:
            return round(steps / per_epoch)

        def keys(f: Features, kind: str, **own: object) -> Keys:
            shared = {"sched": kind, "sched_on_updates": on_updates, "lr": f.peak, EPOCH: per_epoch}
            warmup = {"warmup_epochs": epochs(f.warmup), "epochs": max(epochs(f.steps), 1)}
            start = {"warmup_lr": f.start} if epochs(f.warmup) else {}
            return {**Timm.defaults, **shared, **warmup, **start, **own}

        def decay(f: Features, kind: str, prefix: bool, **own: object) -> Keys:
            end = min(epochs(f.end), epochs(f.steps))
            lengths = {"epochs": end - prefix * epochs(f.warmup), "cooldown_epochs": epochs(f.steps) - end}
            prefix = prefix and epochs(f.warmup) > 0
            return keys(f, kind, warmup_prefix=prefix, min_lr=f.floor, **lengths | own)

        def restarts(prefix: bool, f: Features) -> Keys:
            cycles = {"lr_cycle_limit": math.ceil(f.cycles - 1e-9), "lr_cycle_mul": f.cycle_mul}
            first = {"epochs": epochs(f.cycle + (0 if prefix else f.warmup)), "cooldown_epochs": 0}
            return decay(f, "cosine", prefix, lr_cycle_decay=f.cycle_decay, **cycles | first)

        def late(kind: str, shape: str, f: Features) -> Keys:
            scale = {"lr_stable_timescale": f.timescale / per_epoch} if kind == "rsqrt" else {}
            last = max(min(epochs(f.end), epochs(f.steps)) - epochs(f.decay_from), 1)
            return decay(f, kind, False, decay_epochs=last, lr_decay_fn=shape, **scale)

        def exponential(f: Features) -> Keys:
            every = 1 / per_epoch if on_updates else 1
            prefix = {"warmup_prefix": epochs(f.warmup) > 0, "epochs": epochs(f.steps) - epochs(f.warmup)}
            return keys(f, "step", decay_epochs=every, decay_rate=f.gamma, **prefix)

        def step(f: Features) -> Keys:
            return keys(f, "step", decay_epochs=scalar(str(f.every / per_epoch)), decay_rate=f.gamma)

        def multistep(f: Features) -> Keys:
            # timm drops the rate one update, or one epoch, before each milestone.
            marks = [(step + (1 if on_updates else per_epoch)) / per_epoch for step in f.drops]
            return keys(f, "multistep", decay_milestones=scalar([*map(str, marks)]), decay_rate=f.gamma)

        powers = ("linear", "polynomial")
        return [
            # `sched=constant` is recent, and a drop by a factor of 1 is the same in every version.
            KeyForm(lambda f: keys(f, "step", decay_epochs=1, decay_rate=1), ("constant",)),
            KeyForm(lambda f: decay(f, "cosine", True), ("cosine",)),
            KeyForm(lambda f: decay(f, "poly", True, decay_rate=f.power), powers),
            KeyForm(step, ("step",)),
            *([KeyForm(multistep, ("step",))] if features.drops else []),
            *(KeyForm(partial(restarts, x), ("restarts",)) for x in (True, False) if features.cycles > 1),
            KeyForm(lambda f: decay(f, "cosine", False), ("cosine",)),
            KeyForm(lambda f: decay(f, "poly", False, decay_rate=f.power), powers),
            *(KeyForm(partial(late, "wsd", shape), ("wsd",)) for shape in ("linear", "cosine", "1-sqrt")),
            KeyForm(partial(late, "rsqrt", "linear"), ("inverse_sqrt",)),
            KeyForm(exponential, ("exponential",)),
        ]

    def config(self, keys: Keys) -> Keys:
        # Also those at their default, which differs between timm's versions
        rare = ("lr_cycle_mul", "lr_cycle_decay", "lr_cycle_limit", "lr_k_decay")
        used = [x for x in SCHEDULES[keys["sched"]] if x not in rare or keys[x] != Timm.defaults[x]]
        return {key: keys[key] for key in Timm.defaults if key in (*ALWAYS, *used) and keys[key] is not None}

    def text(self, config: Keys) -> str:
        return "".join(f"# {line}\n" for line in _version_needed(config)) + super().text(config)

    def usage(self, keys: Keys) -> list[str]:
        return [
            *_version_needed(keys),
            f"timm counts in epochs, so this holds only if your data has {EPOCH}={keys[EPOCH] or 1}. "
            f"If it has not, translate with --set {EPOCH}=N.",
        ]


def _version_needed(keys: Keys) -> list[str]:
    return [version_needed(keys["sched"])] if keys["sched"] in NEWER_SCHEDULES else []
