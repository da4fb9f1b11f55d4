"""Writes a pipeline's files, and compares what its sinks wrote with what the interpreter gives them."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import pytest

from tests.support import weir

from . import model as m
from .compare import MismatchError, difference, final_table
from .data_files import write_file
from .flow_text import flow_text
from .shapes import Shape
from .shrink import line_count, shrink
from .syntax import Row

FLOW = "case.flow"


def write_flow(pipeline: m.Pipeline, folder: Path) -> Path:
    (folder / FLOW).write_text(flow_text(pipeline, reads_rejects=True), encoding="utf-8")
    return folder / FLOW


def write_data(pipeline: m.Pipeline, folder: Path) -> None:
    for source in m.sources(pipeline):
        for index in range(len(source.files)):
            write_file(source, index, folder)


def succeeded(done: weir.Run) -> weir.Run:
    if done.code or "panicked" in done.stderr:
        raise MismatchError(f"exit {done.code}\n{done.stderr}")
    return done


def written(sink: m.Sink, done: weir.Run, folder: Path) -> list[Row]:
    return weir.read_rows(folder / sink.path) if sink.path else done.rows


def held_by(sink: m.Sink, shape: Shape, rows: list[Row]) -> list[Row]:
    """What a sink should end with. Of a table's rows that share the sink's own key, the last in key order wins."""
    if not (shape.table and sink.changes and sink.key):
        return rows
    return list({tuple(row[name] for name in sink.key): row for row in rows}.values())


def compare_output(sink: m.Sink, shape: Shape, got: list[Row], want: list[Row], *, ordered: bool) -> None:
    try:
        if shape.table and sink.changes:
            got = final_table(got, shape.key)
        if problem := difference(got, held_by(sink, shape, want), ordered=ordered and not shape.table):
            raise MismatchError(problem)
        if got and list(got[0]) != list(want[0]):
            raise MismatchError(f"columns {list(got[0])}, expected {list(want[0])}")
    except MismatchError as error:
        raise MismatchError(f"in {sink.path or 'standard output'}: {error}") from error


def verify(check: Callable[[m.Pipeline, Path], None], pipeline: m.Pipeline, scratch: Path) -> None:
    """Runs `check` in a new folder. If it fails, so does the test, with the smallest data that fails too."""

    def attempt(smaller: m.Pipeline) -> str | None:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        try:
            check(smaller, folder)
        except (MismatchError, subprocess.TimeoutExpired) as error:
            flow = (folder / FLOW).read_text(encoding="utf-8")
            return f"{error}\n\n{flow}\ndata ({line_count(smaller)} of {line_count(pipeline)} lines): {folder}"
        return None

    if failure := attempt(pipeline):
        pytest.fail(shrink(pipeline, failure, attempt), pytrace=False)
