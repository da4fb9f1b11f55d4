"""Avro object container files, with `fastavro` as the other reader and writer."""

import io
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
    for block in fastavro.block_reader(io.BytesIO(plain)):
        data = block.bytes_.getvalue()
        if codec == "snappy":
            stored = pa.compress(data, "snappy", asbytes=True) + zlib.crc32(data).to_bytes(4)
        else:
            stored = pa.compress(data, "zstd", asbytes=True)
        out += encoded("long", block.num_records) + encoded("bytes", stored) + SYNC
    return out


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
    "bzip2": lambda whole: container(NUMBERED, [], "bzip2"),
    "checksum": with_wrong_checksum,
    "are not 5 row(s)": lambda whole: whole + encoded("long", 5) + encoded("bytes", b"\x02\x00") + SYNC,
    "the limit is 256MiB": lambda whole: whole + encoded("long", 1) + encoded("long", 1 << 40),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_damaged_file_is_a_clear_error(tmp_path: Path, words: str) -> None:
    (tmp_path / "in.avro").write_bytes(DAMAGE[words](container(NUMBERED, numbered(0, 1000))))
    done = weir.run(weir.write_flow(tmp_path, 'source file("in.avro") { n: int }'))
    assert done.code == 1
    assert "cannot read in.avro as Avro" in done.stderr
    assert words in done.stderr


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
