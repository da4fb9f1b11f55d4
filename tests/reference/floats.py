"""Floats as the language has them: NaN equals itself and is above all others, and a sum is rounded only once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction


class NotANumber(float):
    """A NaN that can be sorted and used as a key. Python asks it first, whichever side of a comparison it is on."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NotANumber)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __lt__(self, other: float) -> bool:
        return False

    def __le__(self, other: float) -> bool:
        return self == other

    def __gt__(self, other: float) -> bool:
        return self != other

    def __ge__(self, other: float) -> bool:
        return True

    def __hash__(self) -> int:
        return 0


NAN = NotANumber("nan")
# JSON has no such numbers, so they are written as these strings.
SPELLINGS = {NAN: "NaN", math.inf: "Infinity", -math.inf: "-Infinity"}


@dataclass(frozen=True)
class Near:
    """Stands for any float that differs from `value` by at most the share `tolerance` of it, or by `margin`."""

    value: float
    tolerance: float
    # The floats that are nearest to zero have too few digits for a relative bound.
    margin: float = math.ulp(0)


def exact_sum(values: list[float]) -> float:
    if not_finite := [value for value in values if not math.isfinite(value)]:
        return sum(not_finite)
    total = sum(map(Fraction, values))
    try:
        return float(total)
    except OverflowError:
        return math.inf if total > 0 else -math.inf


def spread(measure: Callable[[list[float]], float], values: list[float]) -> float:
    """`measure` is the variance or the standard deviation."""
    if not all(map(math.isfinite, values)):
        return NAN
    try:
        return measure(values)
    except OverflowError:
        return math.inf


def correlation(xs: list[float], ys: list[float]) -> float | None:
    if len(xs) < 2:
        return None
    if not all(map(math.isfinite, xs + ys)):
        return NAN

    def comoment(first: list[float], second: list[float]) -> Fraction:
        products = sum((Fraction(a) * Fraction(b) for a, b in zip(first, second, strict=True)), Fraction(0))
        return len(first) * products - sum(map(Fraction, first)) * sum(map(Fraction, second))

    both, spreads = comoment(xs, ys), comoment(xs, xs) * comoment(ys, ys)
    return math.sqrt(both**2 / spreads) * (-1 if both < 0 else 1) if spreads else None


def interpolated(low: float, high: float, share: Fraction) -> float:
    """The value that lies this share of the way from `low` to `high`."""
    if not share:
        return low
    if not (math.isfinite(low) and math.isfinite(high)):
        return low + high
    return float(Fraction(low) + (Fraction(high) - Fraction(low)) * share)
