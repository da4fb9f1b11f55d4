"""Sources that are not finished files: `stdin`, `generate`, and files that are followed as they grow."""

import os
import select
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import weir

STDIN = "source stdin(format: json) { k: string, x: int }"
FOLLOW = 'source file("app.jsonl", follow: true) { x: int }'


def lines(*numbers: int) -> str:
    return weir.as_lines({"x": x} for x in numbers)


def wait_for(running: weir.Running, last: int) -> None:
    running.until(lambda: {"x": last} in running.rows)


def numbers_at_the_end(running: weir.Running) -> list[int]:
    done = running.stop()
    assert done.code == 0, done.stderr
    return [row["x"] for row in done.rows]


def test_a_table_over_stdin_changes_as_rows_come(tmp_path: Path) -> None:
    with weir.start(weir.write_flow(tmp_path, f"{STDIN} | keyBy k | reduce total = sum(x)")) as running:
        running.feed('{"k": "a", "x": 1}\n{"k": "a", ')
        running.until(lambda: running.rows)
        running.feed('"x": 2}\n')
        done = running.finish()
    assert done.code == 0, done.stderr
    assert done.stdout == '{"_op":"upsert","k":"a","total":1}\n{"_op":"upsert","k":"a","total":3}\n'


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


def test_generate_gives_the_same_rows_for_the_same_seed(tmp_path: Path) -> None:
    def generate(options: str, *settings: str) -> list[weir.Row]:
        flow = weir.write_flow(tmp_path, f"source generate(sales, rows: 5000, keys: 100, {options})")
        return weir.succeed(flow, *weir.settings(*settings)).rows

    rows = generate("seed: 1")
    assert len(rows) == 5000
    assert list(rows[0]) == ["user_id", "category", "product", "amount", "ts"]
    assert generate("seed: 1", "threads=8", "batch.rows=77") == rows
    assert generate("seed: 1, rate: 50000") == rows
    assert generate("seed: 2") != rows


def test_generate_has_as_many_keys_as_asked_and_a_hot_one(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, "source generate(sales, rows: 20000, keys: 100, hot: 0.3) | select user_id")
    users = Counter(row["user_id"] for row in weir.succeed(flow).rows)
    assert len(users) in (100, 101)
    assert users["u0"] == pytest.approx(6000, rel=0.1)


def test_follow_waits_for_the_rest_of_a_half_written_line(tmp_path: Path) -> None:
    log = tmp_path / "app.jsonl"
    log.write_text(lines(1) + '{"x": 2')
    with weir.start(weir.write_flow(tmp_path, FOLLOW)) as running:
        wait_for(running, 1)
        weir.append(log, "3}\n" + lines(4))
        wait_for(running, 4)
        assert numbers_at_the_end(running) == [1, 23, 4]


def test_follow_finishes_a_rotated_file_before_the_new_one(tmp_path: Path) -> None:
    log = tmp_path / "app.csv"
    log.write_text("x\n1\n")
    with weir.start(weir.write_flow(tmp_path, 'source file("app.csv", follow: true) { x: int }')) as running:
        wait_for(running, 1)
        weir.append(log, "2\n")
        log.rename(tmp_path / "app.csv.1")
        log.write_text("x\n3\n4\n5\n")
        wait_for(running, 5)
        assert numbers_at_the_end(running) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("after", [[4], [4, 5, 6, 7, 8]], ids=["shorter", "longer"])
def test_follow_starts_again_after_truncation(tmp_path: Path, after: list[int]) -> None:
    log = tmp_path / "app.jsonl"
    log.write_text(lines(1, 2, 3))
    with weir.start(weir.write_flow(tmp_path, FOLLOW)) as running:
        wait_for(running, 3)
        log.write_text(lines(*after))
        wait_for(running, after[-1])
        assert numbers_at_the_end(running) == [1, 2, 3, *after]


def test_a_followed_glob_gains_files_and_does_not_reread_a_renamed_one(tmp_path: Path) -> None:
    (tmp_path / "a.jsonl").write_text(lines(1))
    with weir.start(weir.write_flow(tmp_path, 'source file("*.jsonl", follow: true) { x: int }')) as running:
        wait_for(running, 1)
        (tmp_path / "a.jsonl").rename(tmp_path / "b.jsonl")
        (tmp_path / "c.jsonl").write_text(lines(2))
        wait_for(running, 2)
        weir.append(tmp_path / "b.jsonl", lines(3))
        wait_for(running, 3)
        assert numbers_at_the_end(running) == [1, 2, 3]


def test_follow_resumes_in_the_middle_of_a_line(tmp_path: Path) -> None:
    log, flow = tmp_path / "app.jsonl", weir.write_flow(tmp_path, FOLLOW)
    for written, last in ((lines(1) + '{"x": 2', 1), ("3}\n", 23)):
        weir.append(log, written)
        with weir.start(flow, "--state", "state", "--set", "checkpoint.every=10ms") as running:
            wait_for(running, last)
            assert numbers_at_the_end(running) == [last]
