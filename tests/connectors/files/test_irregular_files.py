"""Files with old line ends, loose JSON, totals, or columns that came later."""

import gzip
import json
from decimal import Decimal
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from tests.support import weir
from tests.support.web import Answer, serve

ROWS = [{"k": "a", "x": 1}, {"k": "b", "x": 2}]
SCHEMA = "{ k: string, x: int }"
TIPS = "{ k: string, x: int, tip: int }"
SMALL_BATCHES = ["--set", "batch.rows=3", "--set", "threads=4"]


def read(folder: Path, name: str, text: str, rest: str = "", *flags: str) -> weir.Run:
    (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return weir.run(weir.write_flow(folder, f'source file("{name}") {rest}'), *flags)


@pytest.mark.parametrize("schema", [SCHEMA, ""])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.csv", "k,x\ra,1\rb,2\r"),
        ("in.csv", '\ufeffReport\r\r"k";"x"\r"a";1\r"b";2'),
        ("in.csv", "k,x\ra,1\nb,2\r\n"),
        ("in.csv", "k,x\r\r\na,1\r\r\nb,2\r\r\n"),
        ("in.tsv.gz", "k\tx\ra\t1\rb\t2\r"),
        ("in.jsonl", '{"k":"a","x":1}\r\r{"k":"b","x":2}\r'),
    ],
    ids=repr,
)
def test_lines_may_end_in_a_carriage_return(tmp_path: Path, name: str, text: str, schema: str) -> None:
    assert read(tmp_path, name, text, schema).rows == ROWS


def test_a_carriage_return_is_data_where_lines_end_otherwise(tmp_path: Path) -> None:
    assert read(tmp_path, "in.csv", '"k\rk",x\n"a\rb",1\n').rows == [{"k\rk": "a\rb", "x": 1}]


def test_carriage_returns_count_lines_and_serve_on_stdin(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, f"source stdin(format: csv) {SCHEMA}")
    with weir.start(flow) as running:
        running.feed("k,x\ra,1\r")
        running.until(lambda: running.rows == ROWS[:1])
        running.feed("b,many\r")
        assert "stdin:3:" in running.finish().stderr


@pytest.mark.parametrize("follow", ["false", "true"])
def test_a_later_run_reads_on_after_a_carriage_return(tmp_path: Path, follow: str) -> None:
    flow = weir.write_flow(tmp_path, f'source file("in.csv", follow: {follow}) {SCHEMA}')
    for added, row in zip(["k,x\ra,1\r", "b,2\r"], ROWS, strict=True):
        weir.append(tmp_path / "in.csv", added)
        with weir.start(flow, "--state", "state", "--set", "checkpoint.every=10ms") as running:
            running.until(lambda: running.rows)
            assert (running.stop() if follow == "true" else running.finish()).rows == [row]


@pytest.mark.parametrize("schema", ["{ s: string, f: float }", ""])
def test_json_as_python_and_javascript_write_it(tmp_path: Path, schema: str) -> None:
    rows = [("hi \ud83d", float("nan")), ("\ude00\ud83d\ud83d\ude00", float("inf")), ("\ud83d\n", float("-inf"))]
    text = "".join(json.dumps({"s": s, "f": f, "\ud800": [f, {"s": s}]}) + "\n" for s, f in [*rows, ("", 0.5)])
    assert read(tmp_path, "in.jsonl", text, f"{schema} | select s, f").rows == [
        {"s": "hi \ufffd", "f": "NaN"},
        {"s": "\ufffd\ufffd😀", "f": "Infinity"},
        {"s": "\ufffd\n", "f": "-Infinity"},
        {"s": "", "f": Decimal("0.5")},
    ]


def test_a_reply_may_hold_the_same(tmp_path: Path) -> None:
    body = b'{"took": NaN, "rows": [{"s": "NaN \\" \\ud83d", "f": -Infinity, "x": ""}]}'
    with serve(lambda _: Answer(body)) as server:
        flow = weir.write_flow(tmp_path, f'source http("{server.url}", rows: "rows") {{ s: string, f: float, x: int }}')
        assert weir.succeed(flow).rows == [{"s": 'NaN " \ufffd', "f": "-Infinity", "x": None}]


@pytest.mark.parametrize("kind", ["int", "float", "decimal(9, 2)", "bool", "date", "timestamp", "timestamp(unit: s)"])
def test_an_empty_json_string_is_null_for_what_is_no_string(tmp_path: Path, kind: str) -> None:
    text = '{"v": "", "in": {"vs": [" "]}}\n'
    done = read(tmp_path, "in.jsonl", text, f"{{ v: {kind}, `in`: {{ vs: [{kind}] }} }}")
    assert done.rows == [{"v": None, "in": {"vs": [None]}}], done.stderr
    assert "declared `not null`" in read(tmp_path, "in.jsonl", text, f"{{ v: {kind} not null }}").stderr


@pytest.mark.parametrize("value", ["NaN", "Infinit", "-", "NaNs"])
def test_what_is_no_int_is_still_malformed(tmp_path: Path, value: str) -> None:
    done = read(tmp_path, "in.jsonl", f'{{"x": {value}}}\n', "{ x: int }")
    assert done.code == 1
    assert "in.jsonl:1:" in done.stderr


def test_a_key_that_comes_after_the_sample_is_named_once(tmp_path: Path) -> None:
    early = weir.as_lines([{"x": 1, "user": {"pad": "p" * 1000}}] * 1100)
    text = early + weir.as_lines([{"x": 1, "tip": 2, "user": {"age": 3}}] * 2000)
    rest = "| reduce n = sum(x), users = count(user)"
    done = read(tmp_path, "in.jsonl", text, rest, "--set", "batch.rows=100")
    assert done.rows == [{"n": 3100, "users": 3100}]
    assert done.stderr.count("is not read") == 2
    assert 'in.jsonl:1101: the key "tip"' in done.stderr
    assert 'in.jsonl:1101: the key "user.age"' in done.stderr
    assert "is not read" not in read(tmp_path, "in.jsonl", text, "{ x: int } | sink discard()").stderr


def test_keys_without_end_get_few_warnings(tmp_path: Path) -> None:
    (tmp_path / "a.jsonl").write_text('{"x": 1}\n')
    (tmp_path / "b.jsonl").write_text(weir.as_lines({f"key{n}": n} for n in range(500)))
    done = weir.succeed(weir.write_flow(tmp_path, 'source file("*.jsonl") | sink discard()'))
    assert done.stderr.count("is not read") == 10


@pytest.mark.parametrize("flags", [[], SMALL_BATCHES])
@pytest.mark.parametrize(
    ("ending", "label"),
    [
        ("Total,,9\n", "Total"),
        (',"GRAND TOTAL:",9', "GRAND TOTAL:"),
        ("Summe 2026,,9\n" + ",,\n" * 600, "Summe 2026"),
        ("合计,,9\nExported by the till,,\n", "合计"),
        ("TotalEnergies,,9\n", None),
        ("Total,,9\nz,,1\n", None),
        ('a,"x\nTotal",9\n', None),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_last_row_of_totals_is_named(tmp_path: Path, ending: str, label: str | None, flags: list[str]) -> None:
    text = "k,note,x\n" + "a,,1\nTotal,,1\n" * 200 + "b,,1\n" + ending
    done = read(tmp_path, "in.csv", text, "{ x: int } | filter x == 9 | reduce n = count()", *flags)
    assert done.rows == [{"n": 1}]
    assert done.stderr.count("the last row starts with") == (1 if label else 0)
    assert not label or f'in.csv:403: the last row starts with "{label}"' in done.stderr


def test_the_totals_of_each_file_and_of_stdin_are_named(tmp_path: Path) -> None:
    text = "k\tx\na\t1\nTotal\t1\n"
    for name in ("a.tsv", "b.tsv"):
        (tmp_path / name).write_text(text)
    flow = weir.write_flow(tmp_path, f'source file("*.tsv")\nsource stdin(format: tsv) {SCHEMA} | sink discard()')
    warnings = weir.succeed(flow, stdin=text).stderr
    assert [name for name in ("a.tsv", "b.tsv", "stdin") if f"{name}:3: the last row" not in warnings] == []


def write_table(path: Path, rows: list[weir.Row]) -> None:
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    else:
        lines = [["Report"], rows[0], *(row.values() for row in rows)]
        path.write_text("".join(";".join(map(str, line)) + "\n" for line in lines))


@pytest.fixture(params=["csv", "parquet"])
def days(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    """A glob in whose last file a column is new."""
    write_table(tmp_path / f"1.{request.param}", ROWS * 20)
    write_table(tmp_path / f"2.{request.param}", ROWS)
    write_table(tmp_path / f"3.{request.param}", [{"Tip": 7, "k": "c", "x": 3}])
    return f"*.{request.param}"


@pytest.mark.parametrize("flags", [[], SMALL_BATCHES])
def test_a_column_that_older_files_lack_is_null_there(tmp_path: Path, days: str, flags: list[str]) -> None:
    done = weir.succeed(weir.write_flow(tmp_path, f'source file("{days}") {TIPS}'), *flags)
    assert done.rows == [*(row | {"tip": None} for row in ROWS * 21), {"k": "c", "x": 3, "tip": 7}]
    assert done.stderr.count("has no column `tip`") == 1
    assert f"{days.replace('*', '1')} has no column `tip`, so it is null" in done.stderr


@pytest.mark.parametrize("column", ["tipp: int", "tip: int not null"])
def test_a_column_that_no_file_has_or_that_may_not_be_null_is_refused(tmp_path: Path, days: str, column: str) -> None:
    done = weir.run(weir.write_flow(tmp_path, f'source file("{days}") {{ x: int, {column} }}'))
    assert (done.code, done.rows) == (1, [])
    assert f"{days.replace('*', '1')} has no column `{column.partition(':')[0]}`" in done.stderr


def test_a_column_that_only_later_files_have_is_named_when_columns_are_inferred(tmp_path: Path, days: str) -> None:
    done = weir.succeed(weir.write_flow(tmp_path, f'source file("{days}") | reduce n = sum(x)'))
    assert done.rows == [{"n": 66}]
    assert f'{days.replace("*", "3")} has a column "Tip" that the first file lacks' in done.stderr


def test_a_followed_file_may_lack_a_column_too(tmp_path: Path) -> None:
    (tmp_path / "1.csv").write_text("k,x\n")
    (tmp_path / "2.csv").write_text("k,x,tip\n")
    flow = weir.write_flow(tmp_path, f'source file("*.csv", follow: true) {TIPS}')
    for row in ROWS:
        weir.append(tmp_path / "1.csv", f"{row['k']},{row['x']}\n")
        with weir.start(flow, "--state", "state", "--set", "checkpoint.every=10ms") as running:
            running.until(lambda: running.rows)
            assert running.stop().rows == [row | {"tip": None}]
