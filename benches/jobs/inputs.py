"""The uniform sales events as JSON Lines of two more kinds: gzipped, and with many fields that no job reads."""

from functools import partial
from pathlib import Path

from benches.harness import events, process
from benches.harness.bench import Bench, once

# SQL for a value of each kind, from the hash `h`.
UNUSED_KINDS = {
    "text": "'value-' || {h} % 1000000",
    "count": "({h} % 100000)::int",
    "ratio": "({h} % 100000) / 1000",
    "flag": "{h} % 2 = 0",
    "note": "if({h} % 3 = 0, null, repeat('word ', (1 + {h} % 5)::int))",
    "nested": "{{'id': ({h} % 1000)::int, 'tags': ['a', 't' || {h} % 10]}}",
}
UNUSED_FIELDS = len(UNUSED_KINDS) * len(events.COLUMNS)


def gzipped(bench: Bench) -> Path:
    plain = events.file(bench, "uniform", "jsonl")

    def compress(path: Path) -> None:
        with plain.open("rb") as source, path.open("wb") as output:
            process.measure(["gzip", "-6"], source, output)

    return once(bench.data / "uniform.jsonl.gz", compress)


def gzipped_reader(path: Path) -> str:
    """The file as a DuckDB table."""
    return f"read_json('{path}', format='newline_delimited', compression='gzip', columns={events.COLUMNS})"


def wide(bench: Bench) -> Path:
    """An unused field of each kind comes before each of the event's own, so a reader has to pass over them."""
    fields = []
    for place, column in enumerate(events.COLUMNS):
        for kind, value in UNUSED_KINDS.items():
            name = f"{kind}_{place}"
            hashed = f"hash(user_id || ts || '{name}')"
            fields.append(f"{value.format(h=hashed)} as {name}")
        fields.append(column)
    select = f"select {', '.join(fields)} from ({events.query(events.count(bench) // 5, hot_percent=0)})"
    return once(bench.data / "wide-uniform.jsonl", partial(events.write, select))
