"""Expressions, and their flow text.

Text has only the brackets that precedence needs, so running it also checks the parser's precedence.
"""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeAlias

# None, bool, int, float, Decimal, str, bytes, date, datetime, timedelta, a list, a `Map`, or a record as a `Row`.
Value: TypeAlias = Any
# A dict's order is the order of the columns.
Row: TypeAlias = dict[str, Value]


@dataclass(frozen=True)
class Map:
    """Unlike a dict, this can be a key, and cannot be taken for a record."""

    # Each key with its value, in key order.
    entries: tuple[tuple[Value, Value], ...]

    def __len__(self) -> int:
        return len(self.entries)

    def __lt__(self, other: Map) -> bool:
        return self._sort_key() < other._sort_key()

    def _sort_key(self) -> list[tuple[Value, bool, Value]]:
        return [(key, value is None, value) for key, value in self.entries]


@dataclass(frozen=True)
class Months:
    """The length of a window, in calendar months."""

    count: int


@dataclass(frozen=True)
class Column:
    name: str


@dataclass(frozen=True)
class Literal:
    value: Value


@dataclass(frozen=True)
class Call:
    """An operator or a scalar function."""

    name: str
    args: tuple[Expr, ...]


@dataclass(frozen=True)
class Aggregate:
    name: str
    args: tuple[Expr, ...] = ()
    where: Expr | None = None


Expr: TypeAlias = Column | Literal | Call | Aggregate
Assignments: TypeAlias = dict[str, Expr]

IF, OR, AND, NOT, COMPARISON, SUM, PRODUCT, NEGATION, ATOM = range(9)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
LEFT_ASSOCIATIVE = {"or": OR, "and": AND, "+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "%": PRODUCT}
TEMPLATES = {
    "if": (IF, "if {} then {} else {}"),
    "not": (NOT, "not {}"),
    "is null": (COMPARISON, "{} is null"),
    "is not null": (COMPARISON, "{} is not null"),
    "between": (COMPARISON, "{} between {} and {}"),
    "negate": (NEGATION, "-{}"),
    **{name: (COMPARISON, f"{{}} {name} {{}}") for name in COMPARISONS},
}
UNITS = {"d": timedelta(days=1), "h": timedelta(hours=1), "m": timedelta(minutes=1), "s": timedelta(seconds=1)}

# A call of the flow's own function means its body with the arguments written in, so that is what the model holds.
# `FUNCTION` wraps such a body, and `ARGUMENT` a part of it that the caller passes. Every column is passed too.
FUNCTION, ARGUMENT = "fn", "argument"
# The first parameters have the names of columns, which they must not be mixed up with.
PARAMETERS = ("k", "x", "ts", "g")


@dataclass(frozen=True)
class Function:
    """A function of the flow's own, with the arguments of one call."""

    parameters: tuple[str, ...]
    body: Expr
    arguments: tuple[Expr, ...]

    @property
    def name(self) -> str:
        return f"f{zlib.crc32(render(self.body).encode()):08x}"

    @property
    def definition(self) -> str:
        return f"fn {self.name}({', '.join(self.parameters)}) = {render(self.body)}"


def function_of(written_out: Expr) -> Function:
    arguments: list[Expr] = []

    def parameter(index: int) -> str:
        return PARAMETERS[index] if index < len(PARAMETERS) else f"p{index}"

    def body_of(expr: Expr) -> Expr:
        match expr:
            case Column() | Call("argument"):
                if expr not in arguments:
                    arguments.append(expr)
                return Column(parameter(arguments.index(expr)))
            case Call(name, args):
                return Call(name, tuple(map(body_of, args)))
            case Aggregate(_, args, where):
                return replace(expr, args=tuple(map(body_of, args)), where=where and body_of(where))
        return expr

    body = body_of(written_out)
    return Function(tuple(map(parameter, range(len(arguments)))), body, tuple(arguments))


def call(name: str, *args: Expr) -> Call:
    return Call(name, args)


def column_names(expr: Expr) -> set[str]:
    if isinstance(expr, Column | Literal):
        return {expr.name} if isinstance(expr, Column) else set()
    where = [expr.where] if isinstance(expr, Aggregate) and expr.where else []
    return {name for part in (*expr.args, *where) for name in column_names(part)}


def render(expr: Expr, at_least: int = IF) -> str:
    """The text of `expr`, in brackets if it binds more loosely than `at_least`."""
    level, text = _level_and_text(expr)
    return text if level >= at_least else f"({text})"


def render_value(value: Value) -> str:
    match value:
        case None | bool() | str():
            return json.dumps(value, ensure_ascii=False)
        case float():
            return f"{value}e0"
        case Months(count):
            return f"{count}mo"
        case timedelta():
            for suffix, unit in UNITS.items():
                if value and not value % unit:
                    return f"{value // unit}{suffix}"
            return f"{value // timedelta(milliseconds=1)}ms"
    return str(value)


def _level_and_text(expr: Expr) -> tuple[int, str]:
    match expr:
        case Column(name):
            return ATOM, name
        case Literal(value):
            text = render_value(value)
            return NEGATION if text.startswith("-") else ATOM, text
        case Aggregate(name, args, where) if where:
            return IF, f"{render(Aggregate(name, args))} where {render(where, OR)}"
        case Call(name, (left, right)) if name in LEFT_ASSOCIATIVE:
            level = LEFT_ASSOCIATIVE[name]
            return level, f"{render(left, level)} {name} {render(right, level + 1)}"
        case Call(name, args) if name in TEMPLATES:
            level, template = TEMPLATES[name]
            return level, template.format(*(render(arg, level + 1) for arg in args))
        case Call("in" | "not in" as name, args):
            return COMPARISON, f"{render(args[0], SUM)} {name} ({', '.join(map(render, args[1:]))})"
        case Call("index", (items, position)):
            return ATOM, f"{render(items, ATOM)}[{render(position)}]"
        case Call("fn", (written_out,)):
            function = function_of(written_out)
            return _level_and_text(Call(function.name, function.arguments))
        case Call("argument", (passed,)):
            return _level_and_text(passed)
        case Call("as string" | "as date" | "as bytes" as target, (operand,)):
            return ATOM, f"cast({render(operand, OR)} {target})"
    return ATOM, f"{expr.name}({', '.join(render(arg, OR) for arg in expr.args)})"
