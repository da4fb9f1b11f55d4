"""Writes a source's rows as CSV or JSON Lines."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from .model import Line, Source
from .syntax import Value

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TIME_UNITS = {"timestamp(unit: s)": timedelta(seconds=1), "timestamp(unit: ms)": timedelta(milliseconds=1)}


def write_file(source: Source, index: int, folder: Path) -> None:
    header = [",".join(source.schema)] if source.extension == "csv" else []
    lines = header + [_line(source, line, number) for number, line in enumerate(source.files[index])]
    path = folder / f"{source.name}.{index}.{source.extension}"
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _line(source: Source, line: Line, number: int) -> str:
    if isinstance(line, str):
        return line
    cells = {name: _json(value, source.schema[name]) for name, value in line.items()}
    if source.extension == "csv":
        # No generated text holds a comma or a quote.
        return ",".join("" if cell == "null" else cell.strip('"') for cell in cells.values())
    # A missing field is null too, so every other line leaves its nulls out.
    return "{" + ",".join(f'"{name}":{cell}' for name, cell in cells.items() if cell != "null" or number % 2) + "}"


def _json(value: Value, kind: str) -> str:
    if isinstance(value, datetime):
        return str((value - EPOCH) // TIME_UNITS[kind]) if kind in TIME_UNITS else f'"{value.isoformat()}"'
    if value is not None and kind.startswith("decimal"):
        return str(value)
    return json.dumps(value, ensure_ascii=False)
