"""Runs weir on a pseudo-terminal, and works out what the screen then shows."""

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

from tests.support import weir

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
