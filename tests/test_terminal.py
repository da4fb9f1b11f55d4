"""What a person sees on a terminal."""

import os
import pty
import re
import select
import subprocess
import termios
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import weir

TOTALS = "{ fruit: string, x: int } | keyBy fruit | reduce total = sum(x)"
TOKEN = re.compile(r"\x1b\[([0-9;?]*)([A-Za-z])|([^\x1b])")


def screen(output: str) -> list[str]:
    """The lines that are left once cursor moves and erasures have been played."""
    cells: dict[tuple[int, int], str] = {}
    row = column = 0
    for argument, code, character in TOKEN.findall(output):
        count = int(argument) if argument.isdigit() else 1
        if character == "\n" or code in ("B", "E"):
            row += count
        elif code in ("A", "F"):
            row = max(row - count, 0)
        elif code == "J":
            cells = {at: shown for at, shown in cells.items() if at < (row, column) and argument != "2"}
        elif code == "K":
            start = 0 if argument == "2" else column
            cells = {at: shown for at, shown in cells.items() if at[0] != row or at[1] < start}
        elif character and character != "\r":
            cells[row, column] = character
            column += 1
        if character == "\r" or code in ("E", "F", "G"):
            column = 0
    lines = ["".join(cells.get((y, x), " ") for x in range(100)).rstrip() for y in sorted({y for y, _ in cells})]
    return [line for line in lines if line]


@dataclass
class Terminal:
    process: subprocess.Popen[bytes]
    descriptor: int
    output: bytes = b""

    @property
    def lines(self) -> list[str]:
        return screen(self.output.decode(errors="replace"))

    def shows(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, line)) for line in self.lines)

    def read(self, until: Callable[[], object] = lambda: False) -> None:
        """Reads until the condition holds, or weir has ended."""
        deadline = monotonic() + 30
        while not until():
            assert select.select([self.descriptor], [], [], max(deadline - monotonic(), 0))[0], self.lines
            assert monotonic() < deadline, self.lines
            try:
                self.output += os.read(self.descriptor, 1 << 16)
            except OSError:
                return


@contextmanager
def on_terminal(flow: Path, stdout: int | None = None) -> Iterator[Terminal]:
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 100))
    env = {"TERM": "xterm"}
    with weir.spawn(flow, env=env, stdin=subprocess.PIPE, stdout=stdout or theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            yield Terminal(process, ours)
        finally:
            os.close(ours)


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
    [line] = terminal.lines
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
