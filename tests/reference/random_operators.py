"""Seeded keyed operators, with the types of the columns that they add."""

from collections.abc import Iterator
from dataclasses import replace

from . import model as m
from .random_expressions import NUMBERS, SCALARS, SORTABLE, Scope, Type
from .syntax import Assignments, Column, Expr, Literal, Row, call

Columns = dict[str, Type]


def random_aggregates(scope: Scope, fresh: Iterator[str], names: tuple[str, ...]) -> tuple[Assignments, Columns]:
    made = {next(fresh): scope.aggregate(names) for _ in range(scope.rng.randint(1, 4))}
    if not any(kind in SCALARS for _, kind in made.values()):
        made[next(fresh)] = scope.aggregate(("count", "sum"))  # Later stages need a column to read.
    return {name: expr for name, (expr, _) in made.items()}, {name: kind for name, (_, kind) in made.items()}


def random_best(scope: Scope) -> m.Best:
    return m.Best(scope.simple(scope.some_type(SORTABLE)), scope.rng.random() < 0.5, scope.rng.random() < 0.4)


def random_top_n(scope: Scope) -> m.TopN:
    rng = scope.rng
    return m.TopN(rng.randint(1, 4), random_terms(scope), rng.random() < 0.3)


def random_terms(scope: Scope) -> tuple[m.SortTerm, ...]:
    values = [scope.simple(scope.some_type(SORTABLE)) for _ in range(scope.rng.choice((1, 1, 2)))]
    return tuple(m.SortTerm(value, scope.rng.random() < 0.4) for value in values)


def random_custom_reduce(scope: Scope, targets: list[str]) -> m.CustomReduce:
    """Mixes associative forms with ones that are not, or that only nulls keep from being so."""
    rng = scope.rng
    names = rng.sample(targets, min(len(targets), rng.randint(1, 3)))
    by = rng.choice([name for name in names if scope.columns[name] in SORTABLE] or scope.names(*SORTABLE) or [""])
    newer_wins = call(rng.choice((">", ">=", "<", "<=")), Column(f"b.{by}"), Column(f"a.{by}"))
    keep_one_side = by and rng.random() < 0.25
    associative = rng.random() < 0.5

    def update(name: str) -> Expr:
        kind, a, b = scope.columns[name], Column(f"a.{name}"), Column(f"b.{name}")
        if keep_one_side:
            return call("if", newer_wins, b, a)
        forms: list[Expr] = [b, call("coalesce", *rng.sample((a, b), 2))]
        if kind in SORTABLE:
            forms += [call("greatest", a, b), call("least", b, a)]
        if kind in NUMBERS:
            forms += [call("+", a, b)] * 3
        if kind is Type.BOOL:
            forms += [call("and", a, b), call("or", a, b)]
        if associative:
            return rng.choice(forms)
        if kind in NUMBERS:
            other = Column(f"b.{rng.choice(scope.names(kind))}")
            forms = [call("-", a, b), call("-", b, a), call("+", a, other), call("+", a, Literal(1)), call("+", a, b)]
        if kind is Type.INT:
            forms.append(_mix(a, b))
        if kind is Type.STRING:
            forms = [call("concat", a, b), call("nullif", b, a)]
        return rng.choice([*forms, call("if", newer_wins, b, a)] if by else forms)

    return m.CustomReduce({name: update(name) for name in names})


def random_fold(scope: Scope, fresh: Iterator[str]) -> tuple[m.Fold, Columns]:
    rng = scope.rng
    state = {next(fresh): kind for kind in [Type.INT, *rng.choices((scope.some_type(NUMBERS), Type.BOOL), k=2)]}
    state = dict(list(state.items())[: rng.randint(1, 3)])
    row = replace(scope, columns={f"row.{name}": kind for name, kind in scope.columns.items()})
    both = replace(scope, columns=row.columns | {f"s.{name}": kind for name, kind in state.items()})
    # A decimal or float total starts as the int 0, and has to widen.
    start: Row = {name: False if kind is Type.BOOL else 0 for name, kind in state.items()}

    def update(name: str, kind: Type) -> Expr:
        before = Column(f"s.{name}")
        if kind is Type.BOOL:
            return both.expression(kind)
        if kind is Type.INT and rng.random() < 0.6:
            return _mix(before, call("coalesce", both.simple(kind), Literal(1)))
        added = row.simple(kind)
        total = call("+", before, call("coalesce", added, Literal(0)) if rng.random() < 0.8 else added)
        return call("if", both.expression(Type.BOOL, 1), total, Literal(0)) if rng.random() < 0.3 else total

    return m.Fold(start, {name: update(name, kind) for name, kind in state.items()}, rng.random() < 0.5), state


def _mix(state: Expr, value: Expr) -> Expr:
    """A small hash, which shows any change in the order of rows."""
    return call("%", call("+", call("*", state, Literal(3)), value), Literal(101))
