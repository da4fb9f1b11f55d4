"""Checks generated flows against the reference interpreter, under settings that must not change the answer.

`WEIR_SEEDS` sets how many flows there are, and `pytest -k seed00042` reruns one.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from tests.reference.compare import MismatchError, difference, estimates, final_table, replay
from tests.reference.data_files import write_file
from tests.reference.flow_text import flow_text
from tests.reference.interpreter import Result, interpret
from tests.reference.model import Keyed, Pipeline, Sink, Sort, Union, side_inputs
from tests.reference.random_flows import Case, random_case
from tests.reference.shrink import keep_lines, line_count, shrink
from tests.reference.syntax import Row
from tests.support import weir

CASES = [random_case(seed) for seed in range(int(os.environ.get("WEIR_SEEDS", "300")))]
COUNTS = ("late_rows", "rejected_rows")
FLOW = "case.flow"

Check = Callable[[Case, list[str], Path], None]


def cases(applies: Callable[[Case], bool]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("case", list(filter(applies, CASES)), ids=lambda case: f"seed{case.seed:05}")


def has_union(case: Case) -> bool:
    return any(isinstance(stage, Union) for stage in case.pipeline.stages)


def test_the_rarer_parts_of_the_language_are_drawn() -> None:
    text = "".join(flow_text(random_case(seed).pipeline) for seed in range(300))
    parts = [
        *["| drop ", "| rename ", "| sort by ", "| limit ", "unnest attrs", "keyBy attrs", "keyBy raw", "\nfn "],
        *["(rows: ", "window count(", "keep: latest", "mo, every: ", "[-1]", 'attrs["', " in (tags)", "array_sum("],
        *["median(", " percentile(", "variance(", "corr(", "bool_and(", "bool_or(", "collect(", "string_agg("],
    ]
    assert [part for part in parts if part not in text] == []


@cases(lambda case: True)
def test_final_rows(case: Case, tmp_path: Path) -> None:
    rng = Random(f"final {case.seed}")
    for flags in (
        random_flags(rng, case),
        random_flags(rng, case),
        random_flags(rng, case, state=rng.random() < 0.5, evict=rng.random() < 0.5),
    ):
        verify(check_final_rows, case, flags, tmp_path)


@cases(lambda case: case.key is not None or case.sorted)
def test_changes_replay_to_the_final_table(case: Case, tmp_path: Path) -> None:
    rng = Random(f"changes {case.seed}")
    for flags in (random_flags(rng, case), random_flags(rng, case, state=rng.random() < 0.2, evict=rng.random() < 0.2)):
        verify(check_changes, case, flags, tmp_path)


def waits_for_the_end(case: Case) -> bool:
    return any(isinstance(stage, Sort) or (isinstance(stage, Keyed) and stage.count) for stage in case.pipeline.stages)


def follows_each_row(case: Case) -> bool:
    return case.key is not None and not (case.uses_time or has_union(case) or waits_for_the_end(case))


@cases(lambda case: follows_each_row(case) and line_count(case.pipeline) < 50)
def test_changes_give_the_table_after_every_batch(case: Case, tmp_path: Path) -> None:
    verify(check_every_batch, case, ["--set", "threads=1", "--set", "batch.rows=1"], tmp_path)


# Two runs read a union's sources in another order than one run does, and so would sort other rows together.
@cases(lambda case: not case.uses_time and not (has_union(case) and waits_for_the_end(case)))
def test_a_second_run_adds_a_new_file(case: Case, tmp_path: Path) -> None:
    rng, source = Random(f"second {case.seed}"), case.pipeline.source
    if len(source.files) == 1:
        cut = rng.randint(0, len(source.files[0]))
        source = replace(source, files=[source.files[0][:cut], source.files[0][cut:]])
        case = replace(case, pipeline=replace(case.pipeline, source=source))
    verify(check_second_run, case, random_flags(rng, case, state=True, evict=rng.random() < 0.25), tmp_path)


def random_flags(rng: Random, case: Case, *, state: bool = False, evict: bool = False) -> list[str]:
    lines = sum(map(line_count, [case.pipeline, *side_inputs(case.pipeline)]))
    # Eviction after every batch is slow, so it gets few batches. Hot keys only show in large ones.
    batch_rows = [lines // 6 + 1] if evict else [1, 2, 3, 7, None] + [64, 64, None] * (lines > 200)
    settings = {
        "threads": rng.choice([1, 2, 3, 8]),
        "batch.rows": rng.choice(batch_rows),
        "preagg": rng.choice(["off", None]),
        "salting": rng.choice(["off", None, None, None]),
        "state.memory": "1B" if evict else None,
    }
    flags = [part for name, value in settings.items() if value for part in ("--set", f"{name}={value}")]
    return flags + (["--state", "state"] if state else [])


def check_final_rows(case: Case, flags: list[str], folder: Path) -> None:
    write(case, folder)
    want = interpret(case.pipeline)
    rows, counts = run(folder, flags)
    expect(case, rows, counts, want)
    if sketched := estimates(rows, want.rows):
        plain = estimates(run(folder, ["--set", "threads=1"])[0], want.rows)
        if sketched != plain:
            raise MismatchError(f"sketches gave {sketched - plain}, but {plain - sketched} with only threads=1")


def check_changes(case: Case, flags: list[str], folder: Path) -> None:
    write(case, folder, changes=True)
    changes, counts = run(folder, flags)
    table = final_table(changes, case.key)
    expect(replace(case, ordered=False), table, counts, interpret(case.pipeline))


def check_every_batch(case: Case, flags: list[str], folder: Path) -> None:
    """With one row to a batch, the replay must pass through the table of each prefix of the input."""
    write(case, folder, changes=True)
    tables = replay(run(folder, flags)[0], case.key)
    table = next(tables)
    for read in range(1, line_count(case.pipeline) + 1):
        want = interpret(keep_lines(case.pipeline, range(read).__contains__)).rows
        while difference(table, want, ordered=False):
            if (table := next(tables, None)) is None:
                raise MismatchError(f"the changes never give the table of the first {read} lines: {want}")


def check_second_run(case: Case, flags: list[str], folder: Path) -> None:
    source = case.pipeline.source
    write(case, folder, held_back=1)
    first, first_counts = run(folder, flags)
    write_file(source, len(source.files) - 1, folder)
    second, second_counts = run(folder, flags)
    want = interpret(case.pipeline, first_run=sum(map(len, source.files[:-1])))
    # A table is written whole each time; a log goes on where it stopped.
    expect(case, second if case.table else first + second, first_counts + second_counts, want)


def write(case: Case, folder: Path, *, changes: bool = False, held_back: int = 0) -> None:
    text = flow_text(replace(case.pipeline, sink=Sink(changes=changes)), reads_rejects=case.reads_rejects)
    (folder / FLOW).write_text(text, encoding="utf-8")
    for index in range(len(case.pipeline.source.files) - held_back):
        write_file(case.pipeline.source, index, folder)
    for side in side_inputs(case.pipeline):
        for index in range(len(side.source.files)):
            write_file(side.source, index, folder)


def run(folder: Path, flags: list[str]) -> tuple[list[Row], Counter[str]]:
    done = weir.run(folder / FLOW, *flags, "--stats", "stats.json")
    if done.code or "panicked" in done.stderr:
        raise MismatchError(f"exit {done.code}\n{done.stderr}")
    stats = json.loads((folder / "stats.json").read_text(encoding="utf-8"))
    return done.rows, Counter({name: stats[name] for name in COUNTS})


def expect(case: Case, rows: list[Row], counts: Counter[str], want: Result) -> None:
    for row in rows:
        if tuple(row) != case.columns:
            raise MismatchError(f"columns {tuple(row)}, expected {case.columns}")
    if problem := difference(rows, want.rows, ordered=case.ordered):
        raise MismatchError(problem)
    for name in COUNTS if case.counts_known else ():
        if counts[name] != getattr(want, name):
            raise MismatchError(f"{name} is {counts[name]}, expected {getattr(want, name)}")


def verify(check: Check, case: Case, flags: list[str], scratch: Path) -> None:
    """Runs `check`; if it fails, shrinks the data and reports how to see the failure again."""

    def attempt(pipeline: Pipeline) -> str | None:
        folder = Path(tempfile.mkdtemp(dir=scratch))
        try:
            check(replace(case, pipeline=pipeline), flags, folder)
        except (MismatchError, subprocess.TimeoutExpired, json.JSONDecodeError) as error:
            return (
                f"seed {case.seed}: {error}\n\n{(folder / FLOW).read_text(encoding='utf-8')}\n"
                f"data ({line_count(pipeline)} of {line_count(case.pipeline)} lines): {folder}\n"
                f"run there: {weir.binary()} run {FLOW} {' '.join(flags)}\n"
                f"rerun: WEIR_SEEDS={len(CASES)} pytest tests/random_flows/test_against_reference.py "
                f"-k seed{case.seed:05}"
            )
        finally:
            # Left there, it would make a run by hand resume instead of starting.
            shutil.rmtree(folder / "state", ignore_errors=True)
        shutil.rmtree(folder)
        return None

    if failure := attempt(case.pipeline):
        pytest.fail(shrink(case.pipeline, failure, attempt), pytrace=False)
