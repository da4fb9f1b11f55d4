"""Makes one random edit to a pipeline: to a literal, a name, an option, a type or the order of columns.

Edits are found by walking the model, so a stage or an option that is added to it is edited too. An edit may give a
flow that is not well typed; the caller finds that out with `weir check`.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from itertools import combinations
from random import Random
from typing import Any

from . import model as m
from .data_files import DAY_FIRST, MONTH_FIRST, TIME_UNITS
from .expressions import EPOCH
from .random_expressions import Type
from .syntax import Aggregate, Call, Column, Literal, Value

# Functions that can stand in each other's place.
ALIKE = (
    ("+", "-"),
    ("==", "!=", "<", "<=", ">", ">="),
    ("and", "or"),
    ("is null", "is not null"),
    ("in", "not in"),
    ("greatest", "least", "coalesce"),
    ("abs", "negate"),
    ("sum", "min", "max", "first", "last"),
    ("min_by", "max_by"),
    ("count", "count_distinct"),
    ("bool_and", "bool_or"),
    ("stddev", "variance"),
    ("array_length", "array_sum"),
)
OTHER_LITERALS: dict[Value, Value] = {
    "hour": "day",
    "day": "month",
    "month": "hour",
    "year": "month",
    "hex": "base64",
    "base64": "hex",
}
OTHER_TYPES = {
    "int": "decimal(18, 0)",
    "decimal(12, 2)": "decimal(14, 3)",
    "timestamp(unit: s)": "timestamp(unit: ms)",
    DAY_FIRST: MONTH_FIRST,
}
# The language gives these names a meaning, so an edit leaves them as they are.
RESERVED = ("ts", "rank", *m.WINDOW_COLUMNS)
# The names that the generator gives to computed columns.
MADE_NAME = re.compile(r"c\d+")
# A lookup has no sink and no stages here, and the flows that are edited never go idle.
NOT_EDITED = ("Join.lookup", "Watermark.advance")
# Without one of these, a join would be of another kind than the model says.
NOT_REMOVED = ("StreamJoin.interval", "StreamJoin.ttl")
PLAIN_VALUE = "plain value"

# A kind of edit, and what it makes of a part of the model.
Variants = Iterator[tuple[str, Any]]


@dataclass(frozen=True)
class Edit:
    kind: str
    # The edit's place among those of its kind. It does not depend on the data, which may be shrunk.
    number: int
    # Whether the variant runs first, so that what it lacks is added by the edit.
    backwards: bool = False


@dataclass(frozen=True)
class Editor:
    # The type of each column that the flow has anywhere.
    types: dict[str, Type]

    def edits(self, rng: Random, kind: str, pipeline: m.Pipeline) -> list[Edit]:
        """Every edit of one kind, in random order."""
        numbers = range(len(self.by_kind(pipeline)[kind]))
        # The data is written for the original, and is not always valid under another spelling.
        reversible = kind not in ("spelling", "null text")
        return [Edit(kind, number, reversible and rng.random() < 0.5) for number in rng.sample(numbers, len(numbers))]

    def before_and_after(self, edit: Edit, pipeline: m.Pipeline) -> tuple[m.Pipeline, m.Pipeline]:
        edited = self.by_kind(pipeline)[edit.kind][edit.number]
        edited = replace(edited, source=_read_again(pipeline.source, edited.source))
        return (edited, pipeline) if edit.backwards else (pipeline, edited)

    def by_kind(self, pipeline: m.Pipeline) -> dict[str, list[m.Pipeline]]:
        edited = defaultdict(list)
        for kind, variant in self.variants(pipeline):
            edited[kind].append(variant)
        for name in filter(MADE_NAME.fullmatch, self.types):
            edited["name"].append(_renamed(pipeline, name, f"new_{name}"))
        return edited

    def variants(self, part: Any) -> Variants:
        """Every way to make one edit to `part`, or to something inside it."""
        yield from self.own_variants(part)
        if isinstance(part, m.Source | m.Sink | Literal):
            return
        if is_dataclass(part) and not isinstance(part, type):
            yield from self.field_variants(part)
        elif isinstance(part, tuple):
            for index, item in enumerate(part):
                for kind, value in self.variants(item):
                    yield kind, (*part[:index], value, *part[index + 1 :])
        elif isinstance(part, dict):
            for name in (name for name in part if name not in RESERVED):
                for kind, value in self.variants(part[name]):
                    yield kind, part | {name: value}

    def field_variants(self, part: Any) -> Variants:
        """The edit of a field that is a plain value takes its kind from the field, such as `TopN.n`."""
        for field in fields(part):
            label, current = f"{type(part).__name__}.{field.name}", getattr(part, field.name)
            if label in NOT_EDITED:
                continue
            if field.default is None and current is not None and label not in NOT_REMOVED:
                yield label, replace(part, **{field.name: None})
            for kind, value in self.variants(current):
                yield label if kind == PLAIN_VALUE else kind, replace(part, **{field.name: value})

    def own_variants(self, part: Any) -> Variants:
        match part:
            case bool():
                yield PLAIN_VALUE, not part
            case int():
                yield PLAIN_VALUE, part + 1
            case timedelta():
                yield PLAIN_VALUE, part * 2 or timedelta(seconds=2)
            case Literal(value) if value is not None:
                yield "share" if _is_share(value) else "literal", Literal(_other_literal(value))
            case Column(name):
                prefix, dot, bare = name.rpartition(".")
                for other in self.same_type(bare):
                    yield "column in an expression", Column(prefix + dot + other)
            case Call(name) | Aggregate(name):
                for other in (other for group in ALIKE if name in group for other in group if other != name):
                    yield "function" if isinstance(part, Call) else "aggregate", replace(part, name=other)
            case m.Filter():
                yield "filter", m.Filter(None)
            case m.Source():
                yield from self.source_variants(part)
            case m.Sink():
                # A file cannot go from a final table to changes, since it has rows.
                if not part.path:
                    yield "sink emit", replace(part, changes=not part.changes)
                for name in (name for name, kind in self.types.items() if part.key and kind is not Type.INEXACT):
                    yield "sink key", replace(part, key=() if part.key == (name,) else (name,))
            case m.Window(kind="hop" | "cumulate" as shape):
                yield "Window.kind", replace(part, kind="hop" if shape == "cumulate" else "cumulate")
            case m.UnionOfBranches(first, second):
                yield "swapped sides", m.UnionOfBranches(second, first)
            case m.Join(column=column) | m.JoinOfBranch(column=column):
                for other in self.same_type(column):
                    yield "join column", replace(part, column=other)
            case dict():
                yield from self.list_variants(part)

    def source_variants(self, source: m.Source) -> Variants:
        schema = source.schema
        for name, kind in schema.items():
            if kind in OTHER_TYPES:
                is_spelling = kind in TIME_UNITS or kind == DAY_FIRST
                yield "spelling" if is_spelling else "type", replace(source, schema=schema | {name: OTHER_TYPES[kind]})
        yield "declared order", replace(source, schema=dict(reversed(schema.items())))
        if source.extension == "csv":
            yield "null text", replace(source, null="a")
        if source.key:
            yield "source key", replace(source, key=source.key[::-1] if source.key[1:] else ("g",))

    def list_variants(self, columns: dict[str, Any]) -> Variants:
        """Edits of a list of named columns."""
        if len(columns) > 1:
            yield "order", dict(reversed(columns.items()))
        for first, second in combinations(columns, 2):
            if first not in RESERVED and second in self.same_type(first):
                yield "swapped names", columns | {first: columns[second], second: columns[first]}
        for dropped in (name for name in columns if name not in RESERVED and len(columns) > 1):
            yield "column in a list", {name: value for name, value in columns.items() if name != dropped}

    def same_type(self, name: str) -> list[str]:
        others = (other for other, kind in self.types.items() if kind is self.types.get(name) and other != name)
        return [other for other in others if other not in RESERVED]


def _is_share(value: Value) -> bool:
    return isinstance(value, Decimal) and value.as_tuple().exponent == -1


def _other_literal(value: Value) -> Value:
    match value:
        case bool():
            return not value
        case str():
            return OTHER_LITERALS.get(value, "a" if value != "a" else "b")
        case timedelta():
            return value * 2
    return (value + Decimal("0.4")) % 1 if _is_share(value) else value + 1


def _renamed(part: Any, old: str, new: str) -> Any:
    """Renames a column wherever it is named."""
    if isinstance(part, str):
        prefix, dot, name = part.rpartition(".")
        return prefix + dot + new if name == old else part
    if isinstance(part, tuple):
        return tuple(_renamed(item, old, new) for item in part)
    if isinstance(part, dict):
        return {_renamed(name, old, new): _renamed(value, old, new) for name, value in part.items()}
    if is_dataclass(part) and not isinstance(part, type | m.Source):
        return replace(part, **{field.name: _renamed(getattr(part, field.name), old, new) for field in fields(part)})
    return part


def _read_again(old: m.Source, new: m.Source) -> m.Source:
    """The rows that `new` reads from the files that were written for `old`."""

    def value(name: str, before: Value) -> Value:
        old_type, new_type = old.schema[name], new.schema[name]
        if before is None or before == new.null:
            return None
        if old_type == new_type:
            return before
        if old_type in TIME_UNITS:
            return EPOCH + (before - EPOCH) // TIME_UNITS[old_type] * TIME_UNITS[new_type]
        return date(before.year, before.day, before.month) if new_type == MONTH_FIRST else before

    def line(before: m.Line) -> m.Line:
        return before if isinstance(before, str) else {name: value(name, before[name]) for name in new.schema}

    return replace(new, files=[[line(before) for before in file] for file in old.files])
