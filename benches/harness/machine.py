"""The hardware and versions that a figure depends on."""

import os
import platform
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from benches.harness import process
from benches.harness.bench import CORES, ROOT, Bench


def describe(bench: Bench) -> dict[str, str]:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    git = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    return {
        "Date": f"{datetime.now(UTC):%Y-%m-%d}",
        "Size": bench.size("full", "quick: too small to judge a target by"),
        "Processor": f"{model[1] if model else platform.machine()}, {CORES} cores",
        "Memory": f"{memory / 2**30:.0f} GiB",
        "System": f"{platform.system()} {platform.release()}",
        "weir": process.capture([bench.weir, "--version"])[0].split()[-1],
        "Checkout": git.stdout.strip() or "unknown",
        "DuckDB": duckdb.__version__,
    }
