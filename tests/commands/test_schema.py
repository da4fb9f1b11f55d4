"""`weir schema` prints what a source would infer, in a form that a flow accepts."""

import json
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import weir
from tests.support.paths import EXAMPLES

DATA = EXAMPLES / "data"


def schema(file: Path, *flags: str) -> weir.Run:
    done = weir.command("schema", file.name, *flags, cwd=file.parent)
    assert done.code == 0, done.stderr
    return done


def check_pasted(file: Path, folder: Path) -> None:
    """With the schema, the flow is formatted, and gives the rows that it gives without."""
    source = f"source file({json.dumps(str(file))})"
    inferred = weir.succeed(weir.write_flow(folder, source)).stdout
    flow = weir.write_flow(folder, f"{source} {schema(file).stdout.rstrip()}")
    assert weir.succeed(flow).stdout == inferred
    assert weir.command("fmt", "--check", flow).code == 0


def test_each_type(tmp_path: Path) -> None:
    file = tmp_path / "a.csv"
    file.write_text("n,zip,cost,ok,on,at\n1,007,19.99,true,2024-05-01,2024-05-01T10:00:00Z\n")
    columns = "n: int, zip: string, cost: decimal(18, 2), ok: bool, on: date, at: timestamp"
    assert schema(file).stdout == f"{{\n  {columns}\n}}\n"


@pytest.mark.parametrize("name", ["airlines.csv", "events.jsonl", "flights.csv.gz", "readings.csv", "sales.csv"])
def test_the_examples_data(name: str, tmp_path: Path) -> None:
    check_pasted(DATA / name, tmp_path)


def test_odd_names_are_quoted_at_any_depth(tmp_path: Path) -> None:
    file = tmp_path / 'odd "name".jsonl'
    file.write_text(weir.as_lines([{"unit price": 1, "城市": "x", "not": 2, "r": {"#1": [{"a-b": True}]}}]))
    assert schema(file).stdout == "{ `unit price`: int, 城市: string, not: int, r: { `#1`: [{ `a-b`: bool }] } }\n"
    check_pasted(file, tmp_path)


def test_a_wide_schema_is_wrapped(tmp_path: Path) -> None:
    file = tmp_path / "wide.jsonl"
    file.write_text(weir.as_lines([{f"column_{index}": index for index in range(40)}]))
    lines = schema(file).stdout.splitlines()
    assert (lines[0], lines[-1]) == ("{", "}")
    assert max(map(len, lines)) <= 120
    check_pasted(file, tmp_path)


def test_parquet(tmp_path: Path) -> None:
    file = tmp_path / "a.parquet"
    pq.write_table(pa.table({"d": [date(2024, 5, 1)], "m": [Decimal("1.50")], "l": [[1.5]]}), file)
    assert schema(file).stdout == "{ d: date, m: decimal(3, 2), l: [float] }\n"
    check_pasted(file, tmp_path)


def test_what_cannot_be_declared_is_left_out_with_a_warning(tmp_path: Path) -> None:
    file = tmp_path / "a.parquet"
    pq.write_table(pa.table({"n": [1], "a`b": [1], "wait": [timedelta(seconds=1)]}), file)
    done = schema(file)
    assert done.stdout == "{ n: int }\n"
    assert '"a`b" is left out' in done.stderr
    assert '"wait" is left out' in done.stderr


def test_flags_stand_for_the_options_of_the_source(tmp_path: Path) -> None:
    file = tmp_path / "export"
    file.write_text("a:b\n1,5:-\n2,5:3\n")
    done = schema(file, "--format", "csv", "--delimiter", ":", "--decimal", ",", "--null", "-")
    assert done.stdout == "{ a: decimal(18, 2), b: int }\n"


@pytest.mark.parametrize(("name", "content"), [("none.csv", None), ("empty.jsonl", b""), ("bad.parquet", b"PAR1 no")])
def test_a_file_without_columns_is_named(name: str, content: bytes | None, tmp_path: Path) -> None:
    if content is not None:
        (tmp_path / name).write_bytes(content)
    done = weir.command("schema", name, cwd=tmp_path)
    assert (done.code, done.stdout) == (2, "")
    assert name in done.stderr


def test_any_source_will_do(tmp_path: Path) -> None:
    (tmp_path / "export").write_text("a:b\n1:x\n")
    done = weir.command("schema", 'file("export", format: csv, delimiter: ":")', cwd=tmp_path)
    assert done.stdout == "{ a: int, b: string }\n"
    assert weir.command("schema", "stdin()", stdin='{"a": [true]}\n').stdout == "{ a: [bool] }\n"
