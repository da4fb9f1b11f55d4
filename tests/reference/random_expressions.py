"""Seeded, well-typed expressions and aggregates over a set of columns. None of them can overflow."""

from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal
from enum import Enum, auto
from random import Random

from .random_data import DECIMALS, WORDS
from .syntax import ARGUMENT, COMPARISONS, FUNCTION, Aggregate, Call, Column, Expr, Literal, Value, call


class Type(Enum):
    INT = auto()
    DECIMAL = auto()
    FLOAT = auto()
    STRING = auto()
    TIME = auto()
    DATE = auto()
    BOOL = auto()
    BYTES = auto()
    # From strings to ints.
    MAP = auto()
    INT_LIST = auto()
    STRING_LIST = auto()
    # What a join with `as` adds, or `unnest` makes of a map. Only the next stage reads it, and the output.
    RECORD = auto()
    # Deviations and sketches. They are carried to the output but never read, since the model only knows them roughly.
    INEXACT = auto()


NUMBERS = (Type.INT, Type.DECIMAL, Type.FLOAT)
SORTABLE = (*NUMBERS, Type.STRING, Type.TIME, Type.DATE, Type.BYTES)
# The types that can be keys.
SCALARS = (*SORTABLE, Type.BOOL, Type.MAP)
LIST_OF = {Type.INT: Type.INT_LIST, Type.STRING: Type.STRING_LIST}
ITEM_OF = {items: item for item, items in LIST_OF.items()}
CONSTANTS: dict[Type, tuple[Value, ...]] = {
    Type.INT: (-2, -1, 0, 1, 2, 3),
    Type.DECIMAL: (*DECIMALS, 1),
    Type.FLOAT: (-2.5, 0.0, 0.25, 1),
    Type.STRING: WORDS,
    Type.BOOL: (False, True),
}

ORDER_FREE = (
    *("count", "count", "sum", "sum", "sum", "min", "max", "avg", "count_distinct", "range", "share"),
    *("stddev", "variance", "corr", "median", "percentile", "bool_and", "bool_or"),
)
# These hold all their values, in arrival order or in that of a table's key.
COLLECTING = ("collect", "string_agg")
ORDER_DEPENDENT = ("first", "last", "last_n", "max_by", "min_by")
SKETCHES = ("approx_distinct", "approx_percentile")


@dataclass(frozen=True)
class Scope:
    """The columns that an expression may read. At least one is a scalar."""

    rng: Random
    columns: dict[str, Type]

    def names(self, *types: Type) -> list[str]:
        return [name for name, kind in self.columns.items() if kind in types]

    def some_type(self, among: tuple[Type, ...] = SCALARS) -> Type:
        """A type that an expression can be made of; an int always can."""
        return self.rng.choice([kind for kind in self.columns.values() if kind in among] or [Type.INT])

    def simple(self, kind: Type) -> Expr:
        """Most often a bare column."""
        return self.expression(kind, depth=int(self.rng.random() < 0.3))

    def expression(self, kind: Type, depth: int = 2) -> Expr:
        return self._at_times_a_function(self._compound(kind, depth)) if depth else self._leaf(kind)

    def lists(self, item: Type) -> list[Expr]:
        """The lists of this type that the columns hold."""
        function = "map_values" if item is Type.INT else "map_keys"
        of_maps = [call(function, Column(name)) for name in self.names(Type.MAP)]
        return [*map(Column, self.names(LIST_OF[item])), *of_maps]

    def _at_times_a_function(self, expr: Expr) -> Expr:
        if self.rng.random() >= 0.08:
            return expr
        if isinstance(expr, Call | Aggregate):
            passed = (call(ARGUMENT, arg) if self.rng.random() < 0.4 else arg for arg in expr.args)
            expr = replace(expr, args=tuple(passed))
        return call(FUNCTION, expr)

    def _compound(self, kind: Type, depth: int) -> Expr:
        rng = self.rng
        if kind is Type.BOOL:
            return self._condition(depth - 1)
        left, right = self.expression(kind, rng.randrange(depth)), self._operand(kind, depth - 1)
        forms: list[Expr] = [
            call(
                rng.choice(("coalesce", "greatest", "least", "nullif")) if kind in SORTABLE else "coalesce", left, right
            ),
            call("if", self.expression(Type.BOOL, depth - 1), left, rng.choice((right, right, Literal(None)))),
        ]
        if kind in NUMBERS:
            forms += [call(name, left, right) for name in "+-"]
            forms += [call("*", left, Literal(rng.randint(-2, 3))), call(rng.choice(("negate", "abs")), left)]
        if kind is Type.INT:
            forms += [call("%", left, right), call("%", left, Literal(rng.randint(2, 4)))]
            forms += [call("length", Column(name)) for name in self.names(Type.STRING, Type.BYTES)[:2]]
            forms += [call("index", Column(name), Literal(rng.choice(WORDS))) for name in self.names(Type.MAP)]
            forms += [call("array_length", Column(name)) for name in self.names(Type.MAP, *ITEM_OF)]
            forms += [call("array_sum", items) for items in self.lists(Type.INT)]
            forms += [call("date_part", Literal("year"), Column(name)) for name in self.names(Type.TIME, Type.DATE)[:1]]
        if kind is Type.STRING:
            forms += [call("concat", left, right), call("upper", left), call("as string", self._leaf(Type.INT))]
            encoding = Literal(rng.choice(("hex", "base64")))
            forms += [call("encode", Column(name), encoding) for name in self.names(Type.BYTES)[:1]]
        if kind is Type.BYTES:
            forms += [call("sha256", left), *(call("as bytes", Column(name)) for name in self.names(Type.STRING)[:1])]
        if kind is Type.TIME:
            forms.append(call(rng.choice("+-"), left, Literal(timedelta(seconds=rng.choice((1, 90, 86400))))))
            forms.append(call("date_trunc", Literal(rng.choice(("hour", "day", "month"))), left))
            forms.append(call("date_bin", Literal(timedelta(seconds=rng.choice((7, 900, 86400)))), left))
        if kind is Type.DATE:
            forms += [call("as date", Column(name)) for name in self.names(Type.TIME)[:1]]
        if kind in LIST_OF:
            forms += [call("index", items, Literal(rng.choice((1, 2, 3, -1, -1, -2)))) for items in self.lists(kind)]
        return rng.choice(forms)

    def any_column(self) -> tuple[Expr, Type]:
        if self.rng.random() < 0.15:
            return call("/", self.simple(self.some_type(NUMBERS)), self.simple(Type.INT)), Type.FLOAT
        kind = self.some_type()
        if kind in LIST_OF and self.lists(kind) and self.rng.random() < 0.1:
            return self.rng.choice(self.lists(kind)), LIST_OF[kind]
        return self.expression(kind, self.rng.randint(1, 2)), kind

    def aggregate(self, names: tuple[str, ...]) -> tuple[Expr, Type]:
        expr, kind = self._aggregate(self.rng.choice(names))
        return self._at_times_a_function(expr), kind

    def _aggregate(self, name: str) -> tuple[Expr, Type]:
        rng = self.rng

        def of(function: str, *args: Expr) -> Aggregate:
            return Aggregate(function, args, self.expression(Type.BOOL, 1) if rng.random() < 0.25 else None)

        number, sortable, scalar = self.some_type(NUMBERS), self.some_type(SORTABLE), self.some_type()
        match name:
            case "count":
                return of(name, *([self.simple(scalar)] if rng.random() < 0.4 else [])), Type.INT
            case "count_distinct":
                return of(name, self.simple(scalar)), Type.INT
            case "sum":
                return of(name, self.simple(number)), number
            case "min" | "max":
                return of(name, self.simple(sortable)), sortable
            case "avg":
                return of(name, self.simple(number)), Type.FLOAT
            case "stddev" | "variance":
                return of(name, self.simple(number)), Type.INEXACT
            case "corr":
                return of(name, self.simple(number), self.simple(self.some_type(NUMBERS))), Type.INEXACT
            case "median":
                return of(name, self.simple(number)), Type.FLOAT if number is Type.INT else Type.INEXACT
            case "percentile":
                share = Decimal(rng.choice(("0.0", "0.1", "0.25", "0.7", "0.9", "1.0")))
                return of(name, self.simple(number), Literal(share)), Type.INEXACT
            case "bool_and" | "bool_or":
                return of(name, self.simple(Type.BOOL)), Type.BOOL
            case "collect":
                item = self.some_type(tuple(LIST_OF))
                return of(name, self.simple(item)), LIST_OF[item]
            case "string_agg":
                value = self.simple(self.some_type(tuple(LIST_OF)))
                return of(name, value, Literal(rng.choice((", ", "", "é")))), Type.STRING
            case "lag" if rng.random() < 0.5:
                return of(name, self.simple(scalar), Literal(rng.randint(1, 3))), scalar
            case "range":
                return call("-", of("max", self.simple(number)), of("min", self.simple(number))), number
            case "share":
                return call("/", of("sum", self.simple(number)), of("count")), Type.FLOAT
            case "first" | "last" | "lag":
                return of(name, self.simple(scalar)), scalar
            case "last_n":
                item = self.some_type(tuple(LIST_OF))
                return of(name, self.simple(item), Literal(rng.randint(1, 3))), LIST_OF[item]
            case "max_by" | "min_by":
                return of(name, self.simple(scalar), self.simple(sortable)), scalar
            case "approx_distinct":
                return of(name, self.simple(self.some_type((Type.INT, Type.STRING)))), Type.INEXACT
            case "approx_percentile":
                return of(name, self.simple(number), Literal(Decimal(rng.choice(("0.1", "0.5", "0.9"))))), Type.INEXACT
        raise ValueError(name)

    def _leaf(self, kind: Type) -> Expr:
        names = self.names(kind)
        if kind is Type.BOOL and (not names or self.rng.random() < 0.7):
            return self._test(self.columns[self.rng.choice(self.names(*SCALARS))], 0)
        if not names:
            assert kind is Type.INT, kind
            return call("if", self._leaf(Type.BOOL), Literal(1), Literal(0))
        return Column(self.rng.choice(names))

    def _operand(self, kind: Type, depth: int) -> Expr:
        if kind in CONSTANTS and self.rng.random() < 0.6:
            return Literal(self.rng.choice(CONSTANTS[kind]))
        return self.expression(kind, self.rng.randint(0, depth))

    def _condition(self, depth: int) -> Expr:
        name = self.rng.choice(("and", "or", "or", "not", "test", "test"))
        if name == "test":
            return self._test(self.columns[self.rng.choice(self.names(*SCALARS))], depth)
        return call(name, *(self.expression(Type.BOOL, depth) for _ in range(1 if name == "not" else 2)))

    def _test(self, kind: Type, depth: int) -> Expr:
        """A comparison of a value of a type that some column has."""
        rng = self.rng
        if kind is Type.BOOL:
            return call(rng.choice(("==", "!=")), Column(rng.choice(self.names(kind))), Literal(rng.random() < 0.5))
        left = self.expression(kind, depth)
        if kind is Type.MAP:
            return call(rng.choice(("is null", "is not null")), left)
        right = self._operand(kind, depth)
        forms = [call(name, left, right) for name in rng.sample(COMPARISONS, 3) if right != left]
        forms.append(call(rng.choice(("is null", "is not null", "is not null")), left))
        if kind in CONSTANTS:
            low, middle, high = map(Literal, sorted(rng.sample(CONSTANTS[kind], 3)))
            forms += [call("between", left, low, high), call(rng.choice(("in", "not in")), left, low, middle)]
        if kind in LIST_OF:
            forms += [call(rng.choice(("in", "not in")), left, items) for items in self.lists(kind)]
        if kind is Type.STRING:
            forms.append(call("starts_with", left, Literal("a")))
        return rng.choice(forms)
