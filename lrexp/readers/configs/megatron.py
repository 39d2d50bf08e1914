"""The flags of Megatron-LM, in a launch script."""

import math
from collections.abc import Iterator, Mapping

from lrexp.curves import shapes, values
from lrexp.errors import IgnoredSetting, SettingError
from lrexp.readers.configs import (
    AUTO,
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
WSD_SHAPES: dict[str, shapes.Shape] = {
    "linear": shapes.linear,
    "cosine": shapes.cosine,
    "minus_sqrt": shapes.sqrt,
    "exponential": lambda x: 2 * 0.5**x - 1,
}
# Each of these is two flags: with `-iters` and with `-samples`.
LENGTHS = ("train", "lr-warmup", "lr-decay", "lr-wsd-decay")
# A batch size that changes, Megatron-DeepSpeed's lengths in tokens, and forks' flags
UNTRACED = r"^lr-|^rampup-batch-size|batch-size-schedule|^train-tokens"
RESUMING = "This is the schedule of a new run. One that resumes takes its checkpoint's in place of the flags."
NOTES = {
    "decoupled-lr": "Only --lr is traced, and not the input and output layers, which have --decoupled-lr.",
    "use-checkpoint-opt_param-scheduler": RESUMING,
    "use-checkpoint-opt-param-scheduler": RESUMING,
    "use-checkpoint-lr-scheduler": RESUMING,
}


class Megatron(ConfigSystem):
    """A script's flags, by iterations or by samples. The keys are the flags without their dashes."""

    name = "megatron-config"
    title = "Megatron"
    score = Score.CONFIG_KEYS + 4
    marks = (STYLE, FRACTION, *(f"{length}-{unit}" for length in LENGTHS for unit in ("iters", "samples")))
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
    }
    length_key, peak_key = "train-iters", "lr"

    def detect(self, source: Source) -> bool:
        return shell.has_flag(config_text(source), self.marks) and not is_log(config_text(source))

    def resolve(self, source: Source, supplied: Supplied) -> Resolved:
        flags, supplied = script_keys(source, supplied, "lr")
        refuse_untraced(flags, self.defaults, UNTRACED, supplied)
        stated = flags | supplied.known_settings(self.defaults, flags)
        keys: Keys = dict(self.defaults)
        keys |= {key: scalar(stated[key]) for key in keys if scalar(stated.get(key)) is not None}
        if is_open(keys["lr"]) and supplied.run_lr is not None:
            keys["lr"] = supplied.run_lr
        by_samples = keys["train-iters"] is None and any(keys[f"{length}-samples"] for length in LENGTHS)
        # Otherwise the batch size cancels out.
        if by_samples or (keys[STYLE] == "inverse-square-root" and not _has_warmup(keys)):
            keys[BATCH] = keys[BATCH] or AUTO
        elif is_open(keys[BATCH]):
            keys[BATCH] = None
        length = "train-samples" if by_samples else "train-iters"
        keys[length] = keys[length] or AUTO
        if steps := supplied.steps or (supplied.run_steps if is_open(keys[length]) else None):
            refuse_open({BATCH: keys[BATCH]}, length)
            keys[length] = steps * values.whole(BATCH, keys[BATCH]) if by_samples else steps
        refuse_open(keys, length)
        return Resolved(keys, notes=tuple(NOTES[flag] for flag in NOTES if flag in flags))

    def length(self, keys: Keys, supplied: Supplied) -> int:
        if keys["train-iters"] is not None:
            return values.whole("train-iters", keys["train-iters"])
        batch = values.whole(BATCH, keys[BATCH])
        return values.whole("train-samples", keys["train-samples"], least=batch) // batch

    def rates(self, keys: Keys) -> list[Rate]:
        style = values.choice(STYLE, keys[STYLE], STYLES)
        peak = values.positive("lr", keys["lr"])
        floor, start = (values.non_negative(key, keys[key]) for key in ("min-lr", "lr-warmup-init"))
        for key, rate in (("min-lr", floor), ("lr-warmup-init", start)):
            if rate > peak:
                raise SettingError({key: rate}, f"is above lr={peak:g}, which Megatron refuses. Lower it.")
        needs_batch = keys[BATCH] is not None or (style == "inverse-square-root" and not _has_warmup(keys))
        batch = values.whole(BATCH, keys[BATCH]) if needs_batch else 1
        warmup, end, last = _in_samples(keys, batch)
        fall = shapes.SHAPES.get(style) or shapes.linear
        if style == "WSD":
            fall = WSD_SHAPES[values.choice("lr-wsd-decay-style", keys["lr-wsd-decay-style"], WSD_SHAPES)]
        decay_from = end - last if style == "WSD" else warmup

        def rate_at(step: int) -> float:
            seen = step * batch
            if warmup and seen <= warmup:
                return start + (peak - start) * seen / warmup
            if style == "constant":
                return peak
            if seen > end:
                return floor
            if style == "inverse-square-root":
                return max(floor, peak * math.sqrt(max(warmup, 1) / max(seen, 1)))
            if seen <= decay_from:
                return peak
            return floor + (peak - floor) * fall((seen - decay_from) / (end - decay_from))

        return [rate_at]

    def ignored(self, keys: Keys) -> Iterator[IgnoredSetting]:
        style = keys[STYLE]
        reasons: dict[str, str] = {}
        if style == "constant":
            lengths = () if keys[FRACTION] else ("lr-decay-iters", "lr-decay-samples")
            reasons |= dict.fromkeys(("min-lr", *lengths), f"{STYLE}=constant never decays")
        if style != "WSD":
            wsd = (f"lr-wsd-decay-{word}" for word in ("iters", "samples", "style"))
            reasons |= dict.fromkeys(wsd, f"it is only for {STYLE}=WSD, and the style is {style}")
        if not _has_warmup(keys):
            reasons["lr-warmup-init"] = "there is no warm-up"
        for key, reason in reasons.items():
            if keys[key] != self.defaults[key]:
                yield IgnoredSetting(key, keys[key], reason)


def _has_warmup(keys: Keys) -> bool:
    return any(keys[key] for key in (FRACTION, "lr-warmup-iters", "lr-warmup-samples"))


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
