"""A row that would make too many rows or too much text fails by itself, and below that memory stays bounded."""

import json
import os
from pathlib import Path

import pytest

from tests.support import weir

MOST_ROWS = 1_000_000
MOST_TEXT = 64 << 20
REJECTS = 'rejects | select reason, origin, message | sink file("rejects.jsonl")'
CUTS = pytest.mark.parametrize("cut", [["threads=1", "batch.rows=1"], ["threads=3"]], ids=["one by one", "together"])
LISTS = 'source file("in.jsonl") { k: int, xs: [int] }'
LOOKUP = 'let lookup = source file("lookup.csv") { id: int, v: int }'
FANS = {
    "unnest": f"{LISTS} | unnest xs",
    "join": f"{LOOKUP}\n{LISTS} | select k | join lookup on k == lookup.id",
}


def write_fans(folder: Path, *counts: int) -> None:
    """Row `k` of the input has `counts[k]` elements, and as many matches in the lookup."""
    (folder / "in.jsonl").write_text(weir.as_lines({"k": k, "xs": [1] * count} for k, count in enumerate(counts)))
    (folder / "lookup.csv").write_text("id,v\n" + "".join(f"{k},1\n" * count for k, count in enumerate(counts)))


def rejects(folder: Path) -> list[weir.Row]:
    return weir.read_rows(folder / "rejects.jsonl")


def run_within(flow: Path, mebibytes: int) -> list[weir.Row]:
    """The rows of a run that succeeds, and never holds more memory than that."""
    output = flow.with_name("stdout")
    with output.open("wb") as stdout, weir.spawn(flow, "--set", "threads=2", stdout=stdout) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    assert usage.ru_maxrss < mebibytes << 10
    return weir.read_rows(output)


@CUTS
@pytest.mark.parametrize("stage", FANS)
def test_only_the_row_past_a_million_is_rejected(tmp_path: Path, stage: str, cut: list[str]) -> None:
    write_fans(tmp_path, MOST_ROWS, MOST_ROWS + 1, 2)
    flow = weir.write_flow(tmp_path, f"{FANS[stage]} | keyBy k | reduce n = count()\n{REJECTS}")
    assert weir.succeed(flow, *weir.settings(*cut)).rows == [{"k": 0, "n": MOST_ROWS}, {"k": 2, "n": 2}]
    [reject] = rejects(tmp_path)
    assert (reject["reason"], Path(reject["origin"]).name) == ("error", "in.jsonl:2")


@pytest.mark.parametrize("stage", FANS)
def test_without_rejects_the_run_stops_and_names_the_row_the_stage_and_the_limit(tmp_path: Path, stage: str) -> None:
    write_fans(tmp_path, 2, MOST_ROWS + 1)
    done = weir.run(weir.write_flow(tmp_path, f"{FANS[stage]} | reduce n = count()"))
    assert (done.code, done.stdout) == (1, "")
    assert all(part in done.stderr for part in ("in.jsonl:2", f"{stage} on line", "1,000,000")), done.stderr


@CUTS
def test_a_table_s_row_that_comes_back_under_the_limit_is_no_error(tmp_path: Path, cut: list[str]) -> None:
    rows = [{"k": 0, "xs": [1, 2]}, {"k": 0, "xs": [1] * (MOST_ROWS + 1)}, {"k": 0, "xs": [7]}]
    (tmp_path / "in.jsonl").write_text(weir.as_lines(rows))
    text = f"{LISTS} | keyBy k | dedup last | unnest xs | keyBy k | reduce total = sum(xs) | sink stdout(emit: changes)"
    done = weir.succeed(weir.write_flow(tmp_path, text), *weir.settings(*cut))
    assert weir.table(done.rows, "k") == [{"k": 0, "total": 7}]
    assert len(done.stderr) < 2000


@pytest.mark.parametrize("flags", [[], ["--state", "state"]], ids=["no state", "state"])
@pytest.mark.parametrize("emit", ["final", "changes"])
def test_a_table_s_row_that_stays_past_the_limit_is_rejected(tmp_path: Path, emit: str, flags: list[str]) -> None:
    write_fans(tmp_path, 2, MOST_ROWS + 1)
    text = f"{LISTS} | keyBy k | dedup last | unnest xs | reduce n = count() | sink stdout(emit: {emit})\n{REJECTS}"
    assert weir.succeed(weir.write_flow(tmp_path, text), *flags).rows[-1]["n"] == 2
    assert [reject["origin"] for reject in rejects(tmp_path)] == ["unnest on line 1"]


def test_the_pieces_of_a_table_s_row_keep_their_own_keys(tmp_path: Path) -> None:
    rows = [{"k": 0, "xs": list(range(start, start + count))} for start, count in ((9000, 30_000), (0, 20_000))]
    (tmp_path / "in.jsonl").write_text(weir.as_lines(rows))
    stages = "keyBy k | dedup last | unnest xs | reduce n = count(), top = max(xs) | sink stdout(emit: changes)"
    done = weir.succeed(
        weir.write_flow(tmp_path, f"{LISTS} | {stages}"), *weir.settings("batch.rows=1", "memory=16MiB")
    )
    assert weir.table(done.rows) == [{"n": 20_000, "top": 19_999}]


def test_many_rows_that_each_fan_out_take_little_memory(tmp_path: Path) -> None:
    (tmp_path / "lookup.csv").write_text("id,v\n" + "0,1\n" * 50_000)
    (tmp_path / "in.jsonl").write_text('{"k":0}\n' * 2000)
    flow = weir.write_flow(tmp_path, f"{FANS['join']} | reduce total = sum(v)")
    assert run_within(flow, 768) == [{"total": 100_000_000}]


def test_copies_of_a_wide_row_may_hold_more_text_than_a_column_can(tmp_path: Path) -> None:
    (tmp_path / "in.jsonl").write_text(json.dumps({"text": "x" * 100_000, "xs": [1] * 22_000}) + "\n")
    stages = "unnest xs | reduce bytes = sum(octet_length(text))"
    flow = weir.write_flow(tmp_path, f'source file("in.jsonl") {{ text: string, xs: [int] }} | {stages}')
    assert run_within(flow, 768) == [{"bytes": 2_200_000_000}]


def test_reorder_keeps_the_order_of_more_rows_than_a_batch_has(tmp_path: Path) -> None:
    (tmp_path / "in.jsonl").write_text(weir.as_lines({"ts": ts, "xs": [ts * 10, ts * 10 + 1]} for ts in (3, 1, 2)))
    source = 'source file("in.jsonl") { ts: timestamp(unit: s), xs: [int] }'
    flow = weir.write_flow(tmp_path, f"{source} | watermark ts - 5s | unnest xs | reorder")
    assert [row["xs"] for row in weir.succeed(flow, "--set", "batch.rows=3").rows] == [10, 11, 20, 21, 30, 31]


def lengths_flow(folder: Path, call: str, *counts: int, rest: str = REJECTS) -> Path:
    (folder / "in.csv").write_text("n\n" + "".join(f"{count}\n" for count in counts))
    return weir.write_flow(folder, f'source file("in.csv") {{ n: int }} | select bytes = octet_length({call})\n{rest}')


@CUTS
@pytest.mark.parametrize(
    ("call", "too_many", "length"),
    [
        ('repeat("ab", n)', 2**62, 6),
        ('lpad("a", n)', 2_000_000_000, 3),
        ('rpad("a", n, "é")', MOST_TEXT // 2 + 1, 5),
        ('replace(repeat("a", n), "a", repeat("b", n))', 100_000, 9),
        ('regexp_replace(repeat("a", n), "a", repeat("b", n), "g")', 100_000, 9),
        ('concat(repeat("a", n), repeat("b", n))', MOST_TEXT // 2 + 1, 6),
        ('concat_ws(repeat("a", n), "b", "c", "d")', MOST_TEXT // 2, 9),
    ],
)
def test_too_long_a_text_fails_its_row(tmp_path: Path, call: str, too_many: int, length: int, cut: list[str]) -> None:
    done = weir.succeed(lengths_flow(tmp_path, call, 3, too_many, 3), *weir.settings(*cut))
    assert done.rows == [{"bytes": length}] * 2
    [reject] = rejects(tmp_path)
    assert Path(reject["origin"]).name == "in.csv:3"
    assert f"`{call.partition('(')[0]}`" in reject["message"]
    assert "64 MiB" in reject["message"]


@pytest.mark.parametrize(
    ("call", "count", "length"),
    [
        ('repeat("a", n)', MOST_TEXT, MOST_TEXT),
        ('replace(concat(repeat("a", n), "b"), "b", repeat("c", n))', 100_000, 200_000),
        ('regexp_replace(concat(repeat("a", n), "b"), "b", repeat("c", n), "g")', 100_000, 200_000),
        ('if n < 9 then repeat("a", n) else "b"', 2**62, 1),
        ('lpad(if n < 9 then "a" else null, n)', 2_000_000_000, None),
    ],
)
def test_a_text_that_only_might_be_too_long_is_made(tmp_path: Path, call: str, count: int, length: int | None) -> None:
    assert run_within(lengths_flow(tmp_path, call, count, rest=""), 768) == [{"bytes": length}]


@pytest.mark.parametrize("call", ['repeat("abcd", n)', 'concat(repeat("abcd", 250000), if n > 0 then "" else "a")'])
def test_many_long_texts_take_little_memory(tmp_path: Path, call: str) -> None:
    flow = lengths_flow(tmp_path, call, *[250_000] * 2200, rest="| reduce total = sum(bytes)")
    assert run_within(flow, 768) == [{"total": 2_200_000_000}]
