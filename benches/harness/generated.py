"""Rows from weir's `generate` source, for sizes at which files of text would be too large."""

from pathlib import Path

from benches.harness import weir
from benches.harness.bench import Bench


def source(rows: int, users: int) -> str:
    return f"source generate(sales, rows: {rows}, keys: {users}, seed: 1)"


def dump(bench: Bench, stream: str, folder: Path) -> str:
    """Writes out a stream as it is, and gives it as a DuckDB table from which to work out the right answer."""
    path = folder / "input.parquet"
    weir.run(bench, f'{stream} | sink file("{path}")')
    return f"read_parquet('{path}')"
