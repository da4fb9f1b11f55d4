"""Runs a generated flow on the first half of its input, edits it once, and runs it on the rest with the same state.

The edited flow must give what docs/state.md says for its verdicts, which `reference.switching` works out. If it is
refused, the state must be as it was, and the flow must give that result once the loss is accepted.

`WEIR_EDITS` sets how many edits of each kind there are, and `pytest -k "share and seed00002"` reruns one.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from difflib import unified_diff
from functools import partial
from itertools import dropwhile
from pathlib import Path
from random import Random

import pytest

from tests.reference import model as m
from tests.reference.compare import MismatchError, final_table, held_after, same_row
from tests.reference.edits import Edit, Editor
from tests.reference.flow_text import flow_text
from tests.reference.interpreter import Interpreter
from tests.reference.outputs import compare_output, succeeded, verify, write_data, write_flow, written
from tests.reference.random_branches import resumable_flow
from tests.reference.random_joining_flows import resumable_joining_flow
from tests.reference.random_operators import Columns
from tests.reference.replays import MAY_STAY
from tests.reference.shapes import Shape, sink_shapes
from tests.reference.switching import Verdicts, switched_outputs
from tests.reference.syntax import Row
from tests.reference.takeover import Takeover, Written
from tests.support import weir

SEEDS = range(int(os.environ.get("WEIR_EDITS", "8")))
# A kind with a dot in its name changes that field of the model, or adds or removes it.
KINDS = [
    *["literal", "share", "function", "aggregate", "column in an expression", "Aggregate.where", "filter"],
    *["name", "swapped names", "order", "column in a list"],
    *["type", "spelling", "declared order", "null text", "source key", "sink emit", "sink key"],
    *["join column", "Join.left", "swapped sides", "Watermark.delay", "Keyed.ttl", "Keyed.window", "Running.over"],
    *["Best.smallest", "Best.ties_last", "Dedup.last", "Fold.emit_rows", "Fold.start"],
    *["TopN.n", "TopN.ties_all", "SortTerm.ascending", "Keyed.window_first"],
    *["Window.kind", "Window.size", "Window.every", "Window.offset", "Window.tz", "Window.lateness", "Window.early"],
    *["Window.keep_latest", "Months.count", "Keyed.count", "Running.rows", "Limit.n"],
]
JOIN_AND_MATCH_KINDS = [
    *["literal", "column in an expression", "filter", "name", "order", "column in a list", "Watermark.delay"],
    *["Interval.upper", "Interval.excludes_lower", "StreamJoin.ttl", "StreamJoin.rest_first", "Equality.other_first"],
    *["aggregate", "Match.within", "Match.gaps", "Match.overlap", "Repeat.lazy", "Repeat.most"],
]
# How many flows are searched for one that has a place for an edit.
CANDIDATES = 5000

Fits = Callable[[m.Pipeline], bool]
Draw = Callable[[int], tuple[m.Pipeline, Columns]]


def test_every_kind_of_edit_is_listed() -> None:
    flows = map(resumable_flow, range(200))
    assert {kind for pipeline, types in flows for kind in Editor(types).by_kind(pipeline)} == set(KINDS)


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"seed{seed:05}")
@pytest.mark.parametrize("kind", KINDS)
def test_an_edited_flow_is_refused_or_right(kind: str, seed: int, tmp_path: Path) -> None:
    try_edit(Random(f"{kind} {seed}"), kind, tmp_path, lambda _: True)


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"seed{seed:05}")
@pytest.mark.parametrize("kind", ["name", "order", "filter", "share", "sink emit", "sink key"])
def test_an_edit_loses_no_open_window(kind: str, seed: int, tmp_path: Path) -> None:
    """Few flows have a windowed table. These edits keep one, along with the changes that it has not shown yet."""
    try_edit(Random(f"windows {kind} {seed}"), kind, tmp_path, has_windowed_table)


@pytest.mark.parametrize("seed", SEEDS[::4], ids=lambda seed: f"seed{seed:05}")
@pytest.mark.parametrize("kind", JOIN_AND_MATCH_KINDS)
def test_an_edited_join_or_match_is_refused_or_right(kind: str, seed: int, tmp_path: Path) -> None:
    try_edit(Random(f"joins {kind} {seed}"), kind, tmp_path, lambda _: True, resumable_joining_flow)


def try_edit(rng: Random, kind: str, scratch: Path, fits: Fits, draw: Draw = resumable_flow) -> None:
    pipeline, editor, edit = find_edit(rng, kind, scratch, fits, draw)
    flags = weir.settings(f"batch.rows={rng.choice((1, 3, 1000))}", f"threads={rng.choice((1, 2))}")
    verify(partial(check_edit, editor, edit, flags), pipeline, scratch)


def find_edit(rng: Random, kind: str, folder: Path, fits: Fits, draw: Draw) -> tuple[m.Pipeline, Editor, Edit]:
    """A random flow that fits, and an edit of this kind that leaves it well typed."""
    for _ in range(CANDIDATES):
        pipeline, types = draw(rng.getrandbits(32))
        editor = Editor(types)
        for edit in editor.edits(rng, kind, pipeline) if fits(pipeline) else []:
            old, new = editor.before_and_after(edit, pipeline)
            write_data(pipeline, folder)
            if weir.command("check", write_flow(old if edit.backwards else new, folder)).code == 0:
                return pipeline, editor, edit
    pytest.fail(f"no flow has a place for an edit of the kind `{kind}`")


def check_edit(editor: Editor, edit: Edit, flags: list[str], pipeline: m.Pipeline, folder: Path) -> None:
    old, new = editor.before_and_after(edit, pipeline)
    takeover = Takeover(old, new, folder, flags)
    first = takeover.run_first_half()
    stored = takeover.stored()
    checked = takeover.check()
    report = checked.stdout + checked.stderr
    try:
        done = takeover.run_second_half()
        if done.code != checked.code:
            raise MismatchError(f"`check` exits with {checked.code} and `run` with {done.code}\n{done.stderr}")
        if done.code == 2 and "--accept-state-loss" in done.stderr:
            if must_be_accepted(edit, old, new):
                raise MismatchError("the edit is refused, though the manual allows it")
            if takeover.stored() != stored:
                raise MismatchError("the run that was refused has changed the state or the output")
            done = takeover.run_second_half("--accept-state-loss")
        elif "  new " in report and "  lost " in report:
            raise MismatchError("state is lost to a new stage without consent")
        succeeded(done)
        if not (loses_part_of_a_windowed_table(takeover, report) or keeps_rows_as_they_were(report)):
            compare(takeover, first, done, wanted_outputs(takeover, edit, takeover.verdicts(report)))
    except MismatchError as error:
        changes = unified_diff(flow_text(old).splitlines(), flow_text(new).splitlines(), lineterm="", n=0)
        edited = "\n".join(line for line in list(changes)[2:] if not line.startswith("@"))
        raise MismatchError(f"{error}\n\nwith {' '.join(flags)}, after this edit:\n{edited}\n{report}") from error


def must_be_accepted(edit: Edit, old: m.Pipeline, new: m.Pipeline) -> bool:
    """The manual promises that names, filters, sinks and the stages after the last one with state can change."""
    if has_windowed_table(old) or has_windowed_table(new):
        return False
    return edit.kind in ("name", "Keyed.window_first") or binding_text(old) == binding_text(new)


def binding_text(pipeline: m.Pipeline) -> str:
    """The flow without the parts of its main pipeline that may change freely."""
    kept = [replace(stage, delay=m.ZERO) if isinstance(stage, m.Watermark) else stage for stage in pipeline.stages]
    # A join stores the columns that the later stages read, so those are not free to change.
    join = next((index for index, stage in enumerate(kept) if isinstance(stage, m.StreamJoin)), len(kept))
    kept = [stage for stage in kept[:join] if not isinstance(stage, m.Filter)] + kept[join:]
    while len(kept) <= join and kept and isinstance(kept[-1], m.Derive | m.Select | m.Drop | m.Rename):
        kept.pop()
    return flow_text(m.Pipeline(pipeline.source, tuple(kept)))


def has_windowed_table(pipeline: m.Pipeline) -> bool:
    windows = [stage.window for stage in m.all_stages(pipeline.stages) if isinstance(stage, m.Keyed)]
    return any(window and window.gives_table for window in windows)


def loses_part_of_a_windowed_table(takeover: Takeover, report: str) -> bool:
    """The manual does not say exactly which windows the later stages still get after such a loss."""
    is_windowed = has_windowed_table(takeover.old) or has_windowed_table(takeover.new)
    return is_windowed and bool(re.search(r"lost +the (closed windows|rows), which", report))


def keeps_rows_as_they_were(report: str) -> bool:
    """What such a stage gives depends on which rows it held, and no flow that had always run has those.

    `tests/state/test_converted_state.py` has a case of each kind.
    """
    kept = "\n".join(re.findall(r"^  kept .*(?:\n {11}.*)*", report, re.MULTILINE))
    if "once a `limit` after it was reached" in kept:
        return True
    return bool(re.search(r"new +the column|the (ttl|lateness) went from|(over|rows): .*(\n {11}.*)*\n {11}new ", kept))


@dataclass(frozen=True)
class Wanted:
    """The rows of one sink."""

    whole: list[Row]
    # For a log, what the second run adds. For a table, all but the windows that had closed in the first run.
    later: list[Row]


def wanted_outputs(takeover: Takeover, edit: Edit, verdicts: Verdicts) -> dict[m.Sink, Wanted]:
    old, new, start = takeover.old, takeover.new, takeover.half
    if "kept" in verdicts.of(new.source):
        # The two flows' filters are paired by their order, which a swap changes. It leaves each of them as it was.
        earlier = new if edit.kind == "swapped sides" else old
        outputs = switched_outputs(earlier, new, start, verdicts, has_closed_windows=edit.kind == "sink emit")
    else:
        outputs, start = Interpreter().outputs_of(takeover.read_by_a_new_source()), 0
    return {
        sink: Wanted([record.row for record in found], [record.row for record in found if record.position >= start])
        for sink, found in outputs.items()
    }


def compare(takeover: Takeover, first: Written, done: weir.Run, wanted: dict[m.Sink, Wanted]) -> None:
    old_sinks = {sink.path: sink for sink, shape in sink_shapes(takeover.old).items() if shape.table}
    for sink, shape in sink_shapes(takeover.new).items():
        before, got = first[sink.path], written(sink, done, takeover.folder)
        if sink.path and (sink.changes or not shape.table):
            if got[: len(before)] != before:
                raise MismatchError(f"{sink.path} has lost rows of the first run")
            got = got[len(before) :]
        is_new = sink.path not in old_sinks or old_sinks[sink.path].changes != sink.changes
        if not shape.table:
            compare_output(sink, shape, got, wanted[sink].later, ordered=True)
        elif is_new or sink in takeover.sinks_sent_anew(done):
            compare_resent(sink, shape, list(dropwhile(is_delete, got)), wanted[sink])
            if sink.changes and not (is_new or has_windowed_table(takeover.old) or MAY_STAY.search(done.stderr)):
                held = held_after(before + got, shape.key)
                compare_resent(sink, shape, [{"_op": "upsert"} | row for row in held], wanted[sink])
        else:
            compare_output(sink, shape, before + got if sink.changes else got, wanted[sink].whole, ordered=False)


def is_delete(change: Row) -> bool:
    """A table that is sent anew comes after the deletes of the earlier rows that it lacks."""
    return bool(change.get("_op") == "delete")


def compare_resent(sink: m.Sink, shape: Shape, got: list[Row], wanted: Wanted) -> None:
    """The second run alone gives the table. It may lack windows that had closed, but those that it has are right."""
    held = final_table(got, shape.key) if sink.changes else got
    rows = [row for row in wanted.whole if row in wanted.later or any(same_row(other, row) for other in held)]
    compare_output(sink, shape, got, rows, ordered=False)
