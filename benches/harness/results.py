"""A section's results: tables of figures, each with its method, targets and charts."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from benches.harness.bench import say

# The report rounds a float to three digits, groups an int's thousands, and leaves None blank.
Cell = str | int | float | None


@dataclass(frozen=True)
class Target:
    what: str
    measured: float
    relation: Literal["at least", "at most"]
    bound: float
    unit: str = "×"

    @property
    def met(self) -> bool:
        return self.measured >= self.bound if self.relation == "at least" else self.measured <= self.bound


@dataclass(frozen=True)
class Chart:
    """Draws the named columns of each row, which its first cell labels: as bars, or as lines across the rows."""

    unit: str
    columns: list[str]
    kind: Literal["bars", "lines"] = "bars"


@dataclass
class Table:
    title: str
    # What was run and how it was measured, in a few sentences.
    method: str
    # Each with its unit: "weir (s)".
    columns: list[str]
    charts: list[Chart] = field(default_factory=list)
    rows: list[list[Cell]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)

    def add(self, *cells: Cell) -> None:
        """Shows the row at once too, since a table can take minutes."""
        say(", ".join(f"{name}: {show(cell)}" for name, cell in zip(self.columns, cells, strict=True)))
        self.rows.append(list(cells))

    def at_least(self, what: str, measured: float, bound: float, unit: str = "×") -> None:
        self.targets.append(Target(what, measured, "at least", bound, unit))

    def at_most(self, what: str, measured: float, bound: float, unit: str = "×") -> None:
        self.targets.append(Target(what, measured, "at most", bound, unit))

    def numbers(self, column: str) -> list[float]:
        place = self.columns.index(column)
        return [cell for row in self.rows if isinstance(cell := row[place], int | float)]


@dataclass
class Section:
    # The hardware and versions. Each section has its own, since a report can merge several runs.
    setting: dict[str, str]
    tables: list[Table] = field(default_factory=list)
    failure: str | None = None
    seconds: float = 0.0


def save(results: dict[str, Section], path: Path) -> None:
    plain = {name: asdict(section) for name, section in results.items()}
    draft = path.with_suffix(".unfinished")
    draft.write_text(json.dumps(plain, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    draft.replace(path)


def load(path: Path) -> dict[str, Section]:
    def table(plain: dict[str, Any]) -> Table:
        charts, targets = [Chart(**one) for one in plain["charts"]], [Target(**one) for one in plain["targets"]]
        return replace(Table(**plain), charts=charts, targets=targets)

    saved = json.loads(path.read_bytes()) if path.exists() else {}
    return {name: Section(**plain | {"tables": list(map(table, plain["tables"]))}) for name, plain in saved.items()}


def show(cell: Cell) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    if isinstance(cell, int) or abs(cell) >= 99.95 or cell == 0:
        return f"{cell:,.0f}"
    return f"{cell:#.3g}"
