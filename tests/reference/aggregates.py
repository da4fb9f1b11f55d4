"""Computes aggregates afresh from all of a group's rows, given in arrival order."""

import math
import statistics
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from .expressions import as_text, checked, evaluate, present
from .floats import Near, correlation, exact_sum, interpolated, spread
from .syntax import Aggregate, Assignments, Row, Value

# Stands for the result of `approx_distinct`. The model does not predict it; it only has to be the same under all
# settings.
ESTIMATE = "<estimate>"
PERCENTILE_ERROR = 0.004
# The language does not say how `stddev`, `variance`, `corr` and `percentile` round, so their last digits are left open.
ROUNDING_ERROR = 1e-14


def _sum(values: list[Value]) -> Value:
    return checked(exact_sum(values) if any(isinstance(value, float) for value in values) else sum(values))


def _spread(measure: Callable[[list[float]], float], values: list[Value]) -> Near | None:
    return Near(spread(measure, [float(value) for value in values]), ROUNDING_ERROR) if len(values) > 1 else None


def _corr(pairs: list[list[Value]]) -> Near | None:
    found = correlation([float(x) for x, _ in pairs], [float(y) for _, y in pairs])
    return None if found is None else Near(found, ROUNDING_ERROR, margin=ROUNDING_ERROR)


def _percentile(values: list[Value], share: Decimal) -> Near:
    place = Fraction(share) * (len(values) - 1)
    low, high = (float(sorted(values)[index]) for index in (math.floor(place), math.ceil(place)))
    found = checked(interpolated(low, high, place % 1))
    # A result near zero has the rounding errors of the two values that it lies between.
    margin = max(abs(low), abs(high)) * ROUNDING_ERROR * len(values) if math.isfinite(found) else 0
    return Near(found, ROUNDING_ERROR, margin + math.ulp(0))


def _median(values: list[Value]) -> Near | float:
    """Half way between two small ints there is nothing to round, so later stages can read that result."""
    found = _percentile(values, Decimal("0.5"))
    return found.value if all(type(value) is int for value in values) else found


def _approx_percentile(values: list[Value], share: Decimal) -> Near:
    rank = max(1, math.ceil(share * len(values)))
    return Near(checked(float(sorted(values)[rank - 1])), PERCENTILE_ERROR)


# Each takes a list of one or more values, none of them null.
OF_VALUES: dict[str, Callable[..., Any]] = {
    "count": len,
    "count_distinct": lambda values: len(set(values)),
    "sum": _sum,
    "min": min,
    "max": max,
    "avg": lambda values: checked(float(_sum(values)) / len(values)),
    "approx_percentile": _approx_percentile,
    "percentile": _percentile,
    "median": _median,
    "stddev": partial(_spread, statistics.stdev),
    "variance": partial(_spread, statistics.variance),
    "bool_and": all,
    "bool_or": any,
    "collect": list,
    "string_agg": lambda values, separator: separator.join(map(as_text, values)),
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "lag": lambda values, n=1: values[-n] if n <= len(values) else None,
    "last_n": lambda values, n: values[-n:],
}


def summarize(columns: Assignments, rows: list[Row], last: int | None = None) -> Row:
    """With `last`, every aggregate but `lag` sees only that many of the latest rows."""

    def value(found: Aggregate) -> Value:
        return aggregate_of(found, rows[-last:] if last and found.name != "lag" else rows)

    return {name: evaluate(expr, {}, value) for name, expr in columns.items()}


def aggregate_of(aggregate: Aggregate, rows: list[Row]) -> Value:
    name, args = aggregate.name, aggregate.args
    if name == "approx_distinct":
        return ESTIMATE
    if name == "lag":
        rows = rows[:-1]
    if aggregate.where:
        rows = [row for row in rows if evaluate(aggregate.where, row)]
    if not args:
        return len(rows)
    if name == "corr":
        pairs = [[evaluate(arg, row) for arg in args] for row in rows]
        return _corr([pair for pair in pairs if None not in pair])
    if name in ("max_by", "min_by"):
        # Python's max and min keep the first of equals.
        pick = max if name == "max_by" else min
        rows = [row for row in rows if evaluate(args[1], row) is not None]
        return evaluate(args[0], pick(rows, key=lambda row: evaluate(args[1], row))) if rows else None
    values = present(evaluate(args[0], row) for row in rows)
    if not values:
        return 0 if name.startswith("count") else None
    return OF_VALUES[name](values, *(evaluate(arg, {}) for arg in args[1:]))
