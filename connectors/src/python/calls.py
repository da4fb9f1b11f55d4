"""Calls a user's function on Arrow arrays, finds the rows that make it raise, and converts its results.

A result of another kind than the declared type, such as text for a number, ends the run. A value of the right kind that
cannot be converted without loss fails only its row, so the outcome does not depend on which rows share a call.
"""

import base64
import itertools
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import types

# A range of up to this many rows is tried a row at a time, which takes fewer calls than halving when many rows fail.
FEW_ROWS = 8
# The search for failing rows is given up after this long, if this many rows have failed alone and none has succeeded.
HOPELESS_SECONDS = 10
HOPELESS_ROWS = 10
# How often weir is told that a search goes on, so that it does not take the worker for hung.
REPORT_SECONDS = 0.01
MAX_CAUSE_CHARS = 500


class UnusableFunctionError(Exception):
    """The function is wrong whatever the rows are. The arguments are a message and a hint."""


class WrongKindError(Exception):
    """A result, or a part of one, is of a kind that cannot be converted. The argument names the kind."""


class MisfitError(Exception):
    """A value cannot be converted without loss."""


def is_text(ty: pa.DataType) -> bool:
    return str(ty) in ("string", "large_string", "string_view")


def is_bytes(ty: pa.DataType) -> bool:
    return str(ty) in ("binary", "large_binary", "binary_view") or bool(types.is_fixed_size_binary(ty))


def is_list(ty: pa.DataType) -> bool:
    return bool(types.is_list(ty) or types.is_large_list(ty) or types.is_fixed_size_list(ty))


# For each kind of scalar type, the kinds that are converted to it. Arrow's casts check these for loss.
CONVERSIONS: list[tuple[Callable[[Any], bool], list[Callable[[Any], bool]]]] = [
    (types.is_integer, [types.is_integer, types.is_floating, types.is_decimal]),
    (types.is_floating, [types.is_integer, types.is_floating]),
    (types.is_decimal, [types.is_integer, types.is_decimal]),
    (is_text, [is_text]),
    (is_bytes, [is_bytes]),
    (types.is_date, [types.is_date]),
    (types.is_timestamp, [types.is_timestamp]),
    (types.is_duration, [types.is_duration]),
]


def from_arrow(array: pa.Array, target: pa.DataType) -> pa.Array:
    source = array.type
    if source == target:
        return array
    if types.is_null(source):
        return pa.nulls(len(array), target)
    if types.is_dictionary(source):
        return from_arrow(array.dictionary_decode(), target)

    if types.is_struct(source) and types.is_struct(target):
        parts = dict(zip((field.name for field in source), array.flatten(), strict=True))
        check_field_names(set(parts), target)
        missing = pa.nulls(len(array))
        fields = [from_arrow(parts.get(field.name, missing), field.type) for field in target]
        return pa.StructArray.from_arrays(fields, fields=list(target), mask=array.is_null())
    if types.is_map(source) and types.is_map(target):
        lists = array.cast(pa.list_(pa.struct([source.key_field, source.item_field])))
        keys, items = lists.flatten().flatten()
        entries = [from_arrow(keys, target.key_type), from_arrow(items, target.item_type)]
        return nest(lists.value_lengths().to_pylist(), entries, target)
    if is_list(source) and is_list(target):
        return nest(array.value_lengths().to_pylist(), [from_arrow(array.flatten(), target.value_type)], target)

    if not any(is_target(target) and any(is_kind(source) for is_kind in kinds) for is_target, kinds in CONVERSIONS):
        raise WrongKindError(str(source))
    if types.is_integer(source) and types.is_decimal(target):
        # Arrow casts integers only to a decimal that holds all of them.
        array = array.cast(pa.decimal128(20, 0))
    return array.cast(target, safe=True)


def check_field_names(names: set[object], target: pa.DataType) -> None:
    """A field that is missing is null, but one that is not declared would be lost."""
    if unknown := names - {field.name for field in target}:
        raise WrongKindError(f"a record with the field `{min(map(str, unknown))}`")


def nest(lengths: list[int | None], parts: list[pa.Array], target: pa.DataType) -> pa.Array:
    """Makes lists from their elements, or maps from their keys and values. A length of None stands for a null."""
    offsets = pa.array([0, *itertools.accumulate(length or 0 for length in lengths)], pa.int32())
    nulls = pa.array([length is None for length in lengths], pa.bool_())
    array_class = pa.MapArray if types.is_map(target) else pa.ListArray
    return array_class.from_arrays(offsets, *parts, type=target, mask=nulls)


def from_values(values: Sequence[Any], target: pa.DataType) -> pa.Array:
    """Converts Python's own values. pyarrow is not told the target, since it would then cut 1.5 down to 1."""
    if types.is_nested(target):
        return from_containers([value.as_py() if isinstance(value, pa.Scalar) else value for value in values], target)
    classes = set(map(type, values)) - {type(None)}
    if len(classes) > 1 and not (classes == {int, float} and types.is_floating(target)):
        # pyarrow would find one type for all, and so take True for 1.0.
        return pa.concat_arrays([from_values([value], target) for value in values])
    if classes == {int} and types.is_decimal(target):
        # A decimal holds more digits than the integers that pyarrow would make.
        values = [None if value is None else Decimal(value) for value in values]
    if types.is_temporal(target) and any(map(has_nanoseconds, values)):
        raise ValueError("it has nanoseconds")
    try:
        array = pa.array(values)
    except pa.ArrowException as error:
        if "did not recognize Python value type" in str(error):
            raise WrongKindError(classes.pop().__name__) from None
        raise
    return from_arrow(array, target)


def has_nanoseconds(value: object) -> bool:
    """Those of pandas's Timestamp and Timedelta, which pyarrow would drop without a word."""
    return any(getattr(value, name, 0) > 0 for name in ("nanosecond", "nanoseconds"))


def from_containers(values: list[Any], target: pa.DataType) -> pa.Array:
    """Converts dicts to records or maps, and lists to lists. A map may also be a list of pairs, as pyarrow gives it."""
    if types.is_struct(target):
        records: list[Any] = [{} if value is None else expect(value, Mapping) for value in values]
        check_field_names(set().union(*records), target)
        fields = [from_values([record.get(field.name) for record in records], field.type) for field in target]
        nulls = pa.array([value is None for value in values], pa.bool_())
        return pa.StructArray.from_arrays(fields, fields=list(target), mask=nulls)

    lists = [None if value is None else elements_of(value, target) for value in values]
    elements = [element for elements in lists for element in elements or ()]
    if types.is_map(target):
        keys = from_values([key for key, _ in elements], target.key_type)
        if keys.null_count:
            raise ValueError("a map's key is None")
        parts = [keys, from_values([item for _, item in elements], target.item_type)]
    else:
        parts = [from_values(elements, target.value_type)]
    return nest([None if elements is None else len(elements) for elements in lists], parts, target)


def elements_of(value: Any, target: pa.DataType) -> Any:
    if types.is_map(target) and isinstance(value, Mapping):
        return value.items()
    return expect(value.tolist() if hasattr(value, "tolist") else value, (list, tuple))


def expect(value: Any, classes: type | tuple[type, ...]) -> Any:
    if not isinstance(value, classes):
        raise WrongKindError(type(value).__name__)
    return value


def convert(result: Any, target: pa.DataType) -> pa.Array:
    if isinstance(result, pa.ChunkedArray):
        result = pa.concat_arrays(result.chunks)
    if isinstance(result, pa.Array):
        return from_arrow(result, target)
    if isinstance(result, (list, tuple)):
        return from_values(result, target)

    # NumPy and pandas are not imported here, since they need not be installed.
    is_series = hasattr(result, "notna")
    # pyarrow would cut NumPy's strings and bytes short at a zero byte.
    if result.dtype == object or result.ndim > 1 or (not is_series and result.dtype.kind in "SU"):
        return from_values((result.where(result.notna(), None) if is_series else result).tolist(), target)
    try:
        array = pa.array(result, from_pandas=is_series)
    except pa.ArrowNotImplementedError:
        raise WrongKindError(str(result.dtype)) from None
    return convert(array, target)


class Caller:
    """Calls one function. `report` tells weir that a long search for failing rows goes on."""

    def __init__(
        self, function: Callable[..., Any], folder: Path, setup: dict[str, Any], report: Callable[[], None]
    ) -> None:
        self.function = function
        self.folder = folder
        self.report = report
        self.schema = pa.ipc.open_stream(base64.b64decode(setup["result_schema"])).schema
        self.target = self.schema.field(0).type
        self.declared: str = setup["result_type"]
        self.patience: float = min(HOPELESS_SECONDS, setup["timeout_seconds"])
        self.reported_at = time.monotonic()

    def call(self, request: bytes) -> tuple[pa.Buffer, list[tuple[int, str]]]:
        """Gives the results as an IPC stream, and the index and the cause of each row that has failed."""
        arguments = pa.ipc.open_stream(request).read_next_batch().columns
        results = self.attempt(arguments)
        failures: list[tuple[int, str]] = []
        if isinstance(results, Exception):
            results, failures = self.bisect(arguments, results)

        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, self.schema) as writer:
            writer.write_batch(pa.record_batch([results], schema=self.schema))
        return stream.getvalue(), failures

    def attempt(self, arguments: list[pa.Array]) -> Any:
        """Gives the results as an array of the target type, or the exception for which some row is to blame."""
        try:
            result = self.function(*arguments)
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            return error

        self.check_shape(result, len(arguments[0]))
        try:
            return convert(result, self.target)
        except WrongKindError as error:
            message = f"returned {error}, but is declared to return {self.declared}"
            raise UnusableFunctionError(
                message, "convert the result in Python, or change the type after `->`"
            ) from None
        except (pa.ArrowException, ArithmeticError, TypeError, ValueError) as error:
            return MisfitError(f"its result does not fit {self.declared}: {error}")

    def check_shape(self, result: Any, rows: int) -> None:
        hint = "return a pyarrow array, a NumPy array, a pandas Series or a list, with one value for each row"
        is_array = hasattr(result, "dtype") and getattr(result, "ndim", 0) > 0
        if not is_array and not isinstance(result, (pa.Array, pa.ChunkedArray, list, tuple)):
            raise UnusableFunctionError(f"returned a value of type {type(result).__name__}, and not an array", hint)
        if len(result) != rows:
            raise UnusableFunctionError(f"returned {len(result)} value(s) for {rows} row(s)", hint)

    def bisect(self, arguments: list[pa.Array], error: Exception) -> tuple[pa.Array, list[tuple[int, str]]]:
        """Splits rows that have failed together, until each part either succeeds or is one row."""
        started = time.monotonic()
        results: dict[int, pa.Array] = {}
        failures: dict[int, str] = {}
        failed = [(range(len(arguments[0])), error)]
        while failed:
            rows, error = failed.pop()
            if len(rows) == 1:
                failures[rows.start] = self.describe(error)
                if not results and len(failures) >= HOPELESS_ROWS and time.monotonic() - started > self.patience:
                    message = f"failed for each of the {len(failures)} rows that it was tried on, and for all together"
                    raise UnusableFunctionError(message, "correct the function") from error
                continue

            step = 1 if len(rows) <= FEW_ROWS else (len(rows) + 1) // 2
            for part in (rows[start : start + step] for start in range(0, len(rows), step)):
                self.report_now_and_then()
                outcome = self.attempt([argument.slice(part.start, len(part)) for argument in arguments])
                if isinstance(outcome, Exception):
                    failed.append((part, outcome))
                else:
                    results[part.start] = outcome

        results.update(dict.fromkeys(failures, pa.nulls(1, self.target)))
        return pa.concat_arrays([results[start] for start in sorted(results)]), sorted(failures.items())

    def report_now_and_then(self) -> None:
        if time.monotonic() - self.reported_at >= REPORT_SECONDS:
            self.report()
            self.reported_at = time.monotonic()

    def describe(self, error: Exception) -> str:
        """Names the exception, and the innermost line of the user's own files that it came through."""
        text = " ".join(str(error)[:MAX_CAUSE_CHARS].splitlines())
        if isinstance(error, MisfitError):
            return text
        cause = f"{type(error).__name__}: {text}" if text else type(error).__name__
        prefix = f"{self.folder}/"
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            file = frame.f_code.co_filename
            # A virtual environment often lies in the same folder.
            if file.startswith(prefix) and "site-packages" not in file.removeprefix(prefix):
                return f"{cause} ({file.removeprefix(prefix)}:{line})"
        return cause
