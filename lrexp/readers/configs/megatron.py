"""The flags of Megatron-LM, in a launch script."""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from lrexp.curves import shapes, values
from lrexp.errors import IgnoredSetting, InputError, SettingError
from lrexp.readers.configs import (
    AUTO,
    MAX_RATES,
    PREVIEW,
    ConfigSystem,
    Keys,
    Rate,
    Resolved,
    Supplied,
    config_text,
    is_log,
    is_open,
    refuse_open,
    refuse_untraced,
    scalar,
    script_keys,
)
from lrexp.readers.parsing import shell
from lrexp.readers.reader import Score
from lrexp.readers.source import Source

STYLE, BATCH, FRACTION = "lr-decay-style", "global-batch-size", "lr-warmup-fraction"
STYLES = ("constant", "linear", "cosine", "inverse-square-root", "WSD")
# The names that `lrexp check` has for them
SHAPES = dict(zip(STYLES, ("constant", "linear", "cosine", "inverse_sqrt", "wsd"), strict=True))
WSD_SHAPES: dict[str, shapes.Shape] = {
    "linear": shapes.linear,
    "cosine": shapes.cosine,
    "minus_sqrt": shapes.sqrt,
    "exponential": lambda x: 2 * 0.5**x - 1,
}
# Each of these is two flags: with `-iters` and with `-samples`.
LENGTHS = ("train", "lr-warmup", "lr-decay", "lr-wsd-decay")
RAMPUP, SEQUENCE = "rampup-batch-size", "seq-length"
# Megatron-DeepSpeed's lengths
TOKENS = ("train-tokens", "lr-warmup-tokens", "lr-decay-tokens")
# Another way to change the batch size, and forks' flags
UNTRACED = r"^lr-|batch-size-schedule|^(warmup|cooldown|annealing)-(?!.*(profil|cuda))"
# The signs of a run whose sequences grow
CURRICULUM = re.compile(
    r"""--data-efficiency-curriculum|--random-ltd|cl_enabled=["']?true|curriculum_\w+=""", re.IGNORECASE
)
RESUMING = "This is the schedule of a new run. One that resumes takes its checkpoint's in place of the flags."
NOTES = {
    "decoupled-lr": "The group lr_1 is the input and output layers, which have --decoupled-lr.",
    "use-checkpoint-opt_param-scheduler": RESUMING,
    "use-checkpoint-opt-param-scheduler": RESUMING,
    "use-checkpoint-lr-scheduler": RESUMING,
}


@dataclass(frozen=True)
class Batches:
    """How many samples a run has seen at each step."""

    # The global batch size after any ramp-up
    size: int
    # The samples that have been seen at each step of the ramp-up, from 0
    rampup: tuple[int, ...]

    def samples(self, step: int) -> int:
        after = step - len(self.rampup) + 1
        return self.rampup[step] if after < 0 else self.rampup[-1] + after * self.size

    def steps_to(self, samples: float) -> int:
        """The first step at which at least so many samples have been seen."""
        return bisect_left(range(2**62), samples, key=self.samples)

    def steps(self, samples: int) -> int:
        """The length of a run of so many samples. A last batch that is not whole is dropped."""
        return self.steps_to(samples + 1) - 1


class Megatron(ConfigSystem):
    """A script's flags, by iterations or by samples. The keys are the flags without their dashes."""

    name = "megatron-config"
    title = "Megatron"
    score = Score.CONFIG_KEYS + 4
    marks = (
        STYLE,
        FRACTION,
        *(f"{length}-{unit}" for length in LENGTHS for unit in ("iters", "samples")),
        *TOKENS,
    )
    defaults: Mapping[str, object] = {
        "train-iters": None,
        "train-samples": None,
        BATCH: None,
        "lr": AUTO,
        "min-lr": 0,
        STYLE: "linear",
        **{f"{length}-{unit}": None for length in LENGTHS[1:] for unit in ("iters", "samples")},
        FRACTION: None,
        "lr-warmup-init": 0,
        "lr-wsd-decay-style": "exponential",
        **dict.fromkeys((RAMPUP, SEQUENCE, *TOKENS, "decoupled-lr", "decoupled-min-lr")),
    }
    length_key, peak_key = "train-iters", "lr"

    def detect(self, source: Source) -> bool:
        return shell.has_flag(config_text(source), self.marks) and not is_log(source)

    def resolve(self, source: Source, supplied: Supplied) -> Resolved:
        flags, supplied = script_keys(source, supplied, "lr", [RAMPUP])
        refuse_untraced(flags, self.defaults, UNTRACED, supplied)
        stated = flags | supplied.known_settings(self.defaults, flags)
        keys: Keys = dict(self.defaults)
        keys |= {key: scalar(stated[key]) for key in keys if scalar(stated.get(key)) is not None}
        if is_open(keys["lr"]) and supplied.run_lr is not None:
            keys["lr"] = supplied.run_lr
        by_samples = keys["train-iters"] is None and any(keys[f"{length}-samples"] for length in LENGTHS)
        by_samples = by_samples or (keys["train-iters"] is None and keys[RAMPUP] is not None)
        keys[SEQUENCE] = (keys[SEQUENCE] or AUTO) if _has_tokens(keys) else None
        if _has_tokens(keys) and CURRICULUM.search(shell.COMMENT.sub("", source.text)):
            raise InputError(f"it counts tokens, and may train on shorter sequences at first. {PREVIEW}")
        if by_samples or _needs_batch(keys):
            keys[BATCH] = keys[BATCH] or AUTO
        elif is_open(keys[BATCH]):
            keys[BATCH] = None
        if isinstance(keys[RAMPUP], str) and not is_open(keys[RAMPUP]):
            keys[RAMPUP] = scalar(re.split(r"[ ,]+", keys[RAMPUP]))
        length = "train-samples" if by_samples else "train-iters"
        keys[length] = keys[length] or AUTO
        if steps := supplied.steps or (supplied.run_steps if is_open(keys[length]) else None):
            refuse_open({key: keys[key] for key in (BATCH, RAMPUP)}, length)
            keys[length] = _batches(keys).samples(steps) if by_samples else steps
            keys["train-tokens"] = None if supplied.steps else keys["train-tokens"]
        refuse_open(keys, length)
        notes = [NOTES[flag] for flag in NOTES if flag in flags]
        if ramp := len(_batches(keys).rampup) - 1:
            notes.append(f"Its shape is in samples. The batches are smaller for the first {ramp:,} steps.")
        return Resolved(keys, notes=tuple(notes))

    def length(self, keys: Keys, supplied: Supplied) -> int:
        batches = _batches(keys)
        if keys["train-iters"] is not None:
            steps = values.whole("train-iters", keys["train-iters"])
        else:
            steps = batches.steps(values.whole("train-samples", keys["train-samples"], least=batches.size))
        if keys["train-tokens"] is None:
            return steps
        return min(
            steps, batches.steps_to(_tokens(keys, "train-tokens", least=1) / _tokens(keys, SEQUENCE, 1))
        )

    def warmup(self, keys: Keys) -> int | None:
        batches = _batches(keys)
        if keys["lr-warmup-tokens"] is None:
            return batches.steps_to(_in_samples(keys, batches.size)[0])
        return batches.steps_to(_tokens(keys, "lr-warmup-tokens") / _tokens(keys, SEQUENCE, 1))

    def uneven_decay(self, keys: Keys) -> tuple[str, float] | None:
        is_uneven = len(_batches(keys).rampup) > (self.warmup(keys) or 0) + 1 or keys["lr-decay-tokens"]
        is_stated = is_uneven and keys[STYLE] != "constant"
        return (SHAPES[keys[STYLE]], float(_highest(keys)["min-lr"])) if is_stated else None

    def peak(self, keys: Keys) -> float | None:
        return super().peak(_highest(keys))

    def rates(self, keys: Keys) -> list[Rate]:
        return [self._rate(group) for group in _groups(keys)]

    def _rate(self, keys: Keys) -> Rate:
        style = values.choice(STYLE, keys[STYLE], STYLES)
        peak = values.positive("lr", keys["lr"])
        floor, start = (values.non_negative(key, keys[key]) for key in ("min-lr", "lr-warmup-init"))
        for key, rate in (("min-lr", floor), ("lr-warmup-init", start)):
            if rate > peak:
                raise SettingError({key: rate}, f"is above lr={peak:g}, which Megatron refuses. Lower it.")
        batches = _batches(keys)
        warmup, end, last = _in_samples(keys, batches.size)
        fall = shapes.SHAPES.get(style) or shapes.linear
        if style == "WSD":
            fall = WSD_SHAPES[values.choice("lr-wsd-decay-style", keys["lr-wsd-decay-style"], WSD_SHAPES)]
        decay_from = end - last if style == "WSD" else warmup
        sequence = _tokens(keys, SEQUENCE, least=1) if _has_tokens(keys) else 0

        def tokens(step: int) -> int:
            """Megatron-DeepSpeed counts an update's tokens only after it has stepped the scheduler."""
            return batches.samples(max(step - 1, 0)) * sequence

        # The warm-up and the decay each count samples or tokens.
        warmed: Callable[[int], int] = batches.samples
        decayed = warmed
        if keys["lr-warmup-tokens"] is not None:
            warmed, warmup = tokens, _tokens(keys, "lr-warmup-tokens")
        if keys["lr-decay-tokens"] is not None:
            decayed, end = tokens, _tokens(keys, "lr-decay-tokens", least=1)
            decay_from = warmup if warmed is tokens else tokens(_last_of_warmup(batches, warmup))
            if decay_from >= end:
                raise SettingError({"lr-decay-tokens": end}, "ends before the warm-up does. Raise it.")
        root_clock, root_from = (tokens, decay_from) if decayed is tokens else (warmed, warmup)

        def rate_at(step: int) -> float:
            if warmup and (seen := warmed(step)) <= warmup:
                return start + (peak - start) * seen / warmup
            if style == "constant":
                return peak
            if (seen := decayed(step)) > end:
                return floor
            if style == "inverse-square-root":
                return max(floor, peak * math.sqrt(max(root_from, 1) / max(root_clock(step), 1)))
            if seen <= decay_from:
                return peak
            return floor + (peak - floor) * fall((seen - decay_from) / (end - decay_from))

        return rate_at

    def ignored(self, keys: Keys) -> Iterator[IgnoredSetting]:
        style = keys[STYLE]
        reasons: dict[str, str] = {}
        if style == "constant":
            lengths = () if keys[FRACTION] else ("lr-decay-iters", "lr-decay-samples")
            reasons |= dict.fromkeys(("min-lr", *lengths), f"{STYLE}=constant never decays")
        if style != "WSD":
            wsd = (f"lr-wsd-decay-{word}" for word in ("iters", "samples", "style"))
            reasons |= dict.fromkeys(wsd, f"it is only for {STYLE}=WSD, and the style is {style}")
        if keys["lr-decay-tokens"] is not None:
            replaced = ["lr-warmup"] * (keys["lr-warmup-tokens"] is not None) + ["lr-decay"] * (
                not keys[FRACTION]
            )
            reasons |= {f"{x}-{unit}": f"{x}-tokens wins" for x in replaced for unit in ("iters", "samples")}
        if not _has_warmup(keys):
            reasons["lr-warmup-init"] = "there is no warm-up"
        for key, reason in reasons.items():
            if keys[key] != self.defaults[key]:
                yield IgnoredSetting(key, keys[key], reason)


def _groups(keys: Keys) -> list[Keys]:
    """The keys with each parameter group's own peak and floor."""
    if keys.get("decoupled-lr") is None:
        return [keys]
    floor = keys["min-lr"] if keys["decoupled-min-lr"] is None else keys["decoupled-min-lr"]
    return [keys, keys | {"lr": values.positive("decoupled-lr", keys["decoupled-lr"]), "min-lr": floor}]


def _highest(keys: Keys) -> Keys:
    return max(_groups(keys), key=lambda group: values.as_float(group["lr"]))


def _has_warmup(keys: Keys) -> bool:
    return any(keys[key] for key in (FRACTION, "lr-warmup-iters", "lr-warmup-samples", "lr-warmup-tokens"))


def _has_tokens(keys: Keys) -> bool:
    return any(keys[key] is not None for key in TOKENS)


def _needs_batch(keys: Keys) -> bool:
    """False where the batch size cancels out of a run by iterations."""
    return _has_tokens(keys) or (keys[STYLE] == "inverse-square-root" and not _has_warmup(keys))


def _tokens(keys: Keys, key: str, least: int = 0) -> int:
    return values.whole(key, keys[key], least)


def _last_of_warmup(batches: Batches, warmup: float) -> int:
    """The step at which a warm-up in samples hands over to a decay in tokens."""
    step = batches.steps_to(warmup)
    if not warmup or batches.samples(step) != warmup:
        raise InputError(
            "its decay is in tokens, and Megatron-DeepSpeed then fails unless the warm-up is in tokens too, "
            "or ends exactly with a batch. Give the script --lr-warmup-tokens"
        )
    return step


def _batches(keys: Keys) -> Batches:
    size = values.whole(BATCH, keys[BATCH]) if keys[BATCH] is not None or _needs_batch(keys) else 1
    if (given := keys[RAMPUP]) is None:
        return Batches(size, (0,))
    if keys["train-iters"] is not None:
        raise SettingError({RAMPUP: given}, "needs train-samples, and Megatron refuses it with train-iters.")
    if not isinstance(given, list) or len(given) != 3:
        raise SettingError(
            {RAMPUP: given}, "needs three numbers: the first size, the increment, the samples."
        )
    first, increment, samples = (values.whole(RAMPUP, each) for each in given)
    if first > size or (size - first) % increment:
        raise SettingError({RAMPUP: given}, f"does not lead to {BATCH}={size}, which Megatron refuses.")
    if samples > first * MAX_RATES:
        raise SettingError({RAMPUP: given}, f"is past the limit of {MAX_RATES:,} steps to trace.")
    return Batches(size, _rampup(first, increment, samples, size))


@lru_cache(maxsize=1)
def _rampup(first: int, increment: int, samples: int, size: int) -> tuple[int, ...]:
    """The samples that have been seen before each update of a batch size ramp-up, and after its last."""
    seen = [0]
    while first < size and seen[-1] < samples:
        increments = int(seen[-1] / (samples / ((size - first) // increment)))
        seen.append(seen[-1] + first + increments * increment)
    return tuple(seen)


def _in_samples(keys: Keys, batch: int) -> tuple[float, int, int]:
    """The end of the warm-up, the end of the decay, and the length of WSD's decay."""
    unit, other, size = (
        ("samples", "iters", 1) if keys["train-iters"] is None else ("iters", "samples", batch)
    )
    for length in LENGTHS[:3]:
        if keys[f"{length}-{other}"]:
            mixed = {key: keys[key] for key in (f"train-{unit}", f"{length}-{other}")}
            raise SettingError(mixed, "mix iterations with samples, which Megatron refuses. Keep to one.")

    def samples(length: str, least: int = 0) -> int:
        return size * values.whole(f"{length}-{unit}", keys[f"{length}-{unit}"], least)

    end = samples("train" if keys[f"lr-decay-{unit}"] is None else "lr-decay", least=1)
    key = f"lr-warmup-{unit}"
    warmup: float = samples("lr-warmup") if keys[key] else 0
    if keys[FRACTION] is not None:
        if warmup:
            both = {key: keys[key], FRACTION: keys[FRACTION]}
            raise SettingError(both, "are two warm-ups, which Megatron refuses. Keep one of them.")
        key, warmup = FRACTION, values.fraction(FRACTION, keys[FRACTION]) * end
    if warmup >= end:
        raise SettingError({key: keys[key]}, "does not end before the decay does, which Megatron refuses.")
    return warmup, end, samples("lr-wsd-decay") if keys[STYLE] == "WSD" else 0
