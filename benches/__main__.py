"""Runs the suite's sections, and merges their results into the report of earlier runs."""

import argparse
import hashlib
import signal
import sys
import time
import traceback
from pathlib import Path

from benches import sections
from benches.harness import machine, report
from benches.harness.bench import CACHE, ROOT, Bench, BenchError, say
from benches.harness.results import Section, load, save
from benches.sections import SECTIONS


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument("weir", type=Path, help="the binary to measure")
    parser.add_argument("--quick", action="store_true", help="small inputs, timed once: a trial, not a measurement")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="the sections to run")
    parser.add_argument("--data", type=Path, help="a folder of {uniform,hot}.{jsonl,csv,parquet}, which is only read")
    parser.add_argument("--out", type=Path, help="the report's folder (default: benches/results/full or /quick)")
    given = parser.parse_args()
    if not given.weir.is_file():
        parser.error(f"there is no binary at {given.weir}")
    if given.data and not event_files(given.data):
        parser.error(f"there are no event files in {given.data}")
    return given


def event_files(folder: Path) -> list[Path]:
    paths = (folder / f"{name}.{kind}" for name in ("uniform", "hot") for kind in ("jsonl", "csv", "parquet"))
    return [path.absolute() for path in paths if path.is_file()]


def data_folder(size: str, given: Path | None) -> Path:
    """Links to the given files from a folder of their own, so that what is made from them is never mixed up."""
    files = event_files(given) if given else []
    identity = repr([(path, path.stat().st_mtime_ns) for path in files]).encode()
    folder = CACHE / "bench" / (f"data-{size}-{hashlib.sha256(identity).hexdigest()[:8]}" if files else f"data-{size}")
    folder.mkdir(parents=True, exist_ok=True)
    for path in files:
        if not (folder / path.name).is_symlink():
            (folder / path.name).symlink_to(path)
    return folder


def run_section(name: str, bench: Bench) -> Section:
    """Keeps the tables that were finished before a failure."""
    say(f"--- {SECTIONS[name]}")
    section, started = Section(machine.describe(bench)), time.monotonic()
    try:
        for table in sections.tables(name, bench):
            section.tables.append(table)
            for target in table.targets:
                say(report.verdict(target))
    except Exception as error:
        section.failure = str(error) if isinstance(error, BenchError) else traceback.format_exc()
        say(f"{name} failed: {section.failure}")
    section.setting.update(bench.versions)
    section.seconds = time.monotonic() - started
    say(f"{name} took {section.seconds:.0f} s")
    return section


def main() -> int:
    given = arguments()
    # Unwinds, so that children are killed and scratch folders removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    size = "quick" if given.quick else "full"
    data = data_folder(size, given.data)
    out = given.out or ROOT / "benches/results" / size
    out.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in given.only:
        section = run_section(name, Bench(given.weir.absolute(), given.quick, data))
        merged = load(out / "results.json") | {name: section}
        results = {name: merged[name] for name in SECTIONS if name in merged}
        save(results, out / "results.json")
        report.write(results, SECTIONS, out / "report.md")
        if section.failure is not None:
            failed.append(name)
    say(f"the report is {out / 'report.md'}" + (f"; failed: {', '.join(failed)}" if failed else ""))
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("bench: stopped; the report keeps the sections that had finished")
