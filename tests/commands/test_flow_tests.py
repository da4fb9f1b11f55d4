"""`weir test`: the steps of a `test` block, its reports, and the examples' own tests."""

from pathlib import Path

import pytest

from tests.support import weir
from tests.support.paths import EXAMPLES

FLOW = """
let sales = source kafka("sales", brokers: env("NO_SUCH_BROKERS")) { product: string, amount: int, ts: timestamp }
| watermark ts - 5s
let board = sales | keyBy product | reduce total = sum(amount), mean = avg(amount) | topN 1 by total
let hourly = sales | window tumble(ts, 1h) | reduce n = count()
let labels = source file("missing.csv") { product: string, label: string }
let labelled = sales | join labels on product == labels.product
board | sink file("board.jsonl")
hourly | sink mysql(env("NO_SUCH_URL"), table: "hourly")
"""


def sale(time: str) -> str:
    return f'given sales = [{{ product: "a", amount: 1, ts: "2026-01-01T{time}:00Z" }}]'


def run_steps(folder: Path, *steps: str, flow: str = FLOW) -> weir.Run:
    written = weir.write_flow(folder, flow + 'test "it" {\n' + "\n".join(steps) + "\n}")
    return weir.command("test", written.name, cwd=folder)


PASSING = {
    "a table as it goes": [
        'given sales = [{ product: "a", amount: 9 }, { product: "b", amount: 5 }]',
        'expect board = [{ product: "a", total: 9, rank: 1 }]',
        "restart",
        'given sales = [{ product: "a", amount: -8 }]',
        'expect board = [{ product: "b" }]',
    ],
    "the end closes windows": [sale("09:10"), "expect hourly = [{ n: 1 }]"],
    "a watermark keeps input open": [
        sale("09:10"),
        'watermark "2026-01-01T09:59:59Z"',
        "expect hourly = []",
        'watermark "2026-01-01T10:00:00Z"',
        'expect hourly = [{ n: 1, window_end: "2026-01-01T10:00:00Z" }]',
    ],
    "a restart keeps windows and the watermark": [
        sale("10:10"),
        'watermark "2026-01-01T10:20:00Z"',
        "restart",
        sale("09:30"),
        sale("10:30"),
        "expect hourly = [{ n: 2 }]",
        'expect rejects = [{ reason: "late" }]',
    ],
    "a misfit is a reject": ['given sales = [{ amount: "many" }]', 'expect rejects = [{ reason: "malformed" }]'],
    "a lookup is given": [
        sale("09:10"),
        'given labels = [{ product: "a", label: "apple" }]',
        'expect labelled = [{ label: "apple" }]',
    ],
    "floats may be rounded": [
        "given sales = [{ amount: 1 }, { amount: 0 }, { amount: 0 }]",
        "expect board = [{ product: null, mean: 0.333333333333 }]",
    ],
    "rows name different columns": [
        "given sales = [{ amount: 1 }, { amount: 2 }]",
        "expect sales = [{ product: null }, { amount: 1 }]",
    ],
}


@pytest.mark.parametrize("name", PASSING)
def test_steps(name: str, tmp_path: Path) -> None:
    done = run_steps(tmp_path, *PASSING[name])
    assert done.code == 0, done.stdout + done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["test.flow"]


def test_a_failure_shows_the_rows_and_the_next_test_still_runs(tmp_path: Path) -> None:
    wrong = 'expect board = [{ product: "a", total: 2 }]'
    done = run_steps(tmp_path, sale("09:10"), wrong, '}\ntest "next" {', "given sales = []", "expect board = []")
    assert done.code == 1
    assert done.stdout.splitlines() == [
        "FAILED it",
        "  test.flow:12: `board` has 1 row(s) missing (-) and 1 unexpected (+)",
        '  - {"product":"a","total":2}',
        '  + {"product":"a","total":1}',
        "ok     next",
    ]


def test_each_row_counts(tmp_path: Path) -> None:
    assert run_steps(tmp_path, sale("09:10"), sale("09:10"), "expect sales = [{ amount: 1 }]").code == 1


def test_a_bad_row_fails_its_test_by_its_line(tmp_path: Path) -> None:
    done = run_steps(tmp_path, "given sales = [{ amount: 1 }]", "expect hourly = []")
    assert done.code == 1
    assert "test.flow:11: the row has no time" in done.stdout


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("expct board = []", "did you mean `expect`?"),
        ("expect bord = []", "did you mean `board`?"),
        ("expect board = [{ totl: 1 }]", "did you mean `total`?"),
        ("given sales = [{ amount: 1.5 }]", "nothing is rounded"),
        ("given sales = [1]", "expected a record"),
        ("given rejects = []", "has no source to replace"),
        ('watermark "soon"', "expected a time"),
        ('restart "now"', "is not written like this"),
    ],
)
def test_a_wrong_step_is_shown_in_place(step: str, message: str, tmp_path: Path) -> None:
    done = run_steps(tmp_path, step, "expect board = []")
    assert done.code == 2
    assert message in done.stderr
    assert "test.flow:11:" in done.stderr


def test_a_test_connects_to_nothing(tmp_path: Path) -> None:
    flow = 'let t = source kafka("t", brokers: env("NO_SUCH_BROKERS"), stop: latest) { x: int }\n'
    done = run_steps(tmp_path, "expect t = []", flow=flow)
    assert done.code == 2
    assert "given t = " in done.stderr


@pytest.mark.parametrize("flow", sorted(EXAMPLES.rglob("*.flow")), ids=lambda flow: flow.stem)
def test_each_example_has_tests_that_pass(flow: Path) -> None:
    done = weir.command("test", flow)
    assert done.code == 0, done.stdout + done.stderr
    assert done.stdout.startswith("ok ")
