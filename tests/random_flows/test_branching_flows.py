"""Checks generated flows with branches, several sinks and extreme values against the reference interpreter.

Each runs under many batch sizes. `WEIR_SEEDS` sets how many flows there are, and `pytest -k seed00042` reruns one.
"""

import json
import os
from functools import partial
from pathlib import Path
from random import Random

import pytest

from tests.reference import model as m
from tests.reference.compare import MismatchError, difference
from tests.reference.interpreter import Interpreter, interpret
from tests.reference.outputs import compare_output, succeeded, verify, write_data, write_flow, written
from tests.reference.random_branches import branching_flow, idle_flow
from tests.reference.records import END
from tests.reference.shapes import sink_shapes
from tests.reference.shrink import keep_lines, line_count
from tests.reference.syntax import Row
from tests.support import weir

SEEDS = range(int(os.environ.get("WEIR_SEEDS", "150")))
BATCH_SIZES = (1, 2, 3, 5, 11, 1000)


def seeds(chosen: range | list[int]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("seed", chosen, ids=lambda seed: f"seed{seed:05}")


def random_flags(rng: Random, batch_rows: int) -> list[str]:
    settings = [f"batch.rows={batch_rows}", f"threads={rng.choice((1, 2, 3))}"]
    settings += ["preagg=off"] if rng.random() < 0.3 else []
    # Eviction after every batch is slow, so it gets few batches.
    settings += ["state.memory=1B"] if batch_rows > 5 and rng.random() < 0.15 else []
    return weir.settings(*settings)


def in_known_order(pipeline: m.Pipeline) -> bool:
    return not any(isinstance(stage, m.Union) for stage in pipeline.stages)


def compare_outputs(pipeline: m.Pipeline, runs: list[weir.Run], folder: Path, flags: list[str]) -> None:
    wanted = Interpreter(first_run=line_count(pipeline) // 2 if runs[1:] else 0).outputs_of(pipeline)
    for sink, shape in sink_shapes(pipeline).items():
        got = written(sink, runs[-1], folder)
        if not sink.path and (sink.changes or not shape.table):
            got = [row for done in runs for row in done.rows]
        try:
            compare_output(sink, shape, got, [record.row for record in wanted[sink]], ordered=in_known_order(pipeline))
        except MismatchError as error:
            raise MismatchError(f"with {' '.join(flags)}\n{error}") from error


def compare_rejects(pipeline: m.Pipeline, stats: Row, flags: list[str]) -> None:
    # A lookup reads the source again by itself, and so sets the same rows aside a second time.
    if any(isinstance(stage, m.JoinOfBranch) for stage in pipeline.stages):
        return
    # The model does not work out when the last of several branches stops wanting rows.
    if m.has_limit(pipeline):
        return
    want = interpret(pipeline)
    for name, count in (("late_rows", want.late_rows), ("rejected_rows", want.rejected_rows)):
        if stats[name] != count:
            raise MismatchError(f"with {' '.join(flags)}\n{name} is {stats[name]}, expected {count}")


@seeds(SEEDS)
def test_every_batch_size_gives_the_same(seed: int, tmp_path: Path) -> None:
    def check(flags: list[str], pipeline: m.Pipeline, folder: Path) -> None:
        write_data(pipeline, folder)
        done = succeeded(weir.run(write_flow(pipeline, folder), *flags, "--stats", "stats.json"))
        compare_outputs(pipeline, [done], folder, flags)
        compare_rejects(pipeline, json.loads((folder / "stats.json").read_text(encoding="utf-8")), flags)

    rng = Random(f"batches {seed}")
    for batch_rows in BATCH_SIZES:
        flags = random_flags(rng, batch_rows) + (["--state", "state"] if rng.random() < 0.15 else [])
        verify(partial(check, flags), branching_flow(seed), tmp_path)


def can_be_resumed(pipeline: m.Pipeline) -> bool:
    """The end of the first run's input would close windows early, and a lookup of the source would grow."""
    # Nor does the model know which run sorts the rows of a second source.
    if not in_known_order(pipeline) and any(isinstance(stage, m.Sort) for stage in m.all_stages(pipeline.stages)):
        return False
    return not any(
        isinstance(stage, m.Watermark | m.JoinOfBranch) or (isinstance(stage, m.Keyed) and stage.window)
        for stage in m.all_stages(pipeline.stages)
    )


@seeds([seed for seed in SEEDS if can_be_resumed(branching_flow(seed))])
def test_a_second_run_goes_on_from_the_state(seed: int, tmp_path: Path) -> None:
    rng = Random(f"second {seed}")
    flags = [*random_flags(rng, rng.choice(BATCH_SIZES)), "--state", "state"]

    def check(pipeline: m.Pipeline, folder: Path) -> None:
        runs = []
        for part in (keep_lines(pipeline, range(line_count(pipeline) // 2).__contains__), pipeline):
            write_data(part, folder)
            runs.append(succeeded(weir.run(write_flow(pipeline, folder), *flags)))
        compare_outputs(pipeline, runs, folder, flags)

    verify(check, branching_flow(seed), tmp_path)


def rows_while_idle(pipeline: m.Pipeline) -> list[Row]:
    """The busy file's watermark decides what is written. With `advance`, everything is."""
    advances = any(isinstance(stage, m.Watermark) and stage.advance for stage in pipeline.stages)
    return [record.row for record in Interpreter().run(pipeline) if advances or record.position != END]


@seeds([seed for seed in SEEDS[: len(SEEDS) // 4] if rows_while_idle(idle_flow(seed))])
def test_a_quiet_input_does_not_hold_results_back(seed: int, tmp_path: Path) -> None:
    pipeline = idle_flow(seed)
    want = rows_while_idle(pipeline)
    rng = Random(f"idle {seed}")
    flags = random_flags(rng, rng.choice(BATCH_SIZES))
    write_data(pipeline, tmp_path)
    flow = write_flow(pipeline, tmp_path)
    with weir.start(flow, *flags) as running:
        running.until(lambda: len(running.rows) >= len(want))
        got = succeeded(running.stop()).rows
    problem = difference(got, want, ordered=True)
    assert not problem, f"{problem}\nwith {' '.join(flags)}\n{flow.read_text(encoding='utf-8')}"
