"""How much of a run is serial, and what more cores could gain, from the times of weir's tasks."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benches.harness import events, process, weir
from benches.harness.bench import Bench, expect, scratch
from benches.harness.results import Table
from benches.harness.workloads import COUNT, HOT_COUNT, LEADERBOARD, Job

THREADS = 16
MAX_SERIAL_PERCENT = 5


@dataclass(frozen=True)
class TaskTimes:
    """Processor time in seconds, summed over the source's thread and the engine's unless it says otherwise."""

    # All that the process took.
    seconds: float
    # What the two threads and their tasks took.
    work: float
    # What the two threads took outside their tasks.
    serial: float
    # How long the run would take with a core for each worker, if the two threads never overlapped.
    critical_path: float


def run(bench: Bench) -> Iterator[Table]:
    table = Table(
        f"The critical path with {THREADS} threads",
        f"{events.count(bench):,} rows of JSON Lines with `threads={THREADS}`; the median of {bench.repeats}. weir "
        "takes the processor time of each task, which does not grow when threads outnumber cores. Serial work is what "
        "the source's thread and the engine's do outside their tasks. For the critical path, each step's tasks are "
        f"dealt to {THREADS} workers, and the step lasts as long as the busiest. The source's path is added to the "
        "engine's, although the two overlap. **The speed-up is a projection**: it leaves out the limits of memory and "
        "of the kernel, and the work outside tasks, which is mostly idle workers, start-up and committing checkpoints.",
        ["Job", "Emits", "Work (s)", "Outside (s)", "Serial (%)", "Critical path (s)", "Projected speed-up (×)"],
    )
    for job in (COUNT, HOT_COUNT, LEADERBOARD):
        path, reference = (events.file(bench, job.data, extension) for extension in ("jsonl", "parquet"))
        checked = job.check(bench, path, f"threads={THREADS}", reference=reference)
        for emits in ("final", "changes"):
            times = process.median(bench.repeats, partial(time_tasks, bench, job, path, checked, emits))
            serial = 100 * times.serial / times.work
            outside = times.seconds - times.work
            table.add(
                job.name, emits, times.work, outside, serial, times.critical_path, times.work / times.critical_path
            )
            if job is not HOT_COUNT:
                table.at_most(f"Serial share of `{job.name}` ({emits})", serial, MAX_SERIAL_PERCENT, "%")
    yield table


def time_tasks(bench: Bench, job: Job, path: Path, checked: weir.Run, emits: str) -> TaskTimes:
    """A run that emits changes takes checkpoints too."""
    with scratch() as folder:
        flow, env = job.flow(path, f"discard(emit: {emits})"), {"WEIR_TASK_TIMES": str(folder / "times.json")}
        run = weir.run(bench, flow, f"threads={THREADS}", checkpoints=emits == "changes", env=env)
        threads = [times for _, times in json.loads((folder / "times.json").read_text())]
    expect(f"{job.name}: rows read by a timed run", run.stats["rows_in"], checked.stats["rows_in"])
    totals = {name: sum(times[name] for times in threads) for name in ("work", "serial", "critical_path")}
    return TaskTimes(run.cpu_seconds, **totals)
