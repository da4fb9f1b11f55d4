"""File sources and sinks: formats, compression, globs and inferred schemas."""

import csv
import gzip
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from tests.support import weir

SCHEMA = "{ k: string, x: int }"
ROWS = [{"k": "a", "x": 1}, {"k": "b", "x": None}]
TEXTS = {"csv": "k,x\na,1\nb,\n", "tsv": "k\tx\na\t1\nb\t\n", "json": '{"k":"a","x":1}\n{"k":"b"}\n'}
COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "": bytes,
    ".gz": gzip.compress,
    ".zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}

FLAT = "ok: bool, n: int, f: float, price: decimal(12, 2), text: string, day: date, ts: timestamp"
NESTED = f"{FLAT}, place: {{ city: string }}, tags: [int]"
EVERY_TYPE = (
    '{"ok":true,"n":-9223372036854775808,"f":0.25,"price":1234567890.12,"text":"a,\\"b\\"\\n 北京",'
    '"day":"1969-12-31","ts":"2024-05-01T08:00:00.000001Z","place":{"city":"x"},"tags":[1,null,3]}\n'
    '{"ok":null,"n":0,"f":null,"price":null,"text":null,"day":null,"ts":null,"place":null,"tags":null}\n'
)


def rows_of(folder: Path, text: str, *flags: str) -> list[weir.Row]:
    return weir.succeed(weir.write_flow(folder, text), *flags).rows


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize(("extension", "kind"), [("csv", "csv"), ("tsv", "tsv"), ("json", "json"), ("jsonl", "json")])
def test_the_extension_gives_format_and_compression(
    tmp_path: Path, extension: str, kind: str, compression: str
) -> None:
    name = f"in.{extension}{compression}"
    (tmp_path / name).write_bytes(COMPRESSORS[compression](TEXTS[kind].encode()))
    assert rows_of(tmp_path, f'source file("{name}") {SCHEMA}') == ROWS
    assert rows_of(tmp_path, f'source file("{name}")') == ROWS


@pytest.mark.parametrize("kind", TEXTS)
def test_format_names_it_otherwise_and_the_last_line_needs_no_end(tmp_path: Path, kind: str) -> None:
    (tmp_path / "in.data").write_text(TEXTS[kind].removesuffix("\n"))
    assert rows_of(tmp_path, f'source file("in.data", format: {kind}) {SCHEMA}') == ROWS


@pytest.mark.parametrize("compression", [".gz", ".zst"])
def test_a_compressed_file_may_have_several_parts_but_not_half_of_one(tmp_path: Path, compression: str) -> None:
    part = COMPRESSORS[compression](weir.as_lines({"x": x} for x in range(1000)).encode())
    flow = weir.write_flow(tmp_path, f'source file("in.jsonl{compression}") {{ x: int }} | reduce n = count(x)')
    (tmp_path / f"in.jsonl{compression}").write_bytes(part * 2)
    assert weir.succeed(flow).rows == [{"n": 2000}]

    (tmp_path / f"in.jsonl{compression}").write_bytes(part + part[: len(part) // 2])
    done = weir.run(flow)
    assert (done.code, done.stdout) == (1, "")
    assert f"in.jsonl{compression}" in done.stderr


def test_a_glob_is_read_in_name_order_each_file_by_its_own_header(tmp_path: Path) -> None:
    files = {"b.csv": "x,k\n3,b\n", "c.csv": "k,x\n", "a.csv": "k,x\na,1\na,2\n", "d.csv": "k,x\nd,4\n", "e.txt": "no"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    rows = rows_of(tmp_path, f'source file("*.csv") {SCHEMA}', "--set", "threads=8")
    assert [(row["k"], row["x"]) for row in rows] == [("a", 1), ("a", 2), ("b", 3), ("d", 4)]


@pytest.mark.parametrize(
    ("source", "named"),
    [
        (f'file("absent.csv") {SCHEMA}', "absent.csv"),
        (f'file("absent-*.csv") {SCHEMA}', "absent-*.csv"),
        ('file("in.csv") { k: string, weight: int }', "weight"),
        (f'file("in.csv", format: parquet) {SCHEMA}', "in.csv"),
        (f'file("in.csv") {SCHEMA} | sink file("in.csv/out.jsonl")', "in.csv"),
    ],
)
def test_a_file_that_cannot_serve_is_named(tmp_path: Path, source: str, named: str) -> None:
    (tmp_path / "in.csv").write_text(TEXTS["csv"])
    done = weir.run(weir.write_flow(tmp_path, f"source {source}"))
    assert done.code in (1, 2)
    assert named in done.stderr


def test_csv_nulls_and_trimming(tmp_path: Path) -> None:
    (tmp_path / "in.csv").write_text('k,x\nNA,NA\n,N/A\n" a ",null\n b ,\\N\n,\nc, 5 \n')
    rows = rows_of(tmp_path, f'source file("in.csv") {SCHEMA}')
    assert [row["k"] for row in rows] == ["NA", None, " a ", "b", "c"]
    assert [row["x"] for row in rows] == [None, None, None, None, 5]
    assert rows_of(tmp_path, f'source file("in.csv", null: "NA") {SCHEMA}')[0] == {"k": None, "x": None}


def test_quoted_line_breaks_survive_decoding_in_parallel(tmp_path: Path) -> None:
    note = 'first\n7,"not a row"\nlast'
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("x", "note"), *((x, note) for x in range(300_000))])
    text = 'source file("in.csv") { x: int, note: string } | keyBy note | reduce total = sum(x)'
    assert rows_of(tmp_path, text, "--set", "threads=8") == [{"note": note, "total": sum(range(300_000))}]


def test_json_fields_match_in_any_order_spacing_and_spelling(tmp_path: Path) -> None:
    lines = ['{ "x" : "12" ,\t"other": {"k": ["}"]}, "k": "\\u00e9\\ud83d\\ude00" }\r', '{"\\u006b": "b", "X": 3}']
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    assert rows_of(tmp_path, f'source file("in.jsonl") {SCHEMA}') == [{"k": "é😀", "x": 12}, {"k": "b", "x": 3}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.csv", "n,f,ok,ts,k\nNA,1,true,2024-05-01T08:00:00Z,7\n2,1.5,false,2024-05-01T09:00:00Z,b\n"),
        (
            "in.jsonl",
            '{"f":1,"ok":true,"ts":"2024-05-01T08:00:00Z","k":"7"}\n'
            '{"n":2,"f":1.5,"ok":false,"ts":"2024-05-01T09:00:00Z","k":"b"}\n',
        ),
    ],
)
def test_an_inferred_schema_has_real_types(tmp_path: Path, name: str, text: str) -> None:
    (tmp_path / name).write_text(text)
    stages = "reduce a = sum(n), b = sum(f), c = count() where ok, d = max(ts) + 1h, e = min(k)"
    assert rows_of(tmp_path, f'source file("{name}") | {stages}') == [
        {"a": 2, "b": Decimal("2.5"), "c": 1, "d": "2024-05-01T10:00:00Z", "e": "7"}
    ]


@pytest.mark.parametrize(("name", "columns"), [("out.csv", FLAT), ("out.jsonl", NESTED), ("out.parquet", NESTED)])
def test_every_type_survives_a_round_trip(tmp_path: Path, name: str, columns: str) -> None:
    (tmp_path / "in.jsonl").write_text(EVERY_TYPE)
    want = weir.json_lines(EVERY_TYPE)
    if columns == FLAT:
        want = [{key: value for key, value in row.items() if key not in ("place", "tags")} for row in want]
    assert rows_of(tmp_path, f'source file("in.jsonl") {{ {columns} }} | sink file("{name}")') == []
    assert rows_of(tmp_path, f'source file("{name}") {{ {columns} }}') == want
    if name == "out.parquet":
        assert rows_of(tmp_path, f'source file("{name}")') == want


def test_another_program_reads_our_parquet(tmp_path: Path) -> None:
    (tmp_path / "in.jsonl").write_text(EVERY_TYPE)
    rows_of(tmp_path, f'source file("in.jsonl") {{ {NESTED} }} | select price, day, ts, tags | sink file("o.parquet")')
    assert pyarrow.parquet.read_table(tmp_path / "o.parquet").to_pylist()[0] == {
        "price": Decimal("1234567890.12"),
        "day": date(1969, 12, 31),
        "ts": datetime(2024, 5, 1, 8, 0, 0, 1, UTC),
        "tags": [1, None, 3],
    }


@pytest.mark.parametrize("compression", ["snappy", "zstd", "gzip"])
def test_we_read_another_program_s_parquet(tmp_path: Path, compression: str) -> None:
    columns = {
        "x": pyarrow.array(range(1000), pyarrow.int32()),
        "k": pyarrow.array(["a", "b"] * 500).dictionary_encode(),
        "ts": pyarrow.array([1000] * 1000, pyarrow.timestamp("ms")),
    }
    path = tmp_path / "in.parquet"
    pyarrow.parquet.write_table(pyarrow.table(columns), path, row_group_size=300, compression=compression)
    want = [{"x": x, "k": "ab"[x % 2], "ts": "1970-01-01T00:00:01Z"} for x in range(1000)]
    assert rows_of(tmp_path, 'source file("in.parquet")') == want


def test_csv_output_has_one_header_and_replaces_an_earlier_file(tmp_path: Path) -> None:
    (tmp_path / "in.csv").write_text(TEXTS["csv"])
    (tmp_path / "out.csv").write_text("older and longer\n" * 10)
    text = f'let rows = source file("in.csv") {SCHEMA}\nrows | sink file("out.csv")\nrows | sink stdout(format: csv)'
    done = weir.succeed(weir.write_flow(tmp_path, text), "--set", "batch.rows=1")
    assert done.stdout == (tmp_path / "out.csv").read_text() == TEXTS["csv"]


def test_a_second_run_with_state_reads_only_the_new_file(tmp_path: Path) -> None:
    text = f"""let rows = source file("day-*.csv") {SCHEMA}
        rows | keyBy k | reduce total = sum(x) | topN 2 by total
        rows | select x | sink file("log.csv")"""
    flow = weir.write_flow(tmp_path, text)

    def run() -> tuple[list[tuple[str, int]], int]:
        done, stats = weir.measure(flow, "--state", "state")
        return [(row["k"], row["total"]) for row in done.rows], stats["rows_in"]

    (tmp_path / "day-2.csv").write_text("k,x\na,5\nb,4\nc,3\n")
    assert run() == ([("a", 5), ("b", 4)], 3)
    (tmp_path / "day-1.csv").write_text("k,x\nc,6\n")
    assert run() == ([("c", 9), ("a", 5)], 1)
    assert run() == ([("c", 9), ("a", 5)], 0)
    assert (tmp_path / "log.csv").read_text() == "x\n5\n4\n3\n6\n"
