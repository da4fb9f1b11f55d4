"""Input past a stated limit is refused, and input that never ends is not kept."""

import gzip
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import weir

MIB = 1 << 20
LINE = 32 * MIB
COUNT = "| reduce n = count(k) | sink stdout(emit: final)"
REJECTS = 'rejects | select origin, message | sink file("rejects.jsonl")'


def run(folder: Path, name: str, data: bytes, rest: str, *flags: str) -> weir.Run:
    (folder / name).write_bytes(gzip.compress(data, 1) if name.endswith(".gz") else data)
    return weir.run(weir.write_flow(folder, f'source file("{name}") {rest}'), *flags)


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
def test_a_line_may_reach_the_limit_but_not_pass_it(tmp_path: Path, name: str) -> None:
    rest = f"{{ k: string }} {COUNT}"
    assert run(tmp_path, name, b"k\na\n" + b"x" * LINE + b"\nb\n", rest).rows == [{"n": 3}]
    done = run(tmp_path, name, b"k\na\n" + b"x" * (LINE + 1) + b"\nb\n", rest)
    assert done.code == 1
    assert f"{name}:3: the line is longer than 32 MiB" in done.stderr


@pytest.mark.parametrize("schema", ["{ k: string }", ""])
def test_a_huge_item_of_an_array_is_refused(tmp_path: Path, schema: str) -> None:
    done = run(tmp_path, "in.json.gz", b'[{"k": "' + b"x" * (LINE + 2 * MIB) + b'"}]', f"{schema} {COUNT}")
    assert done.code != 0
    assert "in.json.gz:1: the line is longer than 32 MiB" in done.stderr


def test_an_array_may_be_longer_than_a_line(tmp_path: Path) -> None:
    items = [b'{"k": "' + b"x" * 1024 + b'"}'] * 40_000
    assert run(tmp_path, "in.json", b"[" + b",".join(items) + b"]", COUNT).rows == [{"n": 40_000}]


@pytest.mark.parametrize(
    ("options", "byte", "cause"),
    [
        ("format: json", b"x", "stdin:1: the line is longer than 32 MiB"),
        ('format: csv, encoding: "gbk"', b"x", "stdin:1: the line is longer than 32 MiB"),
        ("format: csv", b"\n", "stdin has no header in its first 1 MiB"),
    ],
)
def test_endless_input_is_refused_before_it_ends(tmp_path: Path, options: str, byte: bytes, cause: str) -> None:
    flow = weir.write_flow(tmp_path, f"source stdin({options}) {{ k: string }}")
    with weir.spawn(flow, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        assert process.stdin
        assert process.stderr
        sent = 0
        with suppress(BrokenPipeError):
            while sent < 4 * LINE:
                sent += process.stdin.write(byte * MIB)
        assert sent < 2 * LINE
        assert process.wait(timeout=60) == 1
        assert cause in process.stderr.read().decode()


def test_a_quote_that_stays_open_past_the_limit_costs_one_line(tmp_path: Path) -> None:
    data = b'k\n"stray\n' + (b"x" * 1023 + b"\n") * 40_000
    assert run(tmp_path, "in.csv", data, f"{{ k: string }} {COUNT}\n{REJECTS}").rows == [{"n": 40_000}]
    assert [reject["origin"] for reject in weir.read_rows(tmp_path / "rejects.jsonl")] == ["in.csv:2"]


def test_lines_that_each_leave_a_quote_open_are_not_read_over_and_over(tmp_path: Path) -> None:
    done = run(tmp_path, "in.csv", b"k,x\n" + b'a","\n' * 400_000, f"{{ k: string, x: string }} {COUNT}")
    assert done.code == 1
    assert "in.csv:2: the row has more than 100000 cells" in done.stderr


def test_json_may_nest_to_the_limit_but_not_past_it(tmp_path: Path) -> None:
    lines = [f'{{"k": "a", "deep": {"[" * depth}{"]" * depth}}}\n' for depth in (128, 129, 1_000_000)]
    assert run(tmp_path, "in.jsonl", "".join(lines).encode(), f"{{ k: string }} {COUNT}\n{REJECTS}").rows == [{"n": 1}]
    assert weir.read_rows(tmp_path / "rejects.jsonl") == [
        {"origin": f"in.jsonl:{line}", "message": "the JSON is nested more than 128 levels deep"} for line in (2, 3)
    ]


def test_too_many_columns_to_infer_can_still_be_declared(tmp_path: Path) -> None:
    data = ("k," + ",".join(f"c{n}" for n in range(10_000)) + "\na" + ",1" * 10_000 + "\n").encode()
    assert "more than 10000 columns" in run(tmp_path, "in.csv", data, COUNT).stderr
    assert run(tmp_path, "in.csv", data, f"{{ k: string }} {COUNT}").rows == [{"n": 1}]
