"""What a person sees on a terminal."""

import os
import re
import subprocess
from pathlib import Path

from tests.support import weir
from tests.support.terminal import on_terminal

TOTALS = "{ fruit: string, x: int } | keyBy fruit | reduce total = sum(x)"


def fruit_flow(folder: Path) -> Path:
    (folder / "in.csv").write_text("fruit,x\n" + "apple,1\n" * 300 + "fig,2\n" * 21)
    return weir.write_flow(folder, f'source file("in.csv") {TOTALS}')


def test_a_result_is_a_table_with_aligned_columns(tmp_path: Path) -> None:
    with on_terminal(fruit_flow(tmp_path)) as terminal:
        terminal.read()
        assert terminal.process.wait() == 0
    assert not terminal.shows("[{}]")
    patterns = (r"fruit\W+total", r"apple\W+300", r"fig\W+42")
    assert [terminal.shows(pattern) for pattern in patterns] == [1, 1, 1], terminal.lines
    ends = {found.end() for pattern in patterns for line in terminal.lines if (found := re.search(pattern, line))}
    assert len(ends) == 1, terminal.lines


def test_a_run_ends_with_one_line_of_rows_time_and_rate_on_stderr(tmp_path: Path) -> None:
    with on_terminal(fruit_flow(tmp_path), stdout=subprocess.PIPE) as terminal:
        terminal.read()
        output, _ = terminal.process.communicate()
    assert len(weir.json_lines(output.decode())) == 2
    budget, line = terminal.lines
    assert re.fullmatch(weir.BUDGET_NOTICE, budget)
    assert re.search(r"321 rows.*\d ?(s|ms|µs)\b.*/s", line)


def test_a_changing_table_is_redrawn_in_place(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, f"source stdin(format: json) {TOTALS} | filter total > 0")
    steps = [([("apple", 111), ("fig", 5)], r"fig\W+5"), ([("fig", -5), ("apple", 222)], r"apple\W+333")]
    with on_terminal(flow) as terminal:
        assert terminal.process.stdin
        for rows, shown in steps:
            os.write(terminal.process.stdin.fileno(), weir.as_lines({"fruit": f, "x": x} for f, x in rows).encode())
            terminal.read(until=lambda shown=shown: terminal.shows(shown))
        terminal.process.stdin.close()
        terminal.read()
        assert terminal.process.wait() == 0
    patterns = (r"fruit\W+total", r"apple\W+333", "apple", r"fig\W+5", "_op")
    assert [terminal.shows(pattern) for pattern in patterns] == [1, 1, 1, 0, 0], terminal.lines


def test_a_long_run_shows_its_progress(tmp_path: Path) -> None:
    text = "source generate(sales, rows: 1000000, keys: 10, rate: 10000) | reduce n = count()"
    with on_terminal(weir.write_flow(tmp_path, text)) as terminal:
        terminal.read(until=lambda: terminal.shows(r"\d ?%"))
        assert terminal.process.poll() is None, terminal.lines


def test_control_characters_in_data_do_not_reach_the_terminal(tmp_path: Path) -> None:
    (tmp_path / "in.jsonl").write_text(weir.as_lines([{"fruit": "apple\x1b[5mpie", "x": 1}]))
    with on_terminal(weir.write_flow(tmp_path, f'source file("in.jsonl") {TOTALS}')) as terminal:
        terminal.read()
    assert terminal.shows("apple.*pie")
    assert b"\x1b[5m" not in terminal.output


def test_off_a_terminal_nothing_is_drawn(tmp_path: Path) -> None:
    done = weir.succeed(fruit_flow(tmp_path))
    assert sorted(done.stdout.splitlines()) == ['{"fruit":"apple","total":300}', '{"fruit":"fig","total":42}']
    assert "\x1b" not in done.stderr
