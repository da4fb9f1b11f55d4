"""What each of Parquet's types is read as. The files are written by pyarrow and DuckDB."""

import uuid
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import weir
from tests.support.stateful import crash, with_early_checkpoint

SHANGHAI = weir.settings("timezone=Asia/Shanghai")
NOON = datetime(2026, 3, 1, 12)
ID = "123e4567-e89b-12d3-a456-426614174000"


def write(folder: Path, columns: dict[str, Any], **options: Any) -> None:
    pq.write_table(pa.table(columns), folder / "in.parquet", **options)


def write_with_duckdb(folder: Path, query: str) -> None:
    duckdb.sql(query).write_parquet(str(folder / "in.parquet"))


def read(folder: Path, rest: str = "", *flags: str) -> list[weir.Row]:
    """`rest` is what follows the source: a schema, stages or both."""
    return weir.succeed(weir.write_flow(folder, f'source file("in.parquet") {rest}'), *flags).rows


@pytest.mark.parametrize("store_schema", [False, True], ids=["as Spark writes", "with Arrow's schema"])
@pytest.mark.parametrize("use_dictionary", [False, True])
def test_int96_is_an_instant_in_utc(tmp_path: Path, store_schema: bool, use_dictionary: bool) -> None:
    times = [datetime(1, 1, 1), datetime(1969, 12, 31, 23, 59, 59, 999999), NOON, datetime(9999, 12, 31, 23, 59), None]
    texts = [
        "0001-01-01T00:00:00Z",
        "1969-12-31T23:59:59.999999Z",
        "2026-03-01T12:00:00Z",
        "9999-12-31T23:59:00Z",
        None,
    ]
    write(
        tmp_path,
        {"ts": times, "deep": [{"n": 1, "all": [{"ts": time}]} for time in times]},
        use_deprecated_int96_timestamps=True,
        store_schema=store_schema,
        use_dictionary=use_dictionary,
    )
    assert pq.read_metadata(tmp_path / "in.parquet").schema.column(2).physical_type == "INT96"
    want = [{"ts": text, "deep": {"n": 1, "all": [{"ts": text}]}} for text in texts]
    assert read(tmp_path, "", *SHANGHAI) == want
    assert read(tmp_path, '{ ts: timestamp(tz: "America/Lima"), deep: { n: int, all: [{ ts: timestamp }] } }') == want


def test_impala_s_int96_is_a_time_with_no_zone(tmp_path: Path) -> None:
    times = [NOON, datetime(9999, 12, 31, 12)]
    write(tmp_path, {"ts": times}, use_deprecated_int96_timestamps=True, store_schema=False)
    path = tmp_path / "in.parquet"
    writer = pq.read_metadata(path).created_by.encode()
    path.write_bytes(path.read_bytes().replace(writer, b"impala version 4.4.0".ljust(len(writer))))
    assert read(tmp_path, "", *SHANGHAI) == [{"ts": "2026-03-01T04:00:00Z"}, {"ts": "9999-12-31T04:00:00Z"}]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_a_time_with_no_zone_is_local_at_any_depth(tmp_path: Path, unit: str) -> None:
    local, zoned = pa.timestamp(unit), pa.timestamp(unit, "UTC")
    write(
        tmp_path,
        {
            "top": pa.array([NOON], local),
            "coded": pa.array([NOON], local).dictionary_encode(),
            "record": pa.array([{"at": NOON, "utc": NOON}], pa.struct({"at": local, "utc": zoned})),
            "list": pa.array([[NOON, None]], pa.large_list(local)),
        },
    )
    noon, in_shanghai, in_lima = "2026-03-01T12:00:00Z", "2026-03-01T04:00:00Z", "2026-03-01T17:00:00Z"
    assert read(tmp_path, "", *SHANGHAI) == [
        {
            "top": in_shanghai,
            "coded": in_shanghai,
            "record": {"at": in_shanghai, "utc": noon},
            "list": [in_shanghai, None],
        }
    ]
    lima = 'timestamp(tz: "America/Lima")'
    assert read(tmp_path, f"{{ record: {{ utc: {lima}, AT: {lima} }}, list: [{lima}] }}", *SHANGHAI) == [
        {"record": {"utc": noon, "AT": in_lima}, "list": [in_lima, None]}
    ]


def test_a_time_with_no_zone_is_local_in_json_text_too(tmp_path: Path) -> None:
    write(tmp_path, {"m": pa.array([[("at", NOON)]], pa.map_(pa.string(), pa.timestamp("us"))), "r": [{"at": NOON}]})
    for flags, hour in [([], "12"), (SHANGHAI, "04")]:
        text = f'{{"at":"2026-03-01T{hour}:00:00Z"}}'
        assert read(tmp_path, "{ m: string, r: string }", *flags) == [{"m": text, "r": text}]
    assert read(tmp_path, "| select m", *SHANGHAI) == [{"m": '{"at":"2026-03-01T04:00:00Z"}'}]


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("date '2026-03-01'", "date 'infinity'"),
        ("timestamp '2026-03-01'", "timestamp 'infinity'"),
        ("{'at': timestamp '2026-03-01'}", "{'at': timestamp '-infinity'}"),
        ("[date '2026-03-01']", "[date '12026-03-01']"),
        ("{'n': 1::ubigint}", "{'n': 18446744073709551615::ubigint}"),
    ],
)
def test_a_value_out_of_range_spoils_only_its_row(tmp_path: Path, good: str, bad: str) -> None:
    write_with_duckdb(tmp_path, f"from (values (1, {good}), (2, {bad}), (3, {good})) as rows(id, x)")
    rows = read(tmp_path, '| sink stdout()\nrejects | select origin | sink file("rejects.jsonl")')
    assert [row["id"] for row in rows] == [1, 3]
    assert weir.read_rows(tmp_path / "rejects.jsonl") == [{"origin": "in.parquet:2"}]


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb"])
def test_a_uuid_is_its_usual_text(tmp_path: Path, writer: str) -> None:
    if writer == "duckdb":
        write_with_duckdb(tmp_path, f"select id, [id] as ids from (values (uuid '{ID}'), (null)) as rows(id)")
    else:
        ids = pa.array([uuid.UUID(ID).bytes, None], pa.uuid())
        write(tmp_path, {"id": ids, "ids": pa.ListArray.from_arrays([0, 1, 2], ids)})
    want = [{"id": ID, "ids": [ID]}, {"id": None, "ids": [None]}]
    assert read(tmp_path) == want
    assert read(tmp_path, "{ id: string, ids: [string] }") == want


@pytest.mark.parametrize("store_schema", [False, True])
def test_a_record_may_have_maps_and_bytes(tmp_path: Path, store_schema: bool) -> None:
    members = {"tags": pa.map_(pa.int32(), pa.string()), "n": pa.int32(), "photo": pa.binary(), "id": pa.uuid()}
    records = pa.array(
        [{"tags": [(1, "a"), (2, None)], "n": 7, "photo": b"\xff\x00", "id": uuid.UUID(ID).bytes}, None, {}],
        pa.struct(members | {"id": pa.binary(16)}),
    ).cast(pa.struct(members))
    write(tmp_path, {"r": records}, store_schema=store_schema)
    assert read(tmp_path, "| select n = r.n") == [{"n": 7}, {"n": None}, {"n": None}]
    assert read(tmp_path, "{ r: { n: int } }") == [{"r": {"n": 7}}, {"r": None}, {"r": {"n": None}}]
    assert read(tmp_path, "{ r: { id: string } }")[0] == {"r": {"id": ID}}
    assert read(tmp_path, "{ r: { other: int } }") == [{"r": {"other": None}}, {"r": None}, {"r": {"other": None}}]
    assert read(tmp_path)[0] == {"r": {"tags": '{"1":"a","2":null}', "n": 7, "photo": "\\xff00", "id": ID}}


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3)], ids=str)
def test_bytes_are_text_or_else_hexadecimal(tmp_path: Path, kind: pa.DataType) -> None:
    write(tmp_path, {"b": pa.array(["né".encode(), b"\xff\x00a", None], kind)})
    assert read(tmp_path) == [{"b": "né"}, {"b": "\\xff0061"}, {"b": None}]


def test_an_interval_keeps_its_months(tmp_path: Path) -> None:
    write_with_duckdb(tmp_path, "from (values (interval '14 months 3 days'), (interval '3 days'), (null)) as rows(i)")
    assert read(tmp_path) == [{"i": "14 mons 3 days"}, {"i": "3 days"}, {"i": None}]


@pytest.mark.parametrize("use_compliant_nested_type", [False, True])
def test_arrow_s_other_layouts_are_plain_lists_and_text(tmp_path: Path, use_compliant_nested_type: bool) -> None:
    columns = {
        "pair": pa.array([[1, 2]], pa.list_(pa.int8(), 2)),
        "days": pa.array([[date(2026, 3, 1)]], pa.list_view(pa.date32())),
        "word": pa.array(["a"]).dictionary_encode(),
        "view": pa.array(["b"], pa.string_view()),
        "json": pa.array(['{"a": 1}'], pa.json_()),
        "zoned": pa.array([NOON.replace(tzinfo=UTC)], pa.timestamp("s", "Asia/Tokyo")),
    }
    write(tmp_path, columns, use_compliant_nested_type=use_compliant_nested_type)
    want = {"pair": [1, 2], "days": ["2026-03-01"], "word": "a", "view": "b", "json": '{"a": 1}'}
    assert read(tmp_path, "", *SHANGHAI) == [want | {"zoned": "2026-03-01T12:00:00Z"}]


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "lz4", "zstd", "brotli"])
@pytest.mark.parametrize("data_page_version", ["1.0", "2.0"])
def test_each_compression_with_checksums(tmp_path: Path, compression: str, data_page_version: str) -> None:
    rows = [{"n": n, "words": [f"w{n % 7}"] * (n % 3)} for n in range(2000)]
    options = {"compression": compression, "data_page_version": data_page_version, "write_page_checksum": True}
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet", max_rows_per_page=300, **options)
    assert read(tmp_path) == rows


@pytest.mark.parametrize("data_page_version", ["1.0", "2.0"])
def test_a_killed_run_goes_on_within_a_row_group(tmp_path: Path, data_page_version: str) -> None:
    """The rows that were read are skipped in each leaf, through dictionaries, lists and pages."""
    members = {"photo": pa.binary(), "words": pa.list_(pa.string())}
    # Parquet is delivered 16,384 rows at a time, and the checkpoint may take three deliveries.
    records = [{"photo": b"\xff", "words": [f"w{n % 7}"] * (n % 3)} for n in range(70_000)]
    columns = {"n": range(len(records)), "r": pa.array(records, pa.struct(members))}
    write(tmp_path, columns, max_rows_per_page=700, data_page_version=data_page_version)
    source = 'source file("in.parquet") { n: int, r: { words: [string] } }'
    flow = weir.write_flow(tmp_path, with_early_checkpoint(source, 'sink file("out.jsonl")'))
    flags = ["--state", "state", *weir.settings("batch.rows=1000")]
    crash(flow, "settled:2", *flags)
    _, stats = weir.measure(flow, *flags)
    assert 0 < stats["rows_in"] < len(records)
    want = [{"n": n, "r": {"words": record["words"]}} for n, record in enumerate(records)]
    assert weir.read_rows(tmp_path / "out.jsonl") == want
