"""The suite's sections. Each is a module here whose `run(bench)` yields tables, and raises if an answer is wrong."""

from collections.abc import Iterator
from importlib import import_module

from benches.harness.bench import Bench
from benches.harness.results import Table

# Each module's heading, in the order of the report.
SECTIONS = {
    "jobs": "Seven jobs beside DuckDB, ClickHouse and Polars",
    "flink": "Seven jobs beside Flink",
    "nexmark": "Nexmark beside Flink",
    "dbsp": "Changes beside dbsp",
    "joins": "Time joins beside DuckDB",
    "everyday": "Logs, your own functions and lookups",
    "kafka": "Kafka to Kafka",
    "databases": "MySQL and PostgreSQL sinks",
    "techniques": "What each technique is worth",
    "cores": "More cores, as a projection",
    "latency": "Latency",
    "growth": "Growth",
    "time": "Windows and expiry",
    "state": "State and checkpoints",
    "spill": "State beyond memory",
    "scaling": "Ten times the work",
    "listen": "Watching a flow",
    "micro": "Micro-benchmarks",
}


def tables(name: str, bench: Bench) -> Iterator[Table]:
    """Imports the section only now, so that a broken one cannot stop the others."""
    yield from import_module(f"{__name__}.{name}").run(bench)
