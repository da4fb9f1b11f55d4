"""Runs one flow at two sizes in every combination of keys, batches and memory, and says each figure as it comes."""

from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import median

from benches.harness import answers, process, weir
from benches.harness.bench import Bench, BenchError, expect, say, scratch
from benches.scaling import inputs
from benches.scaling.flows import Flow

GROWTH = 10
BUDGET_MIB = 256
BUDGET = f"memory={BUDGET_MIB}MiB"
SMALL_BATCHES = "batch.rows=1000"
# Both sizes must be on disk, or the ratio would compare the disk with memory. Under a larger `memory`, the small run
# would be a single batch, and would fit in RocksDB's caches.
SPILLED = ["memory=16MiB", "state.memory=256KiB"]
# A row on disk costs several times as much, so the spilled runs have this many times fewer.
FEWER_WHEN_SPILLED = 4

KEYS = {"many keys": True, "one key": False}
BATCHES = {"large batches": [], "small batches": [SMALL_BATCHES]}
# A large batch is this share of the input. In a single batch, a table's changes would cancel each other, and the small
# run would be spared work that the large one has to do.
LARGE_BATCHES_PER_RUN = 4
PLACES = {"in memory": [], "spilled": SPILLED}


@dataclass(frozen=True)
class Combination:
    name: str
    many_keys: bool
    settings: list[str]

    @property
    def is_spilled(self) -> bool:
        return SPILLED[0] in self.settings


COMBINATIONS = [
    Combination(f"{keys}, {batches}, {place}", KEYS[keys], [*BATCHES[batches], *PLACES[place]])
    for keys, batches, place in product(KEYS, BATCHES, PLACES)
]
# These runs let the state fill a budget that is large enough for weir to promise to keep it.
FULL_BUDGET = [Combination(f"{keys}, {BUDGET} alone", many_keys, [BUDGET]) for keys, many_keys in KEYS.items()]


@dataclass(frozen=True)
class Pair:
    """The CPU seconds of the small and the large run of one combination."""

    combination: str
    small_seconds: float
    large_seconds: float

    @property
    def ratio(self) -> float:
        return self.large_seconds / self.small_seconds


@dataclass
class Result:
    flow: str
    small_rows: int
    pairs: list[Pair] = field(default_factory=list)
    # The most anonymous memory of any run under the budget, even of one that was stopped.
    peak_mib: float = 0.0
    # The combinations in which a run passed the time limit.
    too_slow: list[str] = field(default_factory=list)
    # The messages of runs that failed, or whose answer differed from that of another combination.
    errors: list[str] = field(default_factory=list)


def limit_seconds(bench: Bench) -> float:
    return bench.size(30, 3)


def start_up_seconds(bench: Bench) -> float:
    """The CPU time of a run with next to nothing to do, which is part of every other run's."""
    flow = "source generate(sales, rows: 1) | keyBy user_id | reduce n = count() | sink discard()"
    return median(weir.run(bench, flow).cpu_seconds for _ in range(5))


class Trial:
    """All runs of one flow."""

    def __init__(self, bench: Bench, flow: Flow) -> None:
        self._bench = bench
        self._flow = flow
        self._small_rows = bench.size(flow.rows, flow.rows // 10)
        self._large_rows = GROWTH * self._small_rows
        self._result = Result(flow.name, self._small_rows)
        # The digest of the first answer with many keys (True) and with one (False), which later ones must equal.
        self._first_answers: dict[bool, tuple[int, int]] = {}

    def measure(self) -> Result:
        """A combination that is too slow or fails is recorded, and does not keep the others from running."""
        for combination in [*COMBINATIONS, *FULL_BUDGET]:
            label = f"{self._flow.name}, {combination.name}"
            try:
                figures = self._fill_budget(combination) if combination in FULL_BUDGET else self._compare(combination)
                say(f"{label}: {figures}")
            except process.TimeLimitError as error:
                self._note_memory(combination, error.anonymous_mib)
                self._result.too_slow.append(combination.name)
                say(f"{label}: stopped after {limit_seconds(self._bench):g} s, {error.anonymous_mib:.0f} MiB")
            except BenchError as error:
                self._result.errors.append(f"{label}: {error}")
                say(f"{label}: {error}")
        return self._result

    def _compare(self, combination: Combination) -> str:
        """Checks and times both sizes. Gives the figures as text for the log."""
        self._check_answer(combination)
        rows = self._small_rows // FEWER_WHEN_SPILLED if combination.is_spilled else self._small_rows
        # Only the small run is repeated. It is cheap, and noise is a larger share of it.
        small = median(self._time(combination, rows).cpu_seconds for _ in range(self._bench.repeats))
        large = self._time(combination, GROWTH * rows)
        pair = Pair(combination.name, small, large.cpu_seconds)
        self._result.pairs.append(pair)
        return f"{small:.3f} -> {large.cpu_seconds:.3f} CPU s, {pair.ratio:.1f}×, {large.anonymous_mib:.0f} MiB"

    def _fill_budget(self, combination: Combination) -> str:
        """Runs the large size for its memory alone. Gives the figures as text for the log."""
        large = self._time(combination, self._large_rows)
        return f"{large.cpu_seconds:.3f} CPU s, {large.anonymous_mib:.0f} MiB"

    def _time(self, combination: Combination, rows: int) -> weir.Run:
        run = self._run(combination, rows)
        expect("rows read and late", (run.stats["rows_in"], run.stats["late_rows"]), (rows, 0))
        self._note_memory(combination, run.anonymous_mib)
        return run

    def _check_answer(self, combination: Combination) -> None:
        with scratch() as folder:
            output = folder / "answer.parquet"
            self._run(combination, self._small_rows // FEWER_WHEN_SPILLED, output)
            # The steps by which changes reach a table depend on the batches, but the table does not.
            key = self._flow.changes_by
            answer = answers.digest(answers.replayed(output, key) if key else f"from '{output}'")
        answer_rows, _ = answer
        if not answer_rows:
            raise BenchError("the answer is empty, so it proves nothing")
        first = self._first_answers.setdefault(combination.many_keys, answer)
        expect("the answer's rows and hash, against those of the first combination", answer, first)

    def _run(self, combination: Combination, rows: int, output: Path | None = None) -> weir.Run:
        path = inputs.file(self._bench, self._flow.reads, rows, combination.many_keys)
        text = self._flow.text(path, rows, output)
        settings = combination.settings
        if combination in COMBINATIONS and SMALL_BATCHES not in settings:
            settings = [*settings, f"batch.rows={rows // LARGE_BATCHES_PER_RUN}"]
        return weir.run(self._bench, text, *settings, timeout=limit_seconds(self._bench))

    def _note_memory(self, combination: Combination, anonymous_mib: float) -> None:
        if BUDGET in combination.settings:
            self._result.peak_mib = max(self._result.peak_mib, anonymous_mib)
