"""The files of JSON Lines that every engine reads, made by weir's `nexmark` source, and their columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benches.harness import events, weir
from benches.harness.bench import Bench, once

# The columns of each kind of event.
KINDS = {
    "person": ["id", "name", "email_address", "credit_card", "city", "state", "date_time", "extra"],
    "auction": [
        *["id", "item_name", "description", "initial_bid", "reserve"],
        *["date_time", "expires", "seller", "category", "extra"],
    ],
    "bid": ["auction", "bidder", "price", "channel", "url", "date_time", "extra"],
}
# The columns of each data set that a query reads.
COLUMNS = {"bids": KINDS["bid"], "all": ["kind", *dict.fromkeys(name for names in KINDS.values() for name in names)]}
INTS = {"id", "initial_bid", "reserve", "seller", "category", "auction", "bidder", "price"}
TIMES = {"date_time", "expires"}
SIDE_KEYS = 10_000


@dataclass(frozen=True)
class Inputs:
    """The files with `count` rows. Each is made when it is first asked for."""

    bench: Bench
    count: int

    def file(self, data_set: str) -> Path:
        return once(self.bench.data / f"nexmark-{data_set}-{self.count}.jsonl", partial(self._write, data_set))

    def side(self) -> Path:
        """The table that q13 looks up."""
        lines = "".join(f"{key},{key}\n" for key in range(SIDE_KEYS))
        return once(self.bench.data / "nexmark-side.csv", lambda path: path.write_text(lines))

    def _write(self, data_set: str, path: Path) -> None:
        # Flink's plain timestamps cannot have the Z that weir would write.
        times = [f'{name} = to_char({name}, "%Y-%m-%dT%H:%M:%S%.3f")' for name in COLUMNS[data_set] if name in TIMES]
        flow = f"source nexmark({data_set}, events: {self.count}) | derive {', '.join(times)}"
        if data_set == "bids":
            weir.run(self.bench, flow, output=path)
            return
        # A real event would not spell out the other kinds' fields as nulls. A merge patch drops them.
        draft = path.with_suffix(".parquet")
        weir.run(self.bench, f'{flow} | sink file("{draft}")')
        with events.connect() as db:
            lines = f"select json_merge_patch('{{}}', to_json(event)) from '{draft}' event"
            db.sql(f"copy ({lines}) to '{path}' (format csv, header false, quote '', escape '')")


def flow_schema(data_set: str) -> str:
    types = _types(COLUMNS[data_set], "int", "timestamp")
    return "{ " + ", ".join(f"{name}: {kind}" for name, kind in types.items()) + " }"


def sql_types(data_set: str) -> dict[str, str]:
    """Each column's type, in words that both DuckDB and Flink know."""
    return _types(COLUMNS[data_set], "bigint", "timestamp(3)")


def _types(names: Iterable[str], of_ints: str, of_times: str) -> dict[str, str]:
    return {name: of_ints if name in INTS else of_times if name in TIMES else "string" for name in names}
