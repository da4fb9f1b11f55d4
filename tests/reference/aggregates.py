"""Computes aggregates afresh from all of a group's rows, given in arrival order."""

import statistics
from collections.abc import Callable
from typing import Any

from .expressions import checked, evaluate, present
from .syntax import Aggregate, Assignments, Row, Value

# Stands for a sketch's result. The model does not predict it; it only has to be the same under all settings.
ESTIMATE = "<estimate>"

# Each takes a list of one or more values, none of them null.
OF_VALUES: dict[str, Callable[..., Any]] = {
    "count": len,
    "count_distinct": lambda values: len(set(values)),
    "sum": lambda values: checked(sum(values)),
    "min": min,
    "max": max,
    "avg": statistics.fmean,
    "stddev": lambda values: statistics.stdev(map(float, values)) if len(values) > 1 else None,
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "lag": lambda values: values[-1],
    "last_n": lambda values, n: values[-n:],
}


def summarize(columns: Assignments, rows: list[Row]) -> Row:
    return {name: evaluate(expr, {}, lambda found: _aggregate(found, rows)) for name, expr in columns.items()}


def _aggregate(aggregate: Aggregate, rows: list[Row]) -> Value:
    name, args = aggregate.name, aggregate.args
    if name.startswith("approx_"):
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
