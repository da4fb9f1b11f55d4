"""Runs a flow on the first half of its input, and then lets an edited flow take over its state."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support import weir

from . import model as m
from .data_files import file_text, write_file
from .flow_text import Part, parts_by_line
from .outputs import succeeded, write_data, write_flow, written
from .shapes import sink_shapes
from .shrink import keep_lines, line_count
from .switching import Verdicts
from .syntax import Column, Row

STATE = ["--state", "state"]
# Shows how much of standard input has reached a checkpoint.
PROGRESS_FILE = "progress.jsonl"
PROGRESS = m.SideOutput((m.Select({"id": Column("id")}),), m.Sink(PROGRESS_FILE))
VERDICT = re.compile(r"^  (kept|rebuilt|new) .*? on line (\d+).*((?:\n {11}.*)*)", re.MULTILINE)
# A line for one of a stage's aggregates, below that for the stage.
NEW_AGGREGATE = re.compile(r"^ {11}new +`(\w+) = ", re.MULTILINE)
SENT_ANEW = re.compile(r"on line (\d+) is sent its table anew")

# What each sink has been sent, by its path.
Written = dict[str | None, list[Row]]


@dataclass(frozen=True)
class Takeover:
    old: m.Pipeline
    new: m.Pipeline
    folder: Path
    flags: list[str]

    @property
    def half(self) -> int:
        return line_count(self.old) // 2

    def run_first_half(self) -> Written:
        first = keep_lines(self.old, range(self.half).__contains__)
        write_data(first, self.folder)
        flow = write_flow(_with_progress(self.old), self.folder)
        if first.source.kind == "files":
            done = weir.run(flow, *STATE, *self.flags)
        else:
            often = weir.settings("checkpoint.every=10ms", "batch.latency=5ms")
            with weir.start(flow, *STATE, *self.flags, *often) as running:
                running.feed(file_text(first.source, first.source.files[0]))
                running.until(self.has_read_first_half)
                done = running.stop()
        succeeded(done)
        self.remove_unfit_files()
        return {sink.path: written(sink, done, self.folder) for sink in sink_shapes(self.old)}

    def remove_unfit_files(self) -> None:
        """A file cannot hold both a log and a table, so it has to go if the edit turns one into the other."""
        was_table = {sink.path: shape.table for sink, shape in sink_shapes(self.old).items()}
        for sink, shape in sink_shapes(self.new).items():
            if sink.path and shape.table != was_table[sink.path]:
                (self.folder / sink.path).unlink(missing_ok=True)

    def has_read_first_half(self) -> bool:
        progress = weir.read_rows(self.folder / PROGRESS_FILE)
        return (self.folder / "state/checkpoint").exists() and len(progress) == self.half

    def check(self) -> weir.Run:
        return weir.command("check", write_flow(_with_progress(self.new), self.folder), *STATE, cwd=self.folder)

    def run_second_half(self, *more_flags: str) -> weir.Run:
        # The data is spelt as the earlier flow declares it, whatever the edited one makes of it.
        source = self.old.source
        write_file(source, 0, self.folder)
        stdin = file_text(source, source.files[0][self.half :]) if source.kind == "stdin" else ""
        flow = write_flow(_with_progress(self.new), self.folder)
        return weir.run(flow, *STATE, *self.flags, *more_flags, stdin=stdin)

    def read_by_a_new_source(self) -> m.Pipeline:
        """The edited flow, with the lines that it reads if it does not go on from the stored position."""
        return self.new if self.new.source.kind == "files" else keep_lines(self.new, lambda line: line >= self.half)

    def stored(self) -> dict[Path, bytes]:
        """The files of the state and of the sinks."""
        outputs = [self.folder / sink.path for sink in sink_shapes(self.old) if sink.path]
        return {path: path.read_bytes() for path in [*self.folder.glob("state/**/*"), *outputs] if path.is_file()}

    def verdicts(self, report: str) -> Verdicts:
        found = [(verdict, self.part_on(line), details) for verdict, line, details in VERDICT.findall(report)]
        return Verdicts(
            tuple((verdict, part) for verdict, part, _ in found),
            tuple((name, part) for _, part, details in found for name in NEW_AGGREGATE.findall(details)),
        )

    def sinks_sent_anew(self, done: weir.Run) -> list[Part]:
        return [self.part_on(line) for line in SENT_ANEW.findall(done.stderr)]

    def part_on(self, line: str) -> Part:
        return parts_by_line(_with_progress(self.new))[int(line)]


def _with_progress(pipeline: m.Pipeline) -> m.Pipeline:
    """How far a run reads beyond a `limit` is left open, unless another sink wants every row."""
    needs_it = pipeline.source.kind == "stdin" or m.has_limit(pipeline)
    return replace(pipeline, stages=(PROGRESS, *pipeline.stages)) if needs_it else pipeline
