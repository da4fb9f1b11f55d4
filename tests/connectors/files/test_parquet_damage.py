"""A damaged Parquet file is an error that names it. It never ends the process in another way, or loses rows."""

import random
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import weir
from tests.support.stateful import with_early_checkpoint

SUM = 'source file("in.parquet") { x: int } | reduce n = count(), total = sum(x)'
COUNT = 'source file("in.parquet") { x: int } | reduce n = count()'
# In Thrift's compact encoding, these open a field that follows the one before it.
NEXT_I32, NEXT_I64 = b"\x15", b"\x16"


def parquet_bytes(columns: dict[str, Any], **options: Any) -> bytes:
    out = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), out, **options)
    return bytes(out.getvalue())


def footer_start(file: bytes) -> int:
    return len(file) - 8 - int.from_bytes(file[-8:-4], "little")


def thrift_int(number: int) -> bytes:
    """Zigzag, and then seven bits to a byte."""
    rest, encoded = number * 2, b""
    while rest >= 0x80:
        encoded += bytes([rest & 0x7F | 0x80])
        rest >>= 7
    return encoded + bytes([rest])


def flipped(file: bytes, place: int, bit: int = 0) -> bytes:
    return file[:place] + bytes([file[place] ^ 1 << bit]) + file[place + 1 :]


def run(folder: Path, file: bytes, flow: str, *flags: str) -> weir.Run:
    (folder / "in.parquet").write_bytes(file)
    return weir.run(weir.write_flow(folder, flow), *flags)


def refusal(done: weir.Run) -> str:
    assert (done.code, done.stdout) == (1, ""), done.stderr
    assert "cannot read in.parquet as Parquet" in done.stderr
    return done.stderr


@pytest.mark.parametrize("part", ["footer", "pages"])
def test_a_flipped_bit_is_an_error_or_keeps_every_row(tmp_path: Path, part: str) -> None:
    columns = {"x": list(range(20)), "r": [{"words": ["a"] * (n % 3)} for n in range(20)]}
    file = parquet_bytes(columns, compression="none", store_schema=False, write_statistics=False)
    places = range(footer_start(file), len(file)) if part == "footer" else range(footer_start(file))
    chance, refused = random.Random(1), 0
    for place in chance.sample(places, 80):
        bit = chance.choice([0, chance.randrange(8)])
        done = run(tmp_path, flipped(file, place, bit), 'source file("in.parquet")')
        assert done.code in (0, 1, 2), (place, bit, done.stderr)
        assert "panicked" not in done.stderr
        assert len(done.rows) == 20 if done.code == 0 else "in.parquet" in done.stderr, (place, bit, done.stderr)
        refused += done.code != 0
    assert refused > 10


def test_a_panic_of_the_library_names_the_file_and_the_column(tmp_path: Path) -> None:
    file = parquet_bytes({"x": [1, 2]}, use_dictionary=False)
    # The column's pages start at byte 4. With its lowest bit flipped, that offset is negative.
    offset = file.index(b"\x26" + thrift_int(4), footer_start(file)) + 1
    message = refusal(run(tmp_path, flipped(file, offset), SUM))
    assert "column `x`: its bytes are not valid" in message


@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_a_page_that_fails_its_checksum(tmp_path: Path, compression: str) -> None:
    numbers = [0x1122334455667788, 2]
    options = {"compression": compression, "use_dictionary": False, "write_statistics": False}
    file = parquet_bytes({"x": numbers}, write_page_checksum=True, **options)
    assert run(tmp_path, file, SUM).rows == [{"n": 2, "total": sum(numbers)}]
    assert "checksum" in refusal(run(tmp_path, flipped(file, file.index(b"\x55\x44\x33")), SUM))


def miscounted(owner: str, claimed: int) -> bytes:
    """A file of 20,000 rows, whose footer has another count for the file, the column or the group."""
    file = parquet_bytes({"x": [1] * 20_000})
    count, start = NEXT_I64 + thrift_int(20_000), footer_start(file)
    places = [place for place in range(start, len(file)) if file.startswith(count, place)]
    place = places[["file", "column", "group"].index(owner)]
    footer = file[start:place] + NEXT_I64 + thrift_int(claimed) + file[place + len(count) : -8]
    return file[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"


@pytest.mark.parametrize(
    ("owner", "claimed"), [("file", 30_000), ("column", 10), ("column", 30_000), ("group", 10), ("group", 30_000)]
)
def test_one_wrong_count_of_rows(tmp_path: Path, owner: str, claimed: int) -> None:
    assert "counts of rows" in refusal(run(tmp_path, miscounted(owner, claimed), COUNT))


def test_a_file_whose_writer_left_its_own_count_at_zero(tmp_path: Path) -> None:
    assert run(tmp_path, miscounted("file", 0), SUM).rows == [{"n": 20_000, "total": 20_000}]


# Parquet is delivered 16,384 rows at a time, so the first count ends where a delivery does.
@pytest.mark.parametrize("claimed", [65_536, 68_000, 80_000])
def test_a_footer_whose_counts_are_not_those_of_the_pages(tmp_path: Path, claimed: int) -> None:
    file = parquet_bytes({"x": [1] * 70_000}, max_rows_per_page=1024)
    damaged = file.replace(NEXT_I64 + thrift_int(70_000), NEXT_I64 + thrift_int(claimed))
    flow = with_early_checkpoint('source file("in.parquet") { x: int }', 'sink file("out.jsonl")')
    flags = ["--state", "state", *weir.settings("batch.rows=1000")]
    # The first run commits a part of the row group, so the second starts within it.
    for _ in range(2):
        assert "not as many rows as the footer says" in refusal(run(tmp_path, damaged, flow, *flags))
        assert 0 < len(weir.read_rows(tmp_path / "out.jsonl")) < min(claimed, 70_000)


def test_a_dictionary_that_claims_billions_of_entries(tmp_path: Path) -> None:
    file = parquet_bytes({"x": [1, 2, 3]}, compression="none")
    # The dictionary's own header is a struct, whose first field counts the entries.
    count = b"\x4c" + NEXT_I32
    damaged = file.replace(count + thrift_int(3), count + thrift_int(2**31 - 1), 1)
    assert "a page counts 2147483647 values" in refusal(run(tmp_path, damaged, SUM))


def test_json_that_is_not_utf8(tmp_path: Path) -> None:
    file = parquet_bytes({"j": pa.array(['"word"'], pa.json_())}, compression="none")
    done = run(tmp_path, file.replace(b"word", b"w\xffrd"), 'source file("in.parquet")')
    assert (done.code, done.stdout) == (1, "")
    assert "column `j` of in.parquet" in done.stderr


@pytest.mark.parametrize("kept", [0, 4, 500, -1])
def test_a_file_that_is_cut_short(tmp_path: Path, kept: int) -> None:
    file = parquet_bytes({"x": list(range(100))})
    refusal(run(tmp_path, file[:kept], SUM))


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize("layout", ["string", "large_string", "string_view", "dictionary", "list"])
def test_strings_that_are_cut_within_a_character(tmp_path: Path, encoding: str, layout: str) -> None:
    """One after the other, the two are UTF-8."""
    texts = pa.array([b"ab\xc3", b"\xa9cd"]).view(pa.string())
    columns = {
        "string": texts,
        "large_string": texts.cast(pa.large_string()),
        "string_view": texts.cast(pa.string_view()),
        "dictionary": pa.DictionaryArray.from_arrays([0, 1], texts),
        "list": pa.ListArray.from_arrays([0, 2], texts),
    }
    file = parquet_bytes({"s": columns[layout]}, use_dictionary=False, column_encoding=encoding)
    done = run(tmp_path, file, 'source file("in.parquet")')
    assert (done.code, done.stdout) == (1, "")
    assert "column `s`" in done.stderr
    assert "in.parquet" in done.stderr


@pytest.mark.parametrize("batch_rows", [100, 1_000_000])
@pytest.mark.parametrize(("damaged", "wanted", "code"), [(99_999, 3, 1), (3, 99_999, 1), (3, 100_000, 0)])
def test_a_filter_hides_only_the_damage_of_row_groups_that_it_drops_whole(
    tmp_path: Path, batch_rows: int, damaged: int, wanted: int, code: int
) -> None:
    texts = pa.array([b"\xff" if id == damaged else b"a" for id in range(200_000)]).view(pa.string())
    file = parquet_bytes({"id": range(200_000), "s": texts}, row_group_size=100_000, use_dictionary=False)
    done = run(
        tmp_path, file, f'source file("in.parquet") | filter id == {wanted}', "--set", f"batch.rows={batch_rows}"
    )
    assert done.code == code, done.stderr
    assert code == 1 or done.rows == [{"id": wanted, "s": "a"}]
