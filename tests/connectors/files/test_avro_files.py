"""Avro object container files, with `fastavro` as the other reader and writer."""

import io
import os
import zlib
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa
import pytest

from tests.support import weir
from tests.support.stateful import OFTEN, crash, with_early_checkpoint

STATE = ["--state", "state"]
SYNC = b"0123456789abcdef"
REJECTS = 'rejects | select origin, message, raw | sink file("rejects.jsonl")'


def record(**types: Any) -> dict[str, Any]:
    return {"type": "record", "name": "Row", "fields": [{"name": name, "type": ty} for name, ty in types.items()]}


NUMBERED = record(n="long", word="string")


def numbered(start: int, end: int) -> list[weir.Row]:
    return [{"n": n, "word": f"w{n % 7}"} for n in range(start, end)]


def container(schema: Any, rows: Iterable[Any], codec: str = "null") -> bytes:
    out = io.BytesIO()
    fastavro.writer(out, schema, rows, codec=codec, sync_interval=2000, sync_marker=SYNC)
    return out.getvalue()


def encoded(schema: Any, value: Any) -> bytes:
    out = io.BytesIO()
    fastavro.schemaless_writer(out, schema, value)
    return out.getvalue()


def recompressed(plain: bytes, codec: str) -> bytes:
    """The same blocks under a codec that `fastavro` has no library for here."""
    out = plain[: plain.index(SYNC)].replace(b"avro.codec\x08null", b"avro.codec" + encoded("string", codec)) + SYNC
    for original in fastavro.block_reader(io.BytesIO(plain)):
        data = original.bytes_.getvalue()
        if codec == "snappy":
            stored = pa.compress(data, "snappy", asbytes=True) + zlib.crc32(data).to_bytes(4)
        else:
            stored = pa.compress(data, "zstd", asbytes=True)
        out += block(original.num_records, stored)
    return out


def block(count: int, stored: bytes) -> bytes:
    return encoded("long", count) + encoded("bytes", stored) + SYNC


def deflated(data: bytes) -> bytes:
    return zlib.compress(data, wbits=-15)


def logical(base: str, logical_type: str, **more: Any) -> dict[str, Any]:
    return {"type": base, "logicalType": logical_type, **more}


def read(*paths: Path) -> list[Any]:
    return [row for path in paths for row in fastavro.reader(io.BytesIO(path.read_bytes()))]


def rows_of(folder: Path, text: str, *flags: str) -> list[weir.Row]:
    return weir.succeed(weir.write_flow(folder, text), *flags).rows


@pytest.mark.parametrize("batch", [7, 100_000])
@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_each_codec_is_read(tmp_path: Path, codec: str, batch: int) -> None:
    rows = numbered(0, 3000)
    is_built_in = codec in ("null", "deflate")
    content = container(NUMBERED, rows, codec) if is_built_in else recompressed(container(NUMBERED, rows), codec)
    (tmp_path / "in.avro").write_bytes(content)
    assert rows_of(tmp_path, 'source file("in.avro")', *weir.settings(f"batch.rows={batch}")) == rows


def test_columns_are_inferred_from_the_header_and_written_back(tmp_path: Path) -> None:
    schema = record(
        id="int",
        price={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        day={"type": "int", "logicalType": "date"},
        at={"type": "long", "logicalType": "timestamp-millis"},
        note=["null", "string"],
        kind={"type": "enum", "name": "Kind", "symbols": ["A", "B"]},
        lines={"type": "array", "items": {**record(n="long"), "name": "Line"}},
        tags={"type": "map", "values": "long"},
    )
    row = {
        "id": 7,
        "price": Decimal("12.34"),
        "day": date(2026, 1, 2),
        "at": datetime(2026, 1, 2, 12, 0, 0, 123000, tzinfo=UTC),
        "note": None,
        "kind": "B",
        "lines": [{"n": 1}, {"n": 2}],
        "tags": {"a": 1},
    }
    (tmp_path / "in.bin").write_bytes(container(schema, [row]))
    rows_of(tmp_path, 'source file("in.bin", format: avro) | sink file("out.avro")')
    assert read(tmp_path / "out.avro") == [{**row, "tags": '{"a":1}'}]
    assert rows_of(tmp_path, 'source file("out.avro") | reduce n = count()') == [{"n": 1}]


def test_the_files_of_a_glob_may_have_different_schemas(tmp_path: Path) -> None:
    (tmp_path / "a.avro").write_bytes(container(record(n="int"), [{"n": 1}]))
    (tmp_path / "b.avro").write_bytes(container(NUMBERED, []))
    (tmp_path / "c.avro").write_bytes(container(record(word="string", n="long"), [{"n": 2, "word": "two"}]))
    wanted = [{"n": 1, "word": None}, {"n": 2, "word": "two"}]
    assert rows_of(tmp_path, 'source file("*.avro") { n: int, word: string }') == wanted
    done = weir.run(weir.write_flow(tmp_path, 'source file("*.avro") { n: int, wrod: string }'))
    assert done.code == 1
    assert "has no column `wrod`" in done.stderr


def test_a_value_that_does_not_fit_spoils_only_its_row(tmp_path: Path) -> None:
    rows = [{"n": "many" if n == 2500 else str(n)} for n in range(1, 3001)]
    (tmp_path / "in.avro").write_bytes(container(record(n="string"), rows))
    assert len(rows_of(tmp_path, f'source file("in.avro") {{ n: int }}\n{REJECTS}')) == 2999
    [reject] = weir.read_rows(tmp_path / "rejects.jsonl")
    assert (reject["origin"], reject["raw"]) == ("in.avro:2500", '{"n":"many"}')
    assert "column `n`" in reject["message"]


def with_wrong_checksum(whole: bytes) -> bytes:
    content = bytearray(recompressed(whole, "snappy"))
    content[-len(SYNC) - 1] ^= 1
    return bytes(content)


DAMAGE: dict[str, Callable[[bytes], bytes]] = {
    "does not start as": lambda whole: b"n,word\n1,a\n",
    "cut off": lambda whole: whole[:-20],
    "sync marker": lambda whole: whole[:-1] + b"!",
    "checksum": with_wrong_checksum,
    "are not 5 row(s)": lambda whole: whole + block(5, b"\x02\x00"),
    "the limit is 256MiB": lambda whole: whole + encoded("long", 1) + encoded("long", 1 << 40),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_damaged_file_is_a_clear_error(tmp_path: Path, words: str) -> None:
    (tmp_path / "in.avro").write_bytes(DAMAGE[words](container(NUMBERED, numbered(0, 1000))))
    done = weir.run(weir.write_flow(tmp_path, 'source file("in.avro") { n: int }'))
    assert done.code == 1
    assert "cannot read in.avro as Avro" in done.stderr
    assert words in done.stderr


def failure(folder: Path, text: str) -> str:
    done = weir.run(weir.write_flow(folder, text), timeout=20)
    assert done.code == 1, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("schema", "codec", "words"),
    [
        (NUMBERED, "bzip2", "bzip2"),
        (NUMBERED, "xz", "xz"),
        (record(n="long", next=["null", "Row"]), "null", "recursive"),
    ],
)
def test_a_sound_file_that_is_refused_is_not_called_damaged(
    tmp_path: Path, schema: Any, codec: str, words: str
) -> None:
    (tmp_path / "in.avro").write_bytes(container(schema, [], codec))
    message = failure(tmp_path, 'source file("in.avro") { n: int }')
    assert words in message
    assert "hint: write the file again" in message


@pytest.mark.parametrize("stage", ["", '| filter word != ""'])
def test_memory_is_bounded_by_what_blocks_decompress_to(tmp_path: Path, stage: str) -> None:
    large = block(1, deflated(encoded(NUMBERED, {"n": 1, "word": "a" * (32 << 20)})))
    (tmp_path / "in.avro").write_bytes(container(NUMBERED, [], "deflate") + large * 60)
    flow = weir.write_flow(tmp_path, f'source file("in.avro") {stage} | reduce n = count() | sink file("out.jsonl")')
    with weir.spawn(flow, *weir.settings("threads=2")) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    assert usage.ru_maxrss < 1000 << 10
    assert weir.read_rows(tmp_path / "out.jsonl") == [{"n": 60}]


def test_blocks_of_very_different_sizes_keep_their_order(tmp_path: Path) -> None:
    rows = [{"n": n, "word": "a" * (8 << 20 if n % 10 == 5 else 1)} for n in range(100)]
    blocks = b"".join(block(1, deflated(encoded(NUMBERED, row))) for row in rows)
    for name in ("a.avro", "b.avro"):
        (tmp_path / name).write_bytes(container(NUMBERED, [], "deflate") + blocks)
    assert rows_of(tmp_path, 'source file("*.avro") | select n') == [{"n": n} for n in range(100)] * 2


def test_a_block_of_many_rows_is_read_whole_and_names_its_rejects(tmp_path: Path) -> None:
    data = encoded("string", "1") * 150_000 + encoded("string", "many")
    (tmp_path / "in.avro").write_bytes(container(record(n="string"), []) + block(150_001, data))
    assert rows_of(tmp_path, f'source file("in.avro") {{ n: int }} | reduce n = sum(n)\n{REJECTS}') == [{"n": 150_000}]
    [reject] = weir.read_rows(tmp_path / "rejects.jsonl")
    assert (reject["origin"], reject["raw"]) == ("in.avro:150001", '{"n":"many"}')


def test_a_block_of_nulls_that_would_fill_the_memory_is_refused(tmp_path: Path) -> None:
    wide = {**record(**{f"f{n}": "long" for n in range(1000)}), "name": "Wide"}
    (tmp_path / "in.avro").write_bytes(container(record(wide=["null", wide]), []) + block(200_000, bytes(200_000)))
    assert "more than 1GiB once decoded" in failure(tmp_path, 'source file("in.avro") { wide: { f0: int } }')


def test_items_that_take_no_bytes_are_skipped_or_refused_at_once(tmp_path: Path) -> None:
    item = {**record(**{f"f{n}": "null" for n in range(5000)}), "name": "Nulls"}
    schema = record(n="long", items={"type": "array", "items": item})
    datum = encoded("long", 1) + encoded("long", 1000) + encoded("long", 0)
    (tmp_path / "in.avro").write_bytes(container(schema, []) + block(20_000, datum * 20_000))
    assert rows_of(tmp_path, 'source file("in.avro") { n: int } | reduce n = sum(n)') == [{"n": 20_000}]
    assert "values that take no bytes" in failure(tmp_path, 'source file("in.avro") { items: string }')


def test_the_type_null_is_read_at_any_depth(tmp_path: Path) -> None:
    schema = record(
        top="null",
        inner=["null", {**record(n="long", z="null"), "name": "Inner"}],
        items={"type": "array", "items": "null"},
        tags={"type": "map", "values": "null"},
    )
    row = {"top": None, "inner": {"n": 1, "z": None}, "items": [None, None], "tags": {"a": None}}
    (tmp_path / "in.avro").write_bytes(container(schema, [row, {**row, "inner": None}]))
    wanted = {**row, "tags": '{"a":null}'}
    assert rows_of(tmp_path, 'source file("in.avro")') == [wanted, {**wanted, "inner": None}]


LATIN = encoded("bytes", b"caf\xe9")
OUT_OF_RANGE = "the time lies outside the years 0000 to 9999"
INVALID = "it is not a valid value of its type in the file's schema"
# Each type, the bytes of a bad value of it, and what is wrong with that.
BAD_VALUES: dict[str, tuple[Any, bytes, str]] = {
    "text": ("string", LATIN, "its text is not UTF-8"),
    "map key": ({"type": "map", "values": "long"}, b"\2" + LATIN + b"\0\0", "its text is not UTF-8"),
    "enum": ({"type": "enum", "name": "Kind", "symbols": ["A"]}, encoded("long", 5), INVALID),
    "int": ("int", encoded("long", 1 << 40), INVALID),
    "time": (logical("int", "time-millis"), encoded("long", -5), INVALID),
    "timestamp": (logical("long", "timestamp-millis"), encoded("long", 2**63 - 1), OUT_OF_RANGE),
    "local": (logical("long", "local-timestamp-millis"), encoded("long", 2**62), OUT_OF_RANGE),
    "decimal": (
        logical("bytes", "decimal", precision=2, scale=0),
        encoded("bytes", b"\x7f"),
        "the decimal has more digits than its precision",
    ),
    "duration": (
        logical("fixed", "duration", name="Span", size=12),
        b"\xff" * 12,
        "the duration has more than 2,147,483,647 months or days",
    ),
}


@pytest.mark.parametrize("kind", BAD_VALUES)
def test_a_bad_value_harms_only_a_flow_that_uses_its_column(tmp_path: Path, kind: str) -> None:
    ty, value, problem = BAD_VALUES[kind]
    header = container(record(a="long", bad=ty, b="long"), [])
    (tmp_path / "in.avro").write_bytes(header + block(1, encoded("long", 1) + value + encoded("long", 2)))
    assert rows_of(tmp_path, 'source file("in.avro") | select a, b') == [{"a": 1, "b": 2}]
    assert rows_of(tmp_path, f'source file("in.avro")\n{REJECTS}') == []
    [reject] = weir.read_rows(tmp_path / "rejects.jsonl")
    assert (reject["message"], reject["raw"]) == (f"column `bad`: {problem}", '{"a":1,"b":2}')


def test_a_used_column_may_name_a_type_that_an_unused_one_defines(tmp_path: Path) -> None:
    kind = {"type": "enum", "name": "Kind", "symbols": ["A", "B"]}
    first = {**record(unused={**record(kind=kind), "name": "Inner"}, kind="Kind", inner="Inner"), "name": "First"}
    second = {**record(other="string", kind="Kind"), "name": "Second"}
    rows = [{"unused": {"kind": "A"}, "kind": "B", "inner": {"kind": "B"}}, {"other": "x", "kind": "A"}]
    (tmp_path / "in.avro").write_bytes(container([first, second], rows))
    wanted = [{"kind": "B", "inner": {"kind": "B"}}, {"kind": "A", "inner": None}]
    assert rows_of(tmp_path, 'source file("in.avro") | select kind, inner') == wanted


@pytest.mark.parametrize("ty", ["string", "float", "decimal(10, 2)"])
def test_a_bignumeric_is_read(tmp_path: Path, ty: str) -> None:
    header = container(record(p=logical("bytes", "decimal", precision=77, scale=38)), [])
    cents = [1200, -1234501, 150, 0]
    data = b"".join(encoded("bytes", (n * 10**36).to_bytes(33, signed=True)) for n in cents)
    (tmp_path / "in.avro").write_bytes(header + block(len(cents), data))
    rows = rows_of(tmp_path, f'source file("in.avro") {{ p: {ty} }}')
    assert [Decimal(row["p"]) for row in rows] == [Decimal(n) / 100 for n in cents]


def test_nanoseconds_are_floored(tmp_path: Path) -> None:
    header = container(record(at=logical("long", "timestamp-nanos")), [])
    (tmp_path / "in.avro").write_bytes(header + block(3, b"".join(encoded("long", n) for n in (-1, -1000, 1999))))
    wanted = ["1969-12-31T23:59:59.999999Z", "1969-12-31T23:59:59.999999Z", "1970-01-01T00:00:00.000001Z"]
    assert [row["at"] for row in rows_of(tmp_path, 'source file("in.avro")')] == wanted


def test_a_file_of_no_bytes_has_no_rows_until_it_is_written(tmp_path: Path) -> None:
    for name in ("a.avro", "c.avro"):
        (tmp_path / name).touch()
    (tmp_path / "b.avro").write_bytes(container(NUMBERED, numbered(0, 2)))
    assert rows_of(tmp_path, 'source file("a.avro") { n: int }') == []
    assert "no rows that columns can be" in weir.run(weir.write_flow(tmp_path, 'source file("a.avro")')).stderr

    flow = weir.write_flow(tmp_path, 'source file("*.avro") | sink file("out.jsonl")')
    weir.succeed(flow, *STATE)
    (tmp_path / "c.avro").write_bytes(container(NUMBERED, numbered(2, 4)))
    weir.succeed(flow, *STATE)
    assert weir.read_rows(tmp_path / "out.jsonl") == numbered(0, 4)

    (tmp_path / "c.avro").write_bytes(b"")
    assert "has changed since an earlier run" in weir.run(flow, *STATE).stderr


def test_an_avro_file_is_not_taken_for_a_flow(tmp_path: Path) -> None:
    (tmp_path / "in.avro").write_bytes(container(NUMBERED, numbered(0, 2)))
    assert "in.avro is a data file, not a flow" in weir.command("run", "in.avro", cwd=tmp_path).stderr


def test_a_later_run_reads_only_new_blocks_and_notices_any_other_change(tmp_path: Path) -> None:
    path, flow = tmp_path / "in.avro", weir.write_flow(tmp_path, 'source file("in.avro") | sink file("out.jsonl")')
    path.write_bytes(container(NUMBERED, numbered(0, 1000)))
    weir.succeed(flow, *STATE)
    with path.open("a+b") as file:
        fastavro.writer(file, NUMBERED, numbered(1000, 1500))
    weir.succeed(flow, *STATE)
    assert weir.read_rows(tmp_path / "out.jsonl") == numbered(0, 1500)

    path.write_bytes(container(NUMBERED, numbered(1, 2000)))
    done = weir.run(flow, *STATE)
    assert done.code == 1
    assert "has changed since an earlier run" in done.stderr


def test_a_killed_run_goes_on_within_a_file(tmp_path: Path) -> None:
    rows = numbered(0, 70_000)
    (tmp_path / "in.avro").write_bytes(container(NUMBERED, rows, "deflate"))
    flow = weir.write_flow(tmp_path, with_early_checkpoint('source file("in.avro")', 'sink file("out.avro")'))
    flags = [*STATE, *weir.settings("batch.rows=1000")]
    crash(flow, "settled:2", *flags)
    _, stats = weir.measure(flow, *flags)
    assert 0 < stats["rows_in"] < len(rows)
    assert read(tmp_path / "out.avro") == rows


SALES = "param rate = 100000000\nsource generate(sales, rows: 6000, keys: 50, rate: $rate) | select user_id, amount"


@pytest.mark.parametrize("step", ["committed", "published"])
@pytest.mark.parametrize("roll", ["", ", roll_size: 6KiB"])
def test_a_crash_leaves_each_written_row_once(tmp_path: Path, step: str, roll: str) -> None:
    flow = weir.write_flow(tmp_path, f'{SALES} | sink file("out.avro"{roll})')
    crash(flow, f"{step}:4", *STATE, *OFTEN, "--param", "rate=200")
    weir.succeed(flow, *STATE)
    assert read(*sorted(tmp_path.glob("out*.avro"))) == rows_of(tmp_path, SALES)


def test_a_table_is_written_whole_or_as_changes(tmp_path: Path) -> None:
    totals = f"{SALES} | keyBy user_id | reduce n = count()"
    wanted = sorted(rows_of(tmp_path, totals), key=lambda row: row["user_id"])
    rows_of(tmp_path, f'{totals} | sink file("final.avro")')
    rows_of(tmp_path, f'{totals} | filter n < 0 | sink file("empty.avro")')
    rows_of(tmp_path, f'{totals} | sink file("changes.avro", emit: changes)', *weir.settings("batch.rows=100"))
    assert weir.bag(read(tmp_path / "final.avro")) == weir.bag(wanted)
    assert read(tmp_path / "empty.avro") == []
    assert weir.table(read(tmp_path / "changes.avro"), "user_id") == wanted


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('source file("in.avro", follow: true) { n: int }', "only plain text can be followed"),
        ('source file("in.avro.gz") { n: int }', "Avro has its own compression"),
        ('source file("in.avro", header: false) { n: int }', "`header:` means nothing"),
        ("source stdin(format: avro) { n: int }", "format `avro`"),
        ("source stdin() { n: int } | sink stdout(format: avro)", "format `avro`"),
        ('source stdin() { `a b`: int } | sink file("out.avro")', "called `a b`"),
    ],
)
def test_what_does_not_go_with_the_format_is_refused(tmp_path: Path, text: str, words: str) -> None:
    done = weir.command("check", weir.write_flow(tmp_path, text))
    assert done.code == 2
    assert words in done.stderr


@pytest.mark.parametrize(
    "text", ['source file("in.avro") { n: int }', 'source file("in.csv") { n: int } | sink file("out.avro")']
)
def test_flink_refuses_an_avro_file(tmp_path: Path, text: str) -> None:
    done = weir.command("compile", weir.write_flow(tmp_path, text), "--to", "flink")
    assert (done.code, done.stdout) == (2, "")
    assert "`format: avro`" in done.stderr
