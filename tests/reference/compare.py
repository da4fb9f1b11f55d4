"""Compares the binary's JSON rows with the interpreter's, and replays a log of changes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from decimal import Decimal

from .aggregates import ESTIMATE
from .expressions import as_text
from .floats import SPELLINGS, Near
from .syntax import Map, Row, Value


class MismatchError(Exception):
    """The binary did something other than what the language promises."""


def same_value(got: Value, want: Value) -> bool:
    match want:
        case None | bool():
            return got is want
        case (float() as value) | Near(value) if value in SPELLINGS:
            return bool(got == SPELLINGS[value])
        case Near(value, tolerance, margin):
            return type(got) in (int, Decimal) and math.isclose(got, value, rel_tol=tolerance, abs_tol=margin)
        case float():
            return type(got) in (int, Decimal) and float(got) == want
        case datetime():
            return isinstance(got, str) and got.endswith("Z") and datetime.fromisoformat(got) == want
        case date():
            return bool(got == want.isoformat())
        case bytes():
            return bool(got == as_text(want))
        case Map(entries):
            return same_value(got, {str(key): value for key, value in entries})
        case dict():
            return isinstance(got, dict) and list(got) == list(want) and same_row(got, want)
        case list():
            return isinstance(got, list) and len(got) == len(want) and all(map(same_value, got, want))
    return bool(want == ESTIMATE or (got == want and not isinstance(got, bool)))


def difference(got: list[Row], want: list[Row], *, ordered: bool) -> str | None:
    # A join gives thousands of rows, so each is looked for only among those that agree with it in the plain columns.
    plain = [name for name in (want[0] if want else ()) if all(_is_plain(row[name]) for row in want)]
    unclaimed, missing = defaultdict(list), []
    for row in got:
        unclaimed[_identity(row, plain)].append(row)
    for row in want:
        alike = unclaimed[_identity(row, plain)]
        found = next((i for i, other in enumerate(alike) if same_row(other, row)), None)
        if found is None:
            missing.append(row)
        else:
            del alike[found]
    extra = [row for alike in unclaimed.values() for row in alike]
    if extra or missing:
        return f"{len(got)} rows, expected {len(want)}" + _listed("unexpected", extra) + _listed("missing", missing)
    if ordered:
        for number, (ours, theirs) in enumerate(zip(got, want, strict=True), 1):
            if not same_row(ours, theirs):
                return f"wrong order at row {number}" + _listed("got", [ours]) + _listed("expected", [theirs])
    return None


def estimates(got: list[Row], want: list[Row]) -> Counter[tuple[Value, ...]]:
    """The values that the sketches in `want` took in `got`; empty if there are none."""
    names = sorted({name for row in want for name, value in row.items() if value == ESTIMATE or type(value) is Near})
    return Counter(tuple(row[name] for name in names) for row in got if names)


def final_table(changes: list[Row], key: tuple[str, ...] | None) -> list[Row]:
    """The table after all the changes. Without a key, a delete names the whole row."""
    if key is not None:
        *_, table = replay(changes, key)
        return table
    rows: list[Row] = []
    for number, change in enumerate(changes, 1):
        row = dict(change)
        if row.pop("_op", None) == "upsert":
            rows.append(row)
        elif row in rows:
            rows.remove(row)
        else:
            raise MismatchError(f"change {number} deletes a row that is not there: {_shown(change)}")
    return rows


def held_after(changes: list[Row], key: tuple[str, ...] | None) -> list[Row]:
    """What a reader has who applies the changes of several versions of a flow, and goes by the latest one's key."""
    table: dict[object, Row] = {}
    for number, change in enumerate(changes):
        row = dict(change)
        is_upsert = row.pop("_op") == "upsert"
        identity: object = number
        if key is not None:
            identity = _identity(row, key)
        elif not is_upsert:
            identity = next((other for other in table if table[other] == row), None)
        if is_upsert:
            table[identity] = row
        else:
            table.pop(identity, None)
    return list(table.values())


def replay(changes: list[Row], key: tuple[str, ...]) -> Iterator[list[Row]]:
    """The table at the start and after each change. A change that changes nothing is an error."""
    table: dict[tuple[Value, ...], Row] = {}
    yield []
    for number, change in enumerate(changes, 1):
        if list(change)[:1] != ["_op"] or not set(key) <= set(change):
            raise MismatchError(f"change {number} lacks its key or a first column _op: {_shown(change)}")
        row = dict(change)
        op, identity = row.pop("_op"), _identity(row, key)
        if op == "upsert" and table.get(identity) != row:
            table[identity] = row
        elif op == "delete" and identity in table:
            del table[identity]
        else:
            raise MismatchError(f"change {number} changes nothing: {_shown(change)}")
        yield list(table.values())


def same_row(got: Row, want: Row) -> bool:
    return all(name in got and same_value(got[name], value) for name, value in want.items())


def _identity(row: Row, names: Iterable[str]) -> tuple[Value, ...]:
    """The values of these columns, in a form that can be hashed."""
    return tuple(repr(value) if isinstance(value, dict | list) else value for value in map(row.get, names))


def _is_plain(value: Value) -> bool:
    """Whether the value is read back from JSON as it is."""
    return value is None or (isinstance(value, int | Decimal | str) and value != ESTIMATE)


def _shown(row: Row) -> str:
    return ", ".join(f"{name}={value}" for name, value in row.items())


def _listed(label: str, rows: list[Row]) -> str:
    return "".join(f"\n  {label}: {_shown(row)}" for row in rows[:8])
