"""Seeded patterns, with conditions and results that read the steps."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from . import model as m
from .patterns import Alternatives, Pattern, Repeat, Sequence, Step, can_be_empty, step_names
from .random_expressions import (
    COLLECTING,
    NUMBERS,
    ORDER_DEPENDENT,
    ORDER_FREE,
    SCALARS,
    SKETCHES,
    SORTABLE,
    Scope,
    Type,
)
from .random_operators import Columns
from .syntax import COMPARISONS, Aggregate, Call, Column, Expr, Literal, call

# No column has one of these names.
STEPS = ("a", "b", "c", "e")
ABSENT = "z"
COUNTS = ((0, 1), (0, None), (1, None), (1, None), (1, None), (2, 2), (2, None), (0, 2), (1, 3), (2, 3))
AGGREGATES = (*ORDER_FREE, *ORDER_DEPENDENT, *COLLECTING, "lag", "lag")


def random_match(scope: Scope, fresh: Iterator[str], *, closes_with_not: bool) -> tuple[m.Match, Columns]:
    """A `match` without keys or options, and the types of its results."""
    rng = scope.rng
    while can_be_empty(pattern := _pattern(rng, rng.choice((1, 2, 2, 3)))):
        pass
    steps = step_names(pattern)
    tested = [step for step in steps if step == steps[0] or rng.random() < 0.85]
    conditions = {step: _condition(scope, steps) for step in tested}
    if closes_with_not:
        conditions[ABSENT] = call("and", _condition(scope, steps), _condition(scope, [*steps, ABSENT]))
    # The counts show which step took how many rows, and so which of the possible matches has won.
    results: dict[str, tuple[Expr, Type]] = {next(fresh): (Aggregate("count", (Column(s),)), Type.INT) for s in steps}
    results |= {next(fresh): _result(scope, steps) for _ in range(rng.randint(1, 3))}
    if "id" in scope.columns:
        results[next(fresh)] = Aggregate("sum", (Column("id"),)), Type.INT
    stage = m.Match(pattern, conditions, {name: expr for name, (expr, _) in results.items()})
    return replace(stage, absent=ABSENT * closes_with_not), {name: kind for name, (_, kind) in results.items()}


def _pattern(rng: Random, depth: int) -> Pattern:
    pattern: Pattern = Step(rng.choice(STEPS))
    if depth:
        parts = tuple(_pattern(rng, rng.randrange(depth)) for _ in range(rng.choice((2, 2, 3))))
        pattern = rng.choice((Sequence(parts), Sequence(parts), Sequence(parts), Alternatives(parts), parts[0]))
    least, most = rng.choice(COUNTS)
    if rng.random() < (0.25 if depth else 0.5) and (most or not can_be_empty(pattern)):
        return Repeat(pattern, least, most, lazy=least != most and rng.random() < 0.3)
    return pattern


def _condition(scope: Scope, steps: list[str]) -> Expr:
    rng = scope.rng
    own = scope.expression(Type.BOOL, rng.randint(0, 1))
    if rng.random() < 0.55:
        return own
    step, kind = rng.choice(steps), scope.some_type(SORTABLE)
    comparison, value = rng.choice(COMPARISONS), scope.simple(kind)
    remembered, bound = rng.choice(
        (
            (_of_step(scope, step).simple(kind), value),
            (Aggregate("lag", (rng.choice((value, _of_step(scope, step).simple(kind))),)), value),
            (Aggregate("count", rng.choice(((), (Column(step),)))), Literal(rng.randint(1, 3))),
            _aggregate_and_bound(scope, step),
        )
    )
    test = call(comparison, remembered, bound)
    return rng.choice((test, call("or", call("is null", remembered), test), call(rng.choice(("and", "or")), own, test)))


def _aggregate_and_bound(scope: Scope, step: str) -> tuple[Expr, Expr]:
    while True:
        aggregate, kind = _aggregate(scope, step, AGGREGATES)
        if kind in NUMBERS:
            return aggregate, Literal(scope.rng.randint(0, 4))
        if kind in SORTABLE:
            return aggregate, scope.simple(kind)


def _result(scope: Scope, steps: list[str]) -> tuple[Expr, Type]:
    rng = scope.rng
    if rng.random() < 0.6:
        return _aggregate(scope, rng.choice(steps), AGGREGATES + SKETCHES)
    columns = scope.columns | {name: kind for step in steps for name, kind in _of_step(scope, step).columns.items()}
    kind = scope.some_type(SCALARS)
    return replace(scope, columns=columns).expression(kind, rng.randint(0, 1)), kind


def _aggregate(scope: Scope, step: str, functions: tuple[str, ...]) -> tuple[Expr, Type]:
    """An aggregate over all rows of the match, or over those of `step`."""
    if scope.rng.random() < 0.4:
        return scope.aggregate(functions)
    aggregate, kind = _of_step(scope, step).aggregate(functions)
    return _counting(aggregate, step), kind


def _counting(expr: Expr, step: str) -> Expr:
    """Writes `count(step)` for each `count()`."""
    if isinstance(expr, Call):
        return call(expr.name, *(_counting(arg, step) for arg in expr.args))
    return replace(expr, args=(Column(step),)) if isinstance(expr, Aggregate) and not expr.args else expr


def _of_step(scope: Scope, step: str) -> Scope:
    return replace(scope, columns={f"{step}.{name}": kind for name, kind in scope.columns.items()})
