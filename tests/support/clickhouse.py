"""What the tests of the ClickHouse sink share: ends of table definitions, flows, and reading back with `curl`."""

import json
from pathlib import Path

from tests.support import weir
from tests.support.stores import Store, curl, given

LOG = "_writer UInt64, _row UInt64) ENGINE = MergeTree() ORDER BY _row"
CHANGES = "_version UInt64, _deleted UInt8) ENGINE"


def select(clickhouse: Store, query: str) -> list[weir.Row]:
    url = f"{clickhouse.url}?output_format_json_quote_64bit_integers=0"
    return weir.json_lines(curl(url, f"SELECT {query} FORMAT JSONEachRow"))


def current(clickhouse: Store, columns: str, table: str) -> list[weir.Row]:
    return select(clickhouse, f"{columns} FROM {table} FINAL WHERE _deleted = 0")


def stored_numbers(clickhouse: Store, table: str) -> list[int]:
    return [row["x"] for row in select(clickhouse, f"x FROM {table} ORDER BY x")]


def sink(url: str, table: str, *arguments: str) -> str:
    return f"sink clickhouse({', '.join([json.dumps(url), f'table: {json.dumps(table)}', *arguments])})"


def numbers(folder: Path, rest: str, *values: int | None) -> Path:
    return given(folder, "x: int", [{"x": x} for x in values], rest)
