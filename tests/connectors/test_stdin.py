"""The `stdin` source: rows as they come, the end of the input, and a slow reader."""

import fcntl
import os
import select
import subprocess
import termios
from pathlib import Path

import pytest

from tests.support import weir

STDIN = "source stdin(format: json) { k: string, x: int }"


def test_a_table_over_stdin_changes_as_rows_come(tmp_path: Path) -> None:
    with weir.start(weir.write_flow(tmp_path, f"{STDIN} | keyBy k | reduce total = sum(x)")) as running:
        running.feed('{"k": "a", "x": 1}\n{"k": "a", ')
        running.until(lambda: running.rows)
        running.feed('"x": 2}\n')
        done = running.finish()
    assert done.code == 0, done.stderr
    assert done.stdout == '{"_op":"upsert","k":"a","total":1}\n{"_op":"upsert","k":"a","total":3}\n'


def test_a_long_batch_latency_keeps_a_batch_open_when_the_pipe_runs_dry(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, f"{STDIN} | keyBy k | reduce total = sum(x)")
    with weir.start(flow, "--set", "batch.latency=1h") as running:
        pipe = running.process.stdin
        assert pipe
        for _ in range(20):
            running.feed('{"k": "a", "x": 1}\n')
            # This waits until the pipe has no unread bytes.
            running.until(lambda: not any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))))
        assert running.finish().rows == [{"_op": "upsert", "k": "a", "total": 20}]


def test_emit_final_gives_one_answer_at_the_end_of_stdin(tmp_path: Path) -> None:
    text = "source stdin(format: csv) { x: int } | reduce total = sum(x) | sink stdout(emit: final)"
    assert weir.succeed(weir.write_flow(tmp_path, text), "--set", "batch.rows=1", stdin="x\n1\n2").rows == [
        {"total": 3}
    ]


def test_a_bad_row_on_stdin_is_named_by_its_line(tmp_path: Path) -> None:
    done = weir.run(weir.write_flow(tmp_path, STDIN), stdin='{"x": 1}\n{"x": "broken"}\n')
    assert done.code == 1
    assert "stdin:2" in done.stderr


@pytest.mark.parametrize("flags", [[], ["--state", "state", "--set", "checkpoint.every=10ms"]], ids=["plain", "state"])
def test_a_slow_reader_slows_the_source(tmp_path: Path, flags: list[str]) -> None:
    """Writes until weir stops taking rows. A busy machine can only make that seem to come sooner."""
    line = b'{"k":"' + b"a" * 4000 + b'"}\n'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with weir.spawn(weir.write_flow(tmp_path, STDIN), "--set", "memory=64MiB", *flags, env=None, **pipes) as process:
        assert process.stdin
        taken = 0
        while select.select([], [process.stdin], [], 1)[1]:
            os.write(process.stdin.fileno(), line)
            taken += 1
            assert taken * len(line) < 256 << 20, "weir keeps reading although nothing reads its output"
        output, _ = process.communicate(timeout=60)
    assert (process.returncode, output.count(b"\n")) == (0, taken)


@pytest.mark.parametrize("skipped", [b"", b"a line that an earlier command has read\n"], ids=["whole", "rest"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_stdin_is_read_from_where_it_stands_to_its_end(tmp_path: Path, skipped: bytes, encoding: str) -> None:
    lines = ["k,x", *(f'"é\n{number}",{number}' for number in range(200_000)), "last,broken"]
    (tmp_path / "in.csv").write_bytes(skipped + "\n".join(lines).encode(encoding))
    options = ', encoding: "utf-16"' if encoding == "utf-16" else ""
    source = f"source stdin(format: csv{options}) {{ k: string, x: int }}"
    flow = weir.write_flow(tmp_path, f'{source} | filter x % 50000 == 1\nrejects | sink file("rejects.jsonl")')
    with (tmp_path / "in.csv").open("rb", buffering=0) as file:
        file.seek(len(skipped))
        with weir.spawn(flow, stdin=file, stdout=subprocess.PIPE) as process:
            output, _ = process.communicate(timeout=60)
        assert (process.returncode, file.read()) == (0, b"")
    assert weir.json_lines(output.decode()) == [{"k": f"é\n{x}", "x": x} for x in range(1, 200_000, 50_000)]
    assert [row["origin"] for row in weir.read_rows(tmp_path / "rejects.jsonl")] == ["stdin:400002"]
