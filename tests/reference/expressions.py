"""Evaluates an expression on one row, with SQL's nulls."""

import hashlib
import math
import operator
from base64 import b64encode
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from .floats import NAN
from .syntax import Aggregate, Call, Column, Expr, Literal, Map, Row, Value, call

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class EvaluationError(Exception):
    """The expression fails on this row."""


def checked(value: Value) -> Value:
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise EvaluationError("overflow")
    return NAN if type(value) is float and math.isnan(value) else value


def present(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if value is not None]


def _remainder(dividend: int, divisor: int) -> int | None:
    if divisor == 0:
        return None
    return abs(dividend) % abs(divisor) * (-1 if dividend < 0 else 1)


def _truncate(unit: str, time: datetime) -> datetime:
    midnight = time.replace(hour=0, minute=0, second=0, microsecond=0)
    return {"hour": midnight.replace(hour=time.hour), "day": midnight, "month": midnight.replace(day=1)}[unit]


def _bin(step: timedelta, time: datetime) -> datetime:
    return time - (time - EPOCH) % step


def _index(items: list[Value] | Map, position: Value) -> Value:
    if isinstance(items, Map):
        return dict(items.entries).get(position)
    if not 1 <= abs(position) <= len(items):
        return None
    return items[position - 1 if position > 0 else position]


def _is_among(value: Value, choices: list[Value]) -> bool | None:
    """A list among the choices stands for its elements."""
    elements = [element for choice in choices for element in (choice if isinstance(choice, list) else [choice])]
    if value is not None and value in elements:
        return True
    return None if elements and (value is None or None in elements) else False


def as_text(value: int | str | bytes) -> str:
    return b64encode(value).decode() if isinstance(value, bytes) else str(value)


# These give null if any argument is null. Python orders strings by code point, which is the order of their UTF-8.
STRICT: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: float(a) / float(b) if b else None,
    "%": _remainder,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "not": operator.not_,
    "negate": operator.neg,
    "index": _index,
    "array_length": len,
    "array_sum": lambda items: sum(present(items)) if present(items) else None,
    "map_keys": lambda pairs: [key for key, _ in pairs.entries],
    "map_values": lambda pairs: [value for _, value in pairs.entries],
    "encode": lambda data, encoding: data.hex() if encoding == "hex" else as_text(data),
    "sha256": lambda data: hashlib.sha256(data).digest(),
    "as bytes": str.encode,
    "as string": str,
    "as date": datetime.date,
    "date_trunc": _truncate,
    "date_bin": _bin,
    "date_part": lambda unit, time: getattr(time, unit),
    "abs": abs,
    "length": len,
    "upper": str.upper,
    "starts_with": str.startswith,
}
TAKES_NULLS: dict[str, Callable[..., Any]] = {
    "is null": lambda a: a is None,
    "is not null": lambda a: a is not None,
    "nullif": lambda a, b: None if a == b else a,
    "concat": lambda *args: "".join(present(args)),
    "greatest": lambda *args: max(present(args), default=None),
    "least": lambda *args: min(present(args), default=None),
}


def evaluate(expr: Expr, row: Row, aggregate: Callable[[Aggregate], Value] | None = None) -> Value:
    """`aggregate` gives the values of the aggregates that `expr` holds, if any."""

    def value(part: Expr) -> Value:
        return evaluate(part, row, aggregate)

    match expr:
        case Column(name) if name in row:
            return row[name]
        case Column(name):
            record, _, field = name.partition(".")
            return row[record] and row[record][field]
        case Literal(constant):
            return constant
        case Aggregate():
            assert aggregate, "an aggregate outside reduce and running"
            return aggregate(expr)
        case Call("if", (condition, then, otherwise)):
            return value(then if value(condition) else otherwise)
        case Call("coalesce", args):
            return next((found for found in map(value, args) if found is not None), None)
        case Call("and" | "or" as name, args):
            decisive, unknown = name == "or", False
            for found in map(value, args):
                if found is decisive:
                    return decisive
                unknown |= found is None
            return None if unknown else not decisive
        case Call("between", (operand, low, high)):
            return value(call("and", call(">=", operand, low), call("<=", operand, high)))
        case Call("fn" | "argument", (written_out,)):
            return value(written_out)
        case Call("in", args):
            return _is_among(value(args[0]), [value(choice) for choice in args[1:]])
        case Call("not in", args):
            return value(call("not", call("in", *args)))
    values = [value(arg) for arg in expr.args]
    if expr.name in TAKES_NULLS:
        return TAKES_NULLS[expr.name](*values)
    return None if None in values else checked(STRICT[expr.name](*values))
