"""Shapes of a decay: the share of the way from floor to peak at progress x, 1 at x = 0 and 0 at x = 1."""

import math
from collections.abc import Callable

Shape = Callable[[float], float]


def cosine(x: float) -> float:
    return (1 + math.cos(math.pi * x)) / 2


def linear(x: float) -> float:
    return 1 - x


def sqrt(x: float) -> float:
    return 1 - math.sqrt(x)


SHAPES: dict[str, Shape] = {"linear": linear, "cosine": cosine, "sqrt": sqrt}


def between(low: float, high: float, height: float) -> float:
    """The value at `height`, from exactly `low` at 0 to exactly `high` at 1, which rounding never passes."""
    if height >= 1:
        return high
    value = low + (high - low) * height
    return value if (value <= high) == (low <= high) else high


def progress(done: float, span: int) -> float:
    """How much of `span` is done, from 0 to 1. A span of no width is over after its first step."""
    return 0.0 if done <= 0 else 1.0 if done >= span else done / span
