"""Computes aggregates afresh from all of a group's rows, given in arrival order."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from .expressions import checked, evaluate, present
from .floats import Near, deviation, exact_sum
from .syntax import Aggregate, Assignments, Row, Value

# Stands for the result of `approx_distinct`. The model does not predict it; it only has to be the same under all
# settings.
ESTIMATE = "<estimate>"
PERCENTILE_ERROR = 0.004
# The language does not say how `stddev` rounds, so its last digits are left open.
DEVIATION_ERROR = 1e-14


def _sum(values: list[Value]) -> Value:
    return checked(exact_sum(values) if any(isinstance(value, float) for value in values) else sum(values))


def _stddev(values: list[Value]) -> Near | None:
    return Near(deviation([float(value) for value in values]), DEVIATION_ERROR) if len(values) > 1 else None


def _percentile(values: list[Value], share: Decimal) -> Near:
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
    "approx_percentile": _percentile,
    "stddev": _stddev,
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "lag": lambda values: values[-1],
    "last_n": lambda values, n: values[-n:],
}


def summarize(columns: Assignments, rows: list[Row]) -> Row:
    return {name: evaluate(expr, {}, lambda found: aggregate_of(found, rows)) for name, expr in columns.items()}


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
    if name in ("max_by", "min_by"):
        # Python's max and min keep the first of equals.
        pick = max if name == "max_by" else min
        rows = [row for row in rows if evaluate(args[1], row) is not None]
        return evaluate(args[0], pick(rows, key=lambda row: evaluate(args[1], row))) if rows else None
    values = present(evaluate(args[0], row) for row in rows)
    if not values:
        return 0 if name.startswith("count") else None
    return OF_VALUES[name](values, *(evaluate(arg, {}) for arg in args[1:]))
