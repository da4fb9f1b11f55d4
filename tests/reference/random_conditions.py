"""Seeded keys and further conditions for a join. The other side's columns are in a scope as `name.column`."""

from dataclasses import replace

from . import model as m
from .random_expressions import SCALARS, SORTABLE, Scope, Type
from .syntax import Call, Column, Expr, Literal, call, column_names

# A comparison of times could turn a join into another kind, so only `Interval` makes one.
KEY_TYPES = tuple(kind for kind in SCALARS if kind is not Type.TIME)


def random_equality(first: Scope, other: Scope, *, mixes_types: bool) -> m.Equality | None:
    """None if the two sides have no type in common."""
    rng = first.rng
    pairs = [
        (ours, theirs)
        for ours in first.names(*KEY_TYPES)
        for theirs in other.names(*KEY_TYPES)
        if (kinds := {first.columns[ours], other.columns[theirs]}) == {first.columns[ours]}
        or (mixes_types and kinds == {Type.INT, Type.DECIMAL})
    ]
    if not pairs:
        return None
    # `k` and `g` are the columns with a hot key, and the other side's names end as the source's did.
    weights = [12 if ours in ("k", "g") and theirs.endswith(ours) else 1 for ours, theirs in pairs]
    ours, theirs = rng.choices(pairs, weights)[0]
    return m.Equality(_key_value(first, ours), _key_value(other, theirs), other_first=rng.random() < 0.3)


def _key_value(scope: Scope, name: str) -> Expr:
    kind = scope.columns[name]
    if kind is Type.BOOL or scope.rng.random() < 0.85:
        return Column(name)
    return replace(scope, columns={name: kind}).expression(kind, 1)


def random_test(first: Scope, other: Scope) -> Expr:
    """A part of a condition that reads either side or both, and is no equality."""
    rng = first.rng
    first, other = (replace(s, columns={n: s.columns[n] for n in s.names(*KEY_TYPES)}) for s in (first, other))
    both = replace(first, columns=first.columns | other.columns)
    shared = [kind for kind in SORTABLE if first.names(kind) and other.names(kind)]
    if shared and rng.random() < 0.5:
        kind = rng.choice(shared)
        return call(rng.choice(("<", "<=", ">", ">=", "!=")), first.simple(kind), other.simple(kind))
    scope = rng.choice((first, other, both))
    while True:
        test = scope.expression(Type.BOOL, rng.randint(0, 2))
        if isinstance(test, Call) and test.name not in ("==", "and") and column_names(test):
            return test


def overflowing(first: Expr, other: Expr) -> Expr:
    """A test of two ints that fails if their sum is beyond nine."""
    return call("!=", call("*", call("+", first, other), Literal((2**63 - 1) // 9)), Literal(1))


def thinning(first: Scope, other: Scope, one_in: int) -> list[Expr]:
    """A test that few pairs pass, so that a large key gives a result of modest size."""
    if not (first.names(Type.INT) and other.names(Type.INT)):
        return []
    ours, theirs = (Column(scope.names(Type.INT)[0]) for scope in (first, other))
    return [
        call("<", call("abs", call("%", call("+", call("*", ours, Literal(3)), theirs), Literal(one_in))), Literal(1))
    ]
