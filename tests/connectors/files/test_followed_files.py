"""Files that are followed as they grow, and are rotated or truncated."""

from pathlib import Path

import pytest

from tests.support import weir

FOLLOW = 'source file("app.jsonl", follow: true) { x: int }'


def lines(*numbers: int) -> str:
    return weir.as_lines({"x": x} for x in numbers)


def wait_for(running: weir.Running, last: int) -> None:
    running.until(lambda: {"x": last} in running.rows)


def numbers_at_the_end(running: weir.Running) -> list[int]:
    done = running.stop()
    assert done.code == 0, done.stderr
    return [row["x"] for row in done.rows]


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
