"""Joins of two files of JSON Lines, which DuckDB makes."""

import hashlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benches.harness import events
from benches.harness.bench import Bench, once

MILLISECONDS_PER_ROW = 4
# Times are shuffled within blocks of this many rows. No two rows of a file have the same time, since DuckDB does not
# say which of two such versions an `asof` join takes.
SHUFFLED_ROWS = 512
SYMBOLS = 10_000
# A payment is for an order of up to 20 minutes before, so a quarter of the payments fall outside the join's interval.
PAYMENT_DELAY_ROWS = 20 * 60 * 1000 // MILLISECONDS_PER_ROW
SQL_TYPES = {"int": "bigint", "string": "varchar"}
MONEY = "decimal(12, 2)"


def _random(name: str, limit: int) -> str:
    """SQL for a number below `limit`, which is the same in every run for one row `i` and one `name`."""
    return f"(hash(i::varchar || '{name}') % {limit})::bigint"


def _money(name: str) -> str:
    return f"((1 + {_random(name, 99_999)}) / 100)::{MONEY}"


@dataclass(frozen=True)
class Side:
    name: str
    # For each column but the time `ts`, its type in a flow and the SQL that makes it from the row's number `i`.
    columns: dict[str, tuple[str, str]]

    def let(self, bench: Bench) -> str:
        schema = ", ".join(f"{name}: {kind}" for name, kind in self._types().items())
        return f'let {self.name} = source file("{self._file(bench)}") {{ {schema} }} | watermark ts - 5s'

    def table(self, bench: Bench) -> str:
        types = {name: SQL_TYPES.get(kind, kind) for name, kind in self._types().items()}
        return f"{self.name} as (from read_json('{self._file(bench)}', format='newline_delimited', columns={types}))"

    def _types(self) -> dict[str, str]:
        return {name: kind for name, (kind, _) in self.columns.items()} | {"ts": "timestamp"}

    def _file(self, bench: Bench) -> Path:
        rows = events.count(bench) // 2
        values = ", ".join(f"{sql} as {name}" for name, (_, sql) in self.columns.items())
        # Multiplying by an odd number permutes a block whose size is a power of two.
        place = f"i - i % {SHUFFLED_ROWS} + i * 197 % {SHUFFLED_ROWS}"
        time = f"timestamp '2026-01-01' + to_milliseconds(({place}) * {MILLISECONDS_PER_ROW})"
        query = f"select {values}, {time} as ts from range({rows}) t(i)"
        # Files are kept between runs, so the name must change whenever the query does.
        fingerprint = hashlib.sha256(query.encode()).hexdigest()[:8]
        return once(bench.data / f"joins-{self.name}-{fingerprint}.jsonl", partial(events.write, query))


@dataclass(frozen=True)
class FileJoin:
    description: str
    sides: tuple[Side, Side]
    # The joined rows, in each language.
    pipeline: str
    sql: str
    # The aggregate counts the joined rows of each `group`, and adds up `summed`. Both languages read these alike.
    group: str
    summed: str

    def flow(self, bench: Bench) -> str:
        return "\n".join([*(side.let(bench) for side in self.sides), self.pipeline])

    def query(self, bench: Bench) -> str:
        return f"with {', '.join(side.table(bench) for side in self.sides)} {self.sql}"

    def totals(self, bench: Bench) -> tuple[str, str]:
        """The flow and the query, each followed by the aggregate."""
        return (
            f"{self.flow(bench)} | keyBy {self.group} | reduce n = count(), total = sum({self.summed})",
            f"select {self.group}, count(*) as n, sum({self.summed}) as total from ({self.query(bench)}) group by all",
        )


ORDERS = Side(
    "orders",
    {
        "id": ("int", "i"),
        "user_id": ("string", f"'u' || {_random('user', 1_000_000)}"),
        "category": ("string", f"'cat' || {_random('category', 50)}"),
        "amount": (MONEY, _money("amount")),
    },
)
PAYMENTS = Side(
    "payments",
    {
        "order_id": ("int", f"i - {_random('delay', PAYMENT_DELAY_ROWS)}"),
        "method": ("string", f"['card', 'bank', 'wallet'][1 + {_random('method', 3)}]"),
        "paid": (MONEY, _money("paid")),
    },
)
TRADES = Side(
    "trades",
    {
        "id": ("int", "i"),
        "symbol": ("string", f"'s' || {_random('traded', SYMBOLS)}"),
        "desk": ("string", f"'desk' || {_random('desk', 50)}"),
        "shares": ("int", f"1 + {_random('shares', 1000)}"),
    },
)
QUOTES = Side(
    "quotes", {"symbol": ("string", f"'s' || {_random('quoted', SYMBOLS)}"), "price": (MONEY, _money("price"))}
)

FILE_JOINS = {
    "interval": FileJoin(
        "The interval join pairs each order with its payments of the next 15 minutes, which are 225,000 rows.",
        (ORDERS, PAYMENTS),
        """orders | join payments as p on id == p.order_id and p.ts between ts and ts + 15m
           | select id, user_id, category, amount, ts, method = p.method, paid = p.paid, paid_at = p.ts""",
        """select id, user_id, category, amount, o.ts, method, paid, p.ts as paid_at
           from orders o join payments p on id = order_id and p.ts between o.ts and o.ts + interval 15 minute""",
        group="category",
        summed="paid",
    ),
    "asof": FileJoin(
        f"The `asof` join gives each trade the latest quote of its symbol, of which there are {SYMBOLS:,}.",
        (TRADES, QUOTES),
        """trades | join asof quotes as q on symbol == q.symbol
           | select id, symbol, desk, shares, ts, price = q.price, quoted_at = q.ts""",
        """select id, t.symbol, desk, shares, t.ts, price, q.ts as quoted_at
           from trades t asof join quotes q on t.symbol = q.symbol and t.ts >= q.ts""",
        group="desk",
        summed="shares * price",
    ),
}
