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
    # What the two threads took themselves, or in a task that ran alone.
    serial: float
    # How long the run would take with a core for each worker, if the two threads never overlapped.
    critical_path: float


def run(bench: Bench) -> Iterator[Table]:
    table = Table(
        f"The critical path with {THREADS} threads",
        f"{events.count(bench):,} rows of JSON Lines; of {bench.repeats} runs, the one of median processor time. weir "
        "takes each task's processor time, which leaves out its waits for a core. Work is that of the source's thread, "
        "the engine's and their tasks. The serial part is what those two threads do themselves or in a single task. "
        f"For the critical path, each step's tasks are dealt to {THREADS} workers, and the step lasts as long as the "
        "busiest. The source's path is added to the engine's, although the two overlap. **The speed-up is a "
        "projection**: one thread's work over that path. It leaves out the limits of memory and of the kernel, and the "
        "time outside: idle workers, the workers' part in sorting, and committing checkpoints.",
        [
            "Job",
            "Emits",
            "Work, 1 thread (s)",
            "Work (s)",
            "Outside (s)",
            "Serial (%)",
            "Critical path (s)",
            "Projected speed-up (×)",
        ],
    )
    for job in (COUNT, HOT_COUNT, LEADERBOARD):
        path, reference = (events.file(bench, job.data, extension) for extension in ("jsonl", "parquet"))
        checked = job.check(bench, path, f"threads={THREADS}", reference=reference)
        for emits in ("final", "changes"):
            timed = (partial(time_tasks, bench, job, path, checked, emits, threads) for threads in (1, THREADS))
            one, many = process.medians(bench.repeats, *timed)
            serial, speed_up = 100 * many.serial / many.work, one.work / many.critical_path
            table.add(
                job.name, emits, one.work, many.work, many.seconds - many.work, serial, many.critical_path, speed_up
            )
            if job is not HOT_COUNT:
                table.at_most(f"Serial share of `{job.name}` ({emits})", serial, MAX_SERIAL_PERCENT, "%")
    yield table


def time_tasks(bench: Bench, job: Job, path: Path, checked: weir.Run, emits: str, threads: int) -> TaskTimes:
    """A run that emits changes takes checkpoints too."""
    with scratch() as folder:
        flow, env = job.flow(path, f"discard(emit: {emits})"), {"WEIR_TASK_TIMES": str(folder / "times.json")}
        run = weir.run(bench, flow, f"threads={threads}", checkpoints=emits == "changes", env=env)
        strands = [times for _, times in json.loads((folder / "times.json").read_text())]
    expect(f"{job.name}: rows read by a timed run", run.stats["rows_in"], checked.stats["rows_in"])
    totals = {name: sum(times[name] for times in strands) for name in ("work", "serial", "critical_path")}
    return TaskTimes(run.cpu_seconds, **totals)
