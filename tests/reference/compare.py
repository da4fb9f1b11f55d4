"""Compares the binary's JSON rows with the interpreter's, and replays a log of changes."""

import math
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal

from .aggregates import ESTIMATE
from .syntax import Row, Value


class MismatchError(Exception):
    """The binary did something other than what the language promises."""


def same_value(got: Value, want: Value) -> bool:
    match want:
        case None | bool():
            return got is want
        case float():
            # The absolute bound is for a deviation near 0, where the square root magnifies rounding.
            return type(got) in (int, Decimal) and math.isclose(got, want, rel_tol=1e-9, abs_tol=1e-6)
        case datetime():
            return isinstance(got, str) and got.endswith("Z") and datetime.fromisoformat(got) == want
        case list():
            return isinstance(got, list) and len(got) == len(want) and all(map(same_value, got, want))
    return bool(want == ESTIMATE or (got == want and not isinstance(got, bool)))


def difference(got: list[Row], want: list[Row], *, ordered: bool) -> str | None:
    extra, missing = list(got), []
    for row in want:
        found = next((i for i, other in enumerate(extra) if _same_row(other, row)), None)
        if found is None:
            missing.append(row)
        else:
            del extra[found]
    if extra or missing:
        return f"{len(got)} rows, expected {len(want)}" + _listed("unexpected", extra) + _listed("missing", missing)
    if ordered:
        for number, (ours, theirs) in enumerate(zip(got, want, strict=True), 1):
            if not _same_row(ours, theirs):
                return f"wrong order at row {number}" + _listed("got", [ours]) + _listed("expected", [theirs])
    return None


def estimates(got: list[Row], want: list[Row]) -> Counter[tuple[Value, ...]]:
    """The values that the sketches in `want` took in `got`; empty if there are none."""
    names = [name for row in want[:1] for name, value in row.items() if value == ESTIMATE]
    return Counter(tuple(row[name] for name in names) for row in got if names)


def replay(changes: list[Row], key: tuple[str, ...]) -> Iterator[list[Row]]:
    """The table at the start and after each change. A change that changes nothing is an error."""
    table: dict[tuple[Value, ...], Row] = {}
    yield []
    for number, change in enumerate(changes, 1):
        if list(change)[:1] != ["_op"] or not set(key) <= set(change):
            raise MismatchError(f"change {number} lacks its key or a first column _op: {_shown(change)}")
        row = dict(change)
        op, identity = row.pop("_op"), tuple(row[name] for name in key)
        if op == "upsert" and table.get(identity) != row:
            table[identity] = row
        elif op == "delete" and identity in table:
            del table[identity]
        else:
            raise MismatchError(f"change {number} changes nothing: {_shown(change)}")
        yield list(table.values())


def _same_row(got: Row, want: Row) -> bool:
    return all(name in got and same_value(got[name], value) for name, value in want.items())


def _shown(row: Row) -> str:
    return ", ".join(f"{name}={value}" for name, value in row.items())


def _listed(label: str, rows: list[Row]) -> str:
    return "".join(f"\n  {label}: {_shown(row)}" for row in rows[:8])
