"""A bad row stops the run or goes to `rejects`, and never harms its neighbours."""

import json
from pathlib import Path

import pytest

from tests.support import weir

REJECTS = 'rejects | sink file("rejects.jsonl")'


def places(folder: Path) -> list[tuple[str, str]]:
    return [(row["reason"], Path(row["origin"]).name) for row in weir.read_rows(folder / "rejects.jsonl")]


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("in.csv", 'note,price\n"two\nlines",1\n\nb,cheap\n', 5),
        ("in.jsonl", '{"price": 1}\n\n{"price": "cheap"}\n', 3),
    ],
)
def test_a_bad_row_stops_the_run_with_its_file_line_and_column(tmp_path: Path, name: str, text: str, line: int) -> None:
    (tmp_path / name).write_text(text)
    done = weir.run(weir.write_flow(tmp_path, f'source file("{name}") {{ price: int }} | reduce n = sum(price)'))
    assert (done.code, done.stdout) == (1, "")
    for part in (f"{name}:{line}", "price", "cheap", "rejects"):
        assert part in done.stderr


@pytest.mark.parametrize(
    ("earlier", "later"), [("broken", "broken"), ("broken", str(2**62)), (str(2**62), "broken")], ids=str
)
@pytest.mark.parametrize("setting", ["threads=1", "threads=8", "batch.rows=1000"])
def test_the_earliest_bad_row_is_the_one_named(tmp_path: Path, earlier: str, later: str, setting: str) -> None:
    lines = ["x", *["1000000"] * 300_000]
    lines[140_000], lines[140_500::1000] = earlier, [later] * 160
    (tmp_path / "in.csv").write_text("\n".join(lines) + "\n")
    flow = weir.write_flow(tmp_path, 'source file("in.csv") { x: int } | derive y = x * 4 | sink discard()')
    done = weir.run(flow, "--set", setting)
    assert done.code == 1
    assert "in.csv:140001:" in done.stderr


@pytest.mark.parametrize(
    "bad",
    [
        b'{"id": 2, "note": "cut off',
        b'{"id": 2, "note":',
        b'{"id": 2, "skipped": [1, {"a": ',
        b'{"id": 2, "skipped": tru}',
        b'{"id": 2} trailing',
        b"[2]",
        b"plain text",
        b'{"id": 1.9}',
        b'{"id": 9223372036854775808}',
        b'{"id": null}',
        b'{"note": "no id"}',
        b'{"id": 2, "price": 1.005}',
        b'{"id": 2, "price": 12345678901.00}',
        b'{"id": 2, "ts": "2024-02-30T00:00:00Z"}',
        b'{"id": 2, "note": "\xff\xfe"}',
    ],
    ids=repr,
)
def test_a_malformed_json_line_takes_no_other_with_it(tmp_path: Path, bad: bytes) -> None:
    (tmp_path / "in.jsonl").write_bytes(b'{"id": 1, "note": "a"}\n' + bad + b'\n{"id": 3, "note": "c"}\n')
    source = 'source file("in.jsonl") { id: int not null, note: string, price: decimal(12, 2), ts: timestamp }'
    done, stats = weir.measure(weir.write_flow(tmp_path, f"{source}\n{REJECTS}"))
    assert done.rows == [{"id": n, "note": note, "price": None, "ts": None} for n, note in ((1, "a"), (3, "c"))]
    assert places(tmp_path) == [("malformed", "in.jsonl:2")]
    assert weir.read_rows(tmp_path / "rejects.jsonl")[0]["raw"] == bad.decode(errors="replace")
    assert stats["rejected_rows"] == 1


@pytest.mark.parametrize("bad", [b"two,b", b"2.5,b", b",b", b"2,\xff"], ids=repr)
def test_a_malformed_csv_row_takes_no_other_with_it(tmp_path: Path, bad: bytes) -> None:
    (tmp_path / "in.csv").write_bytes(b"id,note\n1,a\n" + bad + b"\n3,c\n")
    flow = weir.write_flow(tmp_path, f'source file("in.csv") {{ id: int not null, note: string }}\n{REJECTS}')
    assert weir.succeed(flow).rows == [{"id": 1, "note": "a"}, {"id": 3, "note": "c"}]
    assert places(tmp_path) == [("malformed", "in.csv:3")]


def test_rejects_is_a_log_of_reason_origin_message_and_raw(tmp_path: Path) -> None:
    lines = ["1,100", "broken,100", f"{2**62},100", "4,", "5,1", "6,101"]
    (tmp_path / "in.csv").write_text("\n".join(["x,ts", *lines, ""]))
    text = f"""source file("in.csv") {{ x: int, ts: timestamp(unit: s) }}
        | watermark ts - 0s | derive y = x * 4 | window tumble(ts, 10s) | reduce total = sum(y) | select total
        {REJECTS}"""
    assert weir.succeed(weir.write_flow(tmp_path, text)).rows == [{"total": 28}]
    rejects = sorted(weir.read_rows(tmp_path / "rejects.jsonl"), key=lambda row: row["origin"])
    assert [list(row) for row in rejects] == [["reason", "origin", "message", "raw"]] * 4
    assert [row["reason"] for row in rejects] == ["malformed", "error", "error", "late"]
    assert [row["raw"] for row in rejects] == lines[1:5]
    assert "overflow" in rejects[1]["message"]


def test_rejects_can_be_reduced_like_any_log(tmp_path: Path) -> None:
    (tmp_path / "in.csv").write_text("x\n1\na\n2\nb\n3\n")
    text = 'source file("in.csv") { x: int } | sink discard()\nrejects | keyBy reason | reduce n = count()'
    assert weir.succeed(weir.write_flow(tmp_path, text)).rows == [{"reason": "malformed", "n": 2}]


def test_a_column_that_nothing_uses_cannot_be_malformed(tmp_path: Path) -> None:
    (tmp_path / "in.csv").write_text("x,y\n1,broken\n")
    assert weir.succeed(weir.write_flow(tmp_path, 'source file("in.csv") { x: int, y: int } | select x')).rows == [
        {"x": 1}
    ]


@pytest.mark.parametrize(
    ("bad_in_ten", "limit", "stops"), [(6, None, True), (4, None, False), (6, "0.9", False), (4, "0.1", True)]
)
def test_too_many_malformed_rows_stop_the_run(tmp_path: Path, bad_in_ten: int, limit: str | None, stops: bool) -> None:
    (tmp_path / "in.csv").write_text("x\n" + ("broken\n" * bad_in_ten + "1\n" * (10 - bad_in_ten)) * 3000)
    flow = weir.write_flow(tmp_path, f'source file("in.csv") {{ x: int }} | reduce total = sum(x)\n{REJECTS}')
    done = weir.run(flow, *(weir.settings(f"rejects.limit={limit}") if limit else []))
    assert (done.code, done.rows) == ((1, []) if stops else (0, [{"total": (10 - bad_in_ten) * 3000}])), done.stderr
    assert ("rejects.limit" in done.stderr) == stops


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.parquet"])
@pytest.mark.parametrize("bad", ["broken", 2**63 - 1], ids=["while reading", "at the end"])
def test_a_failed_run_leaves_an_earlier_final_file_whole(tmp_path: Path, output: str, bad: str | int) -> None:
    text = f'source file("in.jsonl") {{ k: int, x: int }} | keyBy k | reduce total = sum(x) | sink file("{output}")'
    flow = weir.write_flow(tmp_path, text)
    (tmp_path / "in.jsonl").write_text(weir.as_lines({"k": k, "x": 1} for k in range(1000)))
    weir.succeed(flow)
    before = (tmp_path / output).read_bytes()

    weir.append(tmp_path / "in.jsonl", json.dumps({"k": 999, "x": bad}) + "\n")
    assert weir.run(flow, "--set", "batch.rows=100").code == 1
    assert (tmp_path / output).read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"in.jsonl", "test.flow", output}
