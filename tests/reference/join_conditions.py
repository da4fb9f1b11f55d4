"""Puts a join's condition together from its parts, for the flow's text and for the interpreter alike."""

from datetime import timedelta
from functools import reduce

from . import model as m
from .syntax import Column, Expr, Literal, call

SPELLINGS = ("between", "first between", "other's time", "first's time", "difference")


def condition_of(join: m.StreamJoin) -> Expr:
    parts: list[Expr] = [
        call("==", key.other, key.first) if key.other_first else call("==", key.first, key.other) for key in join.keys
    ]
    if join.interval:
        parts += _bounds(join.interval, Column(join.times[0]), Column(f"{join.name}.{join.times[1]}"))
    parts = [*join.rest, *parts] if join.rest_first else [*parts, *join.rest]
    return reduce(lambda left, right: call("and", left, right), parts)


def _bounds(interval: m.Interval, first: Expr, other: Expr) -> list[Expr]:
    lower, upper = interval.lower, interval.upper
    after, before = ">" if interval.excludes_lower else ">=", "<" if interval.excludes_upper else "<="
    match interval.spelling:
        case "between" if not (interval.excludes_lower or interval.excludes_upper):
            return [call("between", other, _moved(first, lower), _moved(first, upper))]
        case "first between" if not (interval.excludes_lower or interval.excludes_upper):
            return [call("between", first, _moved(other, -upper), _moved(other, -lower))]
        case "first's time":
            lowest = call(after.replace(">", "<"), first, _moved(other, -lower))
            return [call(before.replace("<", ">"), first, _moved(other, -upper)), lowest]
        case "difference":
            return [
                call(after, call("-", other, first), Literal(lower)),
                call(before, call("-", other, first), Literal(upper)),
            ]
    return [call(after, other, _moved(first, lower)), call(before, other, _moved(first, upper))]


def _moved(time: Expr, by: timedelta) -> Expr:
    return call("+" if by > m.ZERO else "-", time, Literal(abs(by))) if by else time
