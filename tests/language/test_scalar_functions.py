"""A value that a function cannot take fails its own row and no other, and an extreme one gives the right result.

`exec/src/expressions/extreme_tests.rs` tries every function with every type. These tests hold the values
that must come out.
"""

from pathlib import Path

import pytest

from tests.support import weir

SOURCE = "source stdin(format: json) { s: string, n: int, f: float }"


def outcome(folder: Path, expression: str, rows: list[weir.Row], *settings: str) -> tuple[list[object], list[str]]:
    """The values of the rows that succeed, and the messages of those that fail."""
    flow = weir.write_flow(folder, f'{SOURCE} | select x = {expression}\nrejects | sink file("rejects.jsonl")')
    done = weir.succeed(flow, *weir.settings(*settings), stdin=weir.as_lines(rows))
    return [row["x"] for row in done.rows], [row["message"] for row in weir.read_rows(folder / "rejects.jsonl")]


@pytest.mark.parametrize("batch", [1, 100])
@pytest.mark.parametrize(("function", "padded"), [("lpad", "  ab"), ("rpad", "ab  ")])
def test_a_negative_length_fails_its_row(tmp_path: Path, function: str, padded: str, batch: int) -> None:
    cells = [("ab", 4), ("ab", -1), (None, -1), ("ab", -(2**63)), ("ab", 0)]
    rows = [{"s": s, "n": n} for s, n in cells]
    values, messages = outcome(tmp_path, f"{function}(s, n)", rows, f"batch.rows={batch}")
    assert values == [padded, None, ""]
    assert messages == [f"in `x`, `{function}` failed: its length is negative"] * 2


def test_a_guard_keeps_a_negative_length_from_failing(tmp_path: Path) -> None:
    rows = [{"s": "ab", "n": 3}, {"s": "ab", "n": -1}]
    assert outcome(tmp_path, "if n < 0 then s else lpad(s, n)", rows) == ([" ab", "ab"], [])


def test_a_pattern_that_would_make_too_much_text_fails_its_row(tmp_path: Path) -> None:
    values, [message] = outcome(tmp_path, 'to_char(from_unixtime(0), repeat("%+", n))', [{"n": 3_000_000}, {"n": 1}])
    assert values == ["1970-01-01T00:00:00+00:00"]
    assert "limit of 64 MiB" in message


@pytest.mark.parametrize(
    ("expression", "row", "text"),
    [
        ("round(f, 2)", {"f": 1e308}, "1e308"),
        ("round(f, n)", {"f": 1.5, "n": 400}, "1.5"),
        ("round(f, n)", {"f": 1.5, "n": -400}, "0.0"),
        ("trunc(f, 2)", {"f": -1e308}, "-1e308"),
        ("trunc(f, n)", {"f": 1.5, "n": 2**32}, "1.5"),
        ("trunc(null, n)", {"n": 1}, None),
        ('to_date("01/02/2024", s)', {"s": "%d/%m/%Y"}, "2024-02-01"),
        ("greatest(f - f, 1e0)", {"f": "Infinity"}, "NaN"),
        ("least(f - f, 1e0)", {"f": "Infinity"}, "1.0"),
        ("left(f, 3)", {"f": "Infinity"}, "Inf"),
        ('lpad(n, 5, "0")', {"n": 42}, "00042"),
        ("length(n)", {"n": -42}, "3"),
        ("reverse(cast([s] as string))", {"s": "ab"}, ']"ba"['),
    ],
)
def test_the_value_of_a_call(tmp_path: Path, expression: str, row: weir.Row, text: str | None) -> None:
    assert outcome(tmp_path, f"cast({expression} as string)", [row]) == ([text], [])
