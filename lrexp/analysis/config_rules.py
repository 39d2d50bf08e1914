"""The rules of `lrexp check` that compare a config's rates with what its keys say."""

from collections.abc import Iterator
from dataclasses import replace

from lrexp.analysis.fitting.fit import Fit
from lrexp.analysis.fitting.piecewise import PiecewiseFit
from lrexp.analysis.rules import Finding
from lrexp.trace import RateLog, TracedConfig

# The highest rate may fall short of the stated peak by this share of it.
PEAK_TOLERANCE = 0.02


def as_stated(log: RateLog, fit: Fit | None, piecewise: PiecewiseFit | None) -> Fit | None:
    """A config's fit in the terms of its keys, where its system's way of counting makes the two differ."""
    if not isinstance(log, TracedConfig) or piecewise is None:
        return fit
    warmup = log.stated_warmup
    if log.stated_decay is not None and not piecewise.still_rising:
        shape, floor = log.stated_decay
        start = fit.decay_start if fit is not None and shape == "wsd" else warmup
        return Fit(shape, log.stated_peak, warmup, log.done, floor, piecewise.first, start)
    if fit is not None and warmup is not None and fit.warmup in (warmup - 1, warmup + 1):
        fit = replace(fit, warmup=warmup)
    # A log does not show that no decay follows, but a config does.
    return replace(fit, floor=fit.peak) if fit is not None and fit.shape == "constant" else fit


def config_faults(log: RateLog) -> Iterator[Finding]:
    """The findings of `ignored-key` and `peak-not-reached`. A log has no keys, and so has none."""
    if not isinstance(log, TracedConfig):
        return
    for setting in log.ignored:
        yield Finding("ignored-key", None, str(setting))
    rates, peak = log.trace.rates[0], log.stated_peak
    if peak and rates.max() < (1 - PEAK_TOLERANCE) * peak:
        cause = (
            "The run ends during its warm-up. Shorten the warm-up."
            if rates.argmax() == len(rates) - 1
            else "Most likely the decay counts from step 0, and has begun when the warm-up ends. Start it "
            "after the warm-up (in timm, warmup_prefix: true), or shorten the warm-up."
        )
        yield Finding(
            "peak-not-reached",
            None,
            f"The config states a peak of {peak:.4g}, and the highest rate is {rates.max():.4g}, "
            f"which is {1 - rates.max() / peak:.1%} lower. {cause}",
        )
