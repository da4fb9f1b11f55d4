"""The input and the results of the flows whose state is kept in `tests/state/samples/`."""

import json
from pathlib import Path
from random import Random
from typing import Any

from tests.support import weir
from tests.support.paths import ROOT

STORED = ROOT / "tests/state/samples"
ROWS = 240
# The columns that identify a row of each table that the flow writes.
KEYS = {
    "totals": ["k"],
    "board": ["rank"],
    "counts": ["n"],
    "best": ["k"],
    "expiring": ["k"],
    "late": ["window_start"],
    "times": [],
    "floats": [],
    "seats": ["seat"],
    "large_expiring": [],
    "large_board": ["rank"],
    "refilled": [],
    "shared": ["seat"],
}


def manifest(folder: Path) -> Any:
    """The latest checkpoint of the state in `folder`. Its JSON follows a line with the version and a checksum."""
    return json.loads((folder / "state/checkpoint").read_text().partition("\n")[2])


def write_input(folder: Path, rows: int) -> None:
    rng = Random(1)
    lines = [
        f"{rng.choice(['a', 'é', 'a much longer key than most'])}{int(rng.random() * 4)},{int(rng.random() * 99) - 20},"
        f"{int(rng.random() * 9999) / 100:.2f},{row + int(rng.random() * 4)}\n"
        for row in range(rows)
    ]
    (folder / "in.csv").write_text("k,x,d,ts\n" + "".join(lines), encoding="utf-8")


def results(folder: Path) -> dict[str, object]:
    outputs = {path.stem: weir.read_rows(path) for path in folder.glob("*.jsonl")}
    if "seats" in outputs:
        # Version 1 deleted some of these keys twice, so only each key's last change counts.
        last_changes = {change["seat"]: change for change in outputs["seats"]}
        outputs["seats"] = [change for change in last_changes.values() if change["_op"] == "upsert"]
    return {name: weir.table(rows, *KEYS[name]) if name in KEYS else weir.bag(rows) for name, rows in outputs.items()}


def follow(folder: Path, flags: list[str], env: weir.Variables = None) -> weir.Run:
    """Reads all that `in.csv` has, and stops with the windows open."""
    with weir.start(folder / "all.flow", *flags, env=env) as running:
        running.until(lambda: any(row["k"] == "end" for row in weir.read_rows(folder / "running.jsonl")))
        return running.stop()
