"""Writes a source's rows as CSV or JSON Lines."""

import json
from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path

from .expressions import EPOCH, as_text
from .floats import SPELLINGS
from .model import DELETES, Line, Source
from .syntax import Map, Value

TIME_UNITS = {"timestamp(unit: s)": timedelta(seconds=1), "timestamp(unit: ms)": timedelta(milliseconds=1)}
DAY_FIRST, MONTH_FIRST = 'date(format: "%d/%m/%Y")', 'date(format: "%m/%d/%Y")'
DATE_PATTERNS = {"date": "{0}", DAY_FIRST: "{0.day:02}/{0.month:02}/{0.year:04}"}


def write_file(source: Source, index: int, folder: Path) -> None:
    path = folder / f"{source.name}.{index}.{source.extension}"
    path.write_text(file_text(source, source.files[index]), encoding="utf-8")


def file_text(source: Source, content: list[Line]) -> str:
    header = [",".join(source.schema)] if source.extension == "csv" else []
    lines = header + [_line(source, line, number) for number, line in enumerate(content)]
    return "".join(f"{line}\n" for line in lines)


def _line(source: Source, line: Line, number: int) -> str:
    if isinstance(line, str):
        return line
    if source.debezium:
        row = _line(replace(source, debezium=False), {name: line[name] for name in source.schema}, number)
        return f'{{"op":"d","before":{row}}}' if DELETES in line else f'{{"op":"u","after":{row}}}'
    cells = {name: _json(value, source.schema[name]) for name, value in line.items()}
    if source.extension == "csv":
        # No generated text holds a comma or a quote.
        return ",".join("" if cell == "null" else cell.strip('"') for cell in cells.values())
    # A missing field is null too, so every other line leaves its nulls out.
    return "{" + ",".join(f'"{name}":{cell}' for name, cell in cells.items() if cell != "null" or number % 2) + "}"


def _json(value: Value, kind: str) -> str:
    if isinstance(value, datetime):
        return str((value - EPOCH) // TIME_UNITS[kind]) if kind in TIME_UNITS else f'"{value.isoformat()}"'
    if isinstance(value, date):
        return json.dumps(DATE_PATTERNS[kind].format(value))
    if isinstance(value, bytes):
        return json.dumps(as_text(value))
    if isinstance(value, Map):
        # Reading a map puts its keys in order.
        return json.dumps(dict(reversed(value.entries)), ensure_ascii=False)
    if isinstance(value, float) and value in SPELLINGS:
        return json.dumps(SPELLINGS[value])
    if value is not None and kind.startswith("decimal"):
        return str(value)
    return json.dumps(value, ensure_ascii=False)
