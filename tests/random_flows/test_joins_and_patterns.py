"""Checks generated flows with each kind of join, and with `match`, against the reference interpreter.

Each flow runs under several settings, and once more with a restart. A log must come in the order that the manual gives
it, and where the manual gives none, in the same order every time.

`WEIR_JOIN_SEEDS` sets how many flows of each kind there are, and `pytest -k "asof-left and seed00002"` reruns one.
"""

import json
import os
import signal
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import pytest

from tests.reference import model as m
from tests.reference.compare import MismatchError
from tests.reference.data_files import file_text
from tests.reference.interpreter import Result
from tests.reference.outputs import compare_output, succeeded, verify, write_data, write_flow
from tests.reference.random_joining_flows import JOINS, MATCHES, JoiningCase, joining_flow, matching_flow
from tests.reference.shapes import sink_shapes
from tests.reference.shrink import keep_lines, line_count, with_source
from tests.reference.syntax import Row
from tests.reference.takeover import STATE, Takeover
from tests.support import weir

SEEDS = int(os.environ.get("WEIR_JOIN_SEEDS", "2"))
OUTPUT = "out.jsonl"

each_join = pytest.mark.parametrize(("form", "word"), JOINS)
each_match = pytest.mark.parametrize("options", MATCHES, ids=lambda options: "-".join(options) or "plain")


def seeds(count: int) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("seed", range(count), ids=lambda seed: f"seed{seed:05}")


@seeds(SEEDS)
@each_join
def test_a_join(form: str, word: str, seed: int, tmp_path: Path) -> None:
    try_settings(joining_flow(seed, form, word), Random(f"{form} {word} {seed}"), tmp_path)


@seeds(SEEDS * 2)
@each_match
def test_a_pattern(options: tuple[str, ...], seed: int, tmp_path: Path) -> None:
    try_settings(matching_flow(seed, options), Random(f"{options} {seed}"), tmp_path)


@pytest.mark.parametrize(("form", "word", "seed"), [(*JOINS[n * 5 % len(JOINS)], n) for n in range(SEEDS * 6)])
def test_a_join_with_large_keys(form: str, word: str, seed: int, tmp_path: Path) -> None:
    try_settings(joining_flow(seed, form, word, large=True), Random(seed), tmp_path)


@seeds(SEEDS * 2)
def test_a_pattern_with_large_keys(seed: int, tmp_path: Path) -> None:
    try_settings(matching_flow(seed, MATCHES[seed * 3 % len(MATCHES)], large=True), Random(seed), tmp_path)


def try_settings(case: JoiningCase, rng: Random, scratch: Path) -> None:
    lines = sum(line_count(m.Pipeline(source)) for source in m.sources(case.pipeline))

    def flags(batch_rows: int, *more: str) -> list[str]:
        return weir.settings(f"batch.rows={batch_rows}", f"threads={rng.choice((1, 2, 3, 8))}", *more)

    # Eviction after every batch is slow, so it gets few batches.
    evicting = flags(lines // 6 + 1, "state.memory=1B")
    all_flags = [flags(100_000), flags(1 if lines < 500 else 64), flags(7), evicting]
    verify(partial(check_settings, case, all_flags), case.pipeline, scratch)

    restart_flags = evicting if rng.random() < 0.25 else flags(rng.choice((1, 3, 7)) if lines < 500 else 50)
    if case.pipeline.source.kind == "stdin":
        check = check_signal
    else:
        check = check_grown_files if case.promises.can_grow else partial(check_crash, rng.randint(1, 3))
    verify(partial(check, case, restart_flags), case.pipeline, scratch)


def check_settings(case: JoiningCase, all_flags: list[list[str]], pipeline: m.Pipeline, folder: Path) -> None:
    write_data(pipeline, folder)
    source, want = pipeline.source, case.result_of(pipeline)
    stdin = file_text(source, source.files[0]) if source.kind == "stdin" else ""
    is_log = not sink_shapes(pipeline)[pipeline.sink].table
    earlier = None
    for number, flags in enumerate(all_flags):
        # A final table may be made without any changes, so one run has that whatever the sink says.
        flow = pipeline if number else replace(pipeline, sink=m.Sink())
        done = succeeded(weir.run(write_flow(flow, folder), *flags, "--stats", "stats.json", stdin=stdin))
        compare(flow, done.rows, want, flags, ordered=case.ordered)
        stats = json.loads((folder / "stats.json").read_text(encoding="utf-8"))
        for name in ("late_rows", "rejected_rows") if case.promises.counts else ():
            if stats[name] != getattr(want, name):
                raise MismatchError(f"with {' '.join(flags)}\n{name} is {stats[name]}, expected {getattr(want, name)}")
        if is_log and case.promises.one_order and earlier not in (None, done.rows):
            raise MismatchError(f"the rows with {' '.join(flags)} are not as with {' '.join(all_flags[0])}")
        earlier = done.rows


def check_signal(case: JoiningCase, flags: list[str], pipeline: m.Pipeline, folder: Path) -> None:
    """A signal stops the first run half way through standard input, with its windows open and its rows waiting."""
    well_formed = keep_lines(pipeline, lambda number: isinstance(pipeline.source.files[0][number], dict))
    takeover = Takeover(well_formed, well_formed, folder, flags)
    first = takeover.run_first_half()[None]
    second = succeeded(takeover.run_second_half()).rows
    compare_runs(pipeline, [first, second], case.result_of(pipeline), flags, ordered=case.ordered)


def check_grown_files(case: JoiningCase, flags: list[str], pipeline: m.Pipeline, folder: Path) -> None:
    halves = pipeline
    for whole in map(m.Pipeline, m.sources(pipeline)):
        halves = with_source(halves, keep_lines(whole, range(line_count(whole) // 2).__contains__).source)
    runs = []
    for part in (halves, pipeline):
        write_data(part, folder)
        runs.append(succeeded(weir.run(write_flow(pipeline, folder), *flags, *STATE)).rows)
    # Several sources are read in another order than by one run.
    compare_runs(pipeline, runs, case.result_of(pipeline), flags, ordered=case.ordered and not m.side_inputs(pipeline))


def check_crash(commit: int, case: JoiningCase, flags: list[str], pipeline: m.Pipeline, folder: Path) -> None:
    """The first run is killed after that commit, unless it ends sooner."""
    want = case.result_of(pipeline)
    pipeline = replace(pipeline, sink=replace(pipeline.sink, path=OUTPUT))
    write_data(pipeline, folder)
    flow, flags = write_flow(pipeline, folder), [*flags, *STATE, *weir.settings("checkpoint.every=1ms")]
    first = weir.run(flow, *flags, env={"WEIR_CRASH_AT": f"committed:{commit}"})
    if first.code not in (-signal.SIGKILL, -signal.SIGABRT):
        succeeded(first)
    succeeded(weir.run(flow, *flags[:-2]))
    got = weir.read_rows(folder / OUTPUT)
    compare(pipeline, got, want, [*flags, f"and a crash at committed:{commit}"], ordered=case.ordered)


def compare_runs(pipeline: m.Pipeline, runs: list[list[Row]], want: Result, flags: list[str], *, ordered: bool) -> None:
    is_final_table = sink_shapes(pipeline)[pipeline.sink].table and not pipeline.sink.changes
    got = runs[1] if is_final_table else runs[0] + runs[1]
    compare(pipeline, got, want, [*flags, "and a restart half way"], ordered=ordered)


def compare(pipeline: m.Pipeline, got: list[Row], want: Result, flags: list[str], *, ordered: bool) -> None:
    try:
        compare_output(pipeline.sink, sink_shapes(pipeline)[pipeline.sink], got, want.rows, ordered=ordered)
    except MismatchError as error:
        raise MismatchError(f"with {' '.join(flags)}\n{error}") from error
