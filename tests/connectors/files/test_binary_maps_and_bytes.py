"""Maps and `bytes` in Parquet and Avro files. The other side is pyarrow, DuckDB or fastavro."""

import base64
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import weir

REJECTS = 'rejects | select message, raw | sink file("rejects.jsonl")'
BLOBS = [b"", b"text", b"\xff\x00\xfe", bytes(range(256)), None]
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)

DECLARED = "{ b: bytes, flags: map(int, bool), deep: [{ all: [bytes], m: map(string, map(int, { b: bytes })) }] }"
STORED = pa.schema(
    {
        "b": pa.binary(),
        "flags": pa.map_(pa.int64(), pa.bool_()),
        "deep": pa.list_(
            pa.struct(
                {
                    "all": pa.list_(pa.binary()),
                    "m": pa.map_(pa.string(), pa.map_(pa.int64(), pa.struct({"b": pa.binary()}))),
                }
            )
        ),
    }
)


def varied(n: int) -> weir.Row:
    """A row of `DECLARED`. Each level is null or empty in some rows."""
    blob = BLOBS[n % 5]
    inner = {"": {}, "a": None, "é": {-n: {"b": blob}, n + 1: None}}
    return {
        "b": blob,
        "flags": None if n % 7 == 0 else {key * 5: [True, False, None][(n + key) % 3] for key in range(n % 4)},
        "deep": [None, [], [None, {"all": None, "m": None}], [{"all": [blob, b"x"], "m": inner}]][n % 4],
    }


# There are more rows than one frame of a rolling file holds.
ROWS = [varied(n) for n in range(1100)]


def with_text_keys(value: Any, convert_bytes: Any = bytes) -> Any:
    if isinstance(value, dict):
        return {str(key): with_text_keys(inner, convert_bytes) for key, inner in value.items()}
    if isinstance(value, list):
        return [with_text_keys(inner, convert_bytes) for inner in value]
    return convert_bytes(value) if isinstance(value, bytes) else value


def as_json(value: Any) -> Any:
    return with_text_keys(value, lambda blob: base64.b64encode(blob).decode())


def run(folder: Path, text: str) -> weir.Run:
    return weir.succeed(weir.write_flow(folder, text))


def read(folder: Path, name: str, rest: str = "") -> list[weir.Row]:
    return run(folder, f'source file("{name}") {rest}').rows


def write_with_weir(folder: Path, sink: str) -> None:
    (folder / "in.jsonl").write_text(weir.as_lines(as_json(ROWS)))
    run(folder, f'source file("in.jsonl") {DECLARED} | sink file({sink})')


def write_parquet(folder: Path, **columns: Any) -> None:
    pq.write_table(pa.table(columns), folder / "in.parquet")


def write_avro(folder: Path, types: dict[str, Any], rows: list[weir.Row]) -> None:
    schema = {"type": "record", "name": "Row", "fields": [{"name": name, "type": ty} for name, ty in types.items()]}
    with (folder / "in.avro").open("wb") as file:
        fastavro.writer(file, schema, rows)


def avro_map(values: Any) -> dict[str, Any]:
    return {"type": "map", "values": values}


@pytest.mark.parametrize(
    "sink", ['"out/all.parquet"', '"out/part.parquet", roll_size: 1GiB'], ids=["one file", "rolling"]
)
def test_parquet_is_written_for_other_readers(tmp_path: Path, sink: str) -> None:
    (tmp_path / "out").mkdir()
    write_with_weir(tmp_path, sink)
    [path] = (tmp_path / "out").glob("*.parquet")
    table = pq.read_table(path)
    assert table.schema == STORED
    assert table.to_pylist(maps_as_pydicts="strict") == ROWS
    assert pq.read_metadata(path).schema.column(1).path == "flags.key_value.key"
    assert duckdb.read_parquet(str(path)).fetchall() == [tuple(row.values()) for row in ROWS]
    assert read(tmp_path, "out/*.parquet", DECLARED) == as_json(ROWS)


@pytest.mark.parametrize("writer", ["dictionaries", "plain", "duckdb"])
def test_parquet_of_other_writers_is_read(tmp_path: Path, writer: str) -> None:
    table = pa.Table.from_pylist(ROWS, STORED)
    if writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(tmp_path / "in.parquet"))
    else:
        pq.write_table(table, tmp_path / "in.parquet", use_dictionary=writer == "dictionaries", row_group_size=400)
    assert read(tmp_path, "in.parquet", DECLARED) == as_json(ROWS)


def test_each_of_parquets_binary_types_is_bytes(tmp_path: Path) -> None:
    blob = b"\xff" + bytes(15)
    columns = {
        "fixed": pa.array([blob, None], pa.binary(16)),
        "large": pa.array([blob, None], pa.large_binary()),
        "view": pa.array([blob, None], pa.binary_view()),
        "coded": pa.array([blob, None]).dictionary_encode(),
        "id": pa.array([uuid.UUID(bytes=blob).bytes, None], pa.uuid()),
        "text": pa.array([as_json(blob), None]),
    }
    write_parquet(tmp_path, **columns)
    declared = ", ".join(f"{name}: bytes" for name in columns)
    assert read(tmp_path, "in.parquet", f"{{ {declared} }}") == [
        dict.fromkeys(columns, it) for it in [as_json(blob), None]
    ]


def test_a_parquet_map_is_sorted_and_keeps_a_keys_last_value(tmp_path: Path) -> None:
    maps = [[(10, "old"), (9, "b"), (10, "a")], [(9, "b"), (10, "a")]]
    write_parquet(tmp_path, m=pa.array(maps, pa.map_(pa.int32(), pa.string())))
    counts = 'source file("in.parquet") {{ m: map({}, string) }} | keyBy m | reduce n = count()'
    assert run(tmp_path, counts.format("int")).stdout == '{"m":{"9":"b","10":"a"},"n":2}\n'
    assert run(tmp_path, counts.format("string")).stdout == '{"m":{"10":"a","9":"b"},"n":2}\n'


def test_a_parquet_maps_parts_convert_to_their_declared_types(tmp_path: Path) -> None:
    value = pa.struct({"at": pa.timestamp("ms"), "unread": pa.binary(), "b": pa.binary()})
    entry = (date(2026, 3, 1), {"at": datetime(2026, 3, 1, 13), "unread": b"", "b": b""})
    write_parquet(
        tmp_path,
        days=pa.array([[entry]], pa.map_(pa.date32(), value)),
        names=pa.array([[(b"a", 1)]], pa.map_(pa.binary(), pa.int8())),
        parts=[{"y": b"text", "x": None}],
    )
    days = 'days: map(string, { at: timestamp(tz: "+01:00"), b: bytes, lacking: int })'
    assert read(tmp_path, "in.parquet", f"{{ {days}, names: map(string, float), parts: map(string, bytes) }}") == [
        {
            "days": {"2026-03-01": {"at": "2026-03-01T12:00:00Z", "b": "", "lacking": None}},
            "names": {"a": Decimal("1.0")},
            "parts": {"x": None, "y": "dGV4dA=="},
        }
    ]


def test_avro_is_written_for_other_readers(tmp_path: Path) -> None:
    write_with_weir(tmp_path, '"out.avro"')
    with (tmp_path / "out.avro").open("rb") as file:
        assert list(fastavro.reader(file)) == with_text_keys(ROWS)
    assert read(tmp_path, "out.avro", DECLARED) == as_json(ROWS)


def test_avro_of_another_writer_is_read(tmp_path: Path) -> None:
    types = {
        "b": "bytes",
        "fixed": {"type": "fixed", "name": "Two", "size": 2},
        "either": ["long", "bytes"],
        "times": avro_map({"type": "long", "logicalType": "timestamp-millis"}),
        "blobs": avro_map({"type": "array", "items": ["null", "bytes"]}),
        "nothing": avro_map("null"),
    }
    row = {"b": b"", "fixed": b"\xff\0", "either": b"x", "times": {"b": NOON}, "blobs": {"z": BLOBS, "a": []}}
    write_avro(tmp_path, types, [row | {"nothing": {"a": None}}])
    maps = "times: map(string, timestamp), blobs: map(string, [bytes]), nothing: map(string, int)"
    [found] = read(tmp_path, "in.avro", f"{{ b: bytes, fixed: bytes, either: bytes, {maps} }}")
    assert found == as_json(row) | {"times": {"b": "2026-03-01T12:00:00Z"}, "nothing": {"a": None}}
    assert list(found["blobs"]) == ["a", "z"]


def test_a_name_within_a_map_must_be_an_avro_name(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, 'source stdin() { m: map(string, [{ `a b`: int }]) } | sink file("out.avro")')
    assert "Avro cannot have a field called `a b`" in weir.command("check", flow).stderr


@pytest.mark.parametrize("name", ["in.parquet", "in.avro"])
def test_an_entry_that_does_not_fit_rejects_its_row(tmp_path: Path, name: str) -> None:
    maps = [{"1": "2"}, {"one": "2"}, {"1": "two"}, {}]
    write_parquet(tmp_path, m=pa.array(maps, pa.map_(pa.string(), pa.string())))
    write_avro(tmp_path, {"m": avro_map("string")}, [{"m": it} for it in maps])
    assert read(tmp_path, name, f"{{ m: map(int, int) }}\n{REJECTS}") == [{"m": {"1": 2}}, {"m": {}}]
    key, value = weir.read_rows(tmp_path / "rejects.jsonl")
    assert '"one"' in key["message"]
    assert '"two"' in value["message"]
    assert "\\0" not in key["message"] + value["message"]
    assert '{"one":"2"}' in key["raw"].replace("\\", "")


@pytest.mark.parametrize(("name", "text"), [("in.parquet", "\\xff"), ("in.avro", "/w==")])
def test_what_is_not_declared_as_a_map_or_bytes_is_text(tmp_path: Path, name: str, text: str) -> None:
    row = {"b": b"\xff", "m": {"b": 1, "a": 2}}
    write_parquet(tmp_path, b=[row["b"]], m=pa.array([row["m"]], pa.map_(pa.string(), pa.int64())))
    write_avro(tmp_path, {"b": "bytes", "m": avro_map("long")}, [row])
    for declared in ["", "{ b: string, m: string }"]:
        assert read(tmp_path, name, declared) == [{"b": text, "m": '{"b":1,"a":2}'}]


def test_a_stored_record_cannot_pass_for_bytes(tmp_path: Path) -> None:
    write_parquet(tmp_path, r=[{"\0bytes": "not digits"}])
    done = weir.run(weir.write_flow(tmp_path, 'source file("in.parquet")'))
    assert done.code == 1
    assert "starts with a NUL character" in done.stderr
