"""Each set of vector instructions, and the portable code, read large untidy files as Python does."""

import csv
import json
import random
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import weir

ROWS = 20_000
BAD_ROWS = (77, 9_000, 9_001)
SCHEMA = "{ id: int, note: string, price: decimal(12, 2) }"
NOTES = ["a", "plain", 'say "hi"', "a,b", "é€😀", "back\\slash", "two\nlines", "x" * 31, "y" * 32, "z" * 200, None]
# weir takes the widest set that the processor has in place of one that it lacks.
every_set = pytest.mark.parametrize("vectors", ["portable", "sse2", "avx2"])


def rows() -> list[weir.Row]:
    draw = random.Random(1)
    return [
        {
            "id": draw.randint(-(10 ** draw.randint(0, 18)), 10 ** draw.randint(0, 18)),
            "note": NOTES[1] if draw.random() < 0.8 else draw.choice(NOTES),
            "price": "cheap" if index in BAD_ROWS else Decimal(draw.randint(-(10**9), 10 ** draw.randint(0, 9))) / 100,
        }
        for index in range(ROWS)
    ]


def check(folder: Path, name: str, vectors: str) -> None:
    flow = weir.write_flow(folder, f'source file("{name}") {SCHEMA}\nrejects | sink file("rejects.jsonl")')
    assert weir.succeed(flow, env={"WEIR_VECTORS": vectors}).rows == [row for row in rows() if row["price"] != "cheap"]
    assert ["cheap" in row["raw"] for row in weir.read_rows(folder / "rejects.jsonl")] == [True] * len(BAD_ROWS)


@every_set
@pytest.mark.parametrize("shuffled", [0, 0.1, 1], ids=["in order", "mostly in order", "in any order"])
def test_json_with_fields_in_any_order(tmp_path: Path, vectors: str, shuffled: float) -> None:
    draw = random.Random(2)
    lines = []
    for row in rows():
        price = row["price"] if isinstance(row["price"], str) else float(row["price"])
        members = [*(row | {"price": price}).items(), ("unused", {"id": [1, {"note": "}"}]})]
        is_untidy = draw.random() < shuffled
        if is_untidy:
            draw.shuffle(members)
        lines.append(json.dumps(dict(members), ensure_ascii=is_untidy, separators=None if is_untidy else (",", ":")))
    (tmp_path / "in.jsonl").write_text("\n".join(lines), encoding="utf-8")
    check(tmp_path, "in.jsonl", vectors)


@every_set
@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_csv_with_some_quoted_cells(tmp_path: Path, vectors: str, line_end: str) -> None:
    with (tmp_path / "in.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["id", "note", "price"], lineterminator=line_end)
        writer.writeheader()
        writer.writerows(rows())
    check(tmp_path, "in.csv", vectors)
