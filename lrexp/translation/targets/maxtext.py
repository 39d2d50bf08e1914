"""The keys of a MaxText config."""

import math
from dataclasses import replace
from functools import partial

from lrexp.errors import InputError
from lrexp.readers.configs import Keys
from lrexp.readers.configs.maxtext import KEYS, MaxText
from lrexp.trace import TracedConfig
from lrexp.translation.features import Features
from lrexp.translation.targets import KeyForm, Target

# The shapes that each `wsd_decay_style` keeps. None is for `lr_schedule_type: cosine`.
SHAPES = {None: ("cosine", "constant"), "linear": ("wsd", "linear"), "cosine": ("wsd",)}


class MaxTextTarget(Target):
    """YAML for MaxText's current formula."""

    name = "maxtext"
    system = MaxText()

    def forms(self, features: Features) -> list[KeyForm]:
        def held(style: str | None, f: Features) -> Keys:
            """A schedule that is exactly as long as the run, which is the usual way."""
            return _keys(style, replace(f, end=f.steps - 1))

        return [KeyForm(partial(keys, style), SHAPES[style]) for keys in (held, _keys) for style in SHAPES]

    def can_write(self, config: TracedConfig) -> bool:
        return super().can_write(config) and (config.keys or {}).get("revision", "fixed") == "fixed"

    def config(self, keys: Keys) -> Keys:
        return {key: keys[key] for key in KEYS if key in keys}


def _keys(style: str | None, f: Features) -> Keys:
    # The decay reaches the floor on the schedule's last step.
    length = f.end + 1
    keys: Keys = {
        "steps": f.steps,
        "learning_rate_schedule_steps": -1 if length == f.steps else length,
        "learning_rate": f.peak,
        "lr_schedule_type": "cosine" if style is None else "wsd",
        "warmup_steps_fraction": _share(f.warmup, length),
        "learning_rate_final_fraction": f.floor_ratio,
    }
    if style is None:
        return keys
    shares = [_share(steps, length) for steps in (f.warmup, length - f.decay_from)]
    if sum(shares) > 1:
        shares = [_share(steps, length, digits=16) for steps in (f.warmup, length - f.decay_from)]
    if sum(shares) > 1:
        raise InputError("its warm-up and its decay overlap")
    wsd = {"wsd_decay_steps_fraction": shares[1], "wsd_decay_style": style}
    return keys | {"warmup_steps_fraction": shares[0]} | wsd


def _share(steps: int, length: int, digits: int = 1) -> float:
    """The shortest share of at least so many digits that MaxText turns into these steps. It rounds down."""
    scales = (10**each for each in range(digits, 16))
    shares = ((steps * scale // length + up) / scale for scale in scales for up in (0, 1))
    tight = (steps / length, math.nextafter(steps / length, 2))
    return next(share for share in (*shares, *tight) if int(length * share) == steps or share == tight[1])
