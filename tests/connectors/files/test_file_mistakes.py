"""Mistakes with files that would lose data, or give a wrong answer without a word."""

import codecs
import gzip
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.paths import EXAMPLES

DATA = EXAMPLES / "data"
ROWS = "a\n1\n2\n"


def call(folder: Path, command: str, flow: str) -> weir.Run:
    return weir.command(command, weir.write_flow(folder, flow).name, cwd=folder)


def warnings(done: weir.Run) -> str:
    assert done.code == 0, done.stderr
    return done.stderr if "warn" in done.stderr.lower() else ""


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    (tmp_path / "in.csv").write_text(ROWS)
    (tmp_path / "soft.csv").symlink_to("in.csv")
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "in.csv")
    (tmp_path / "dangling.csv").symlink_to("out.csv")
    (tmp_path / "here").symlink_to(".")
    return tmp_path


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize("path", ["in.csv", "./in.csv", "soft.csv", "hard.csv", "here/in.csv", "new/../in.csv"])
def test_a_sink_may_not_erase_its_input(folder: Path, command: str, path: str) -> None:
    done = call(folder, command, f'source file("in.csv") | filter a > 0 | sink file("{path}")')
    assert done.code == 2
    assert f"would write over {path}" in done.stderr
    assert (folder / "in.csv").read_text() == ROWS


@pytest.mark.parametrize(
    "flow",
    [
        'source file("i*.csv") | sink file("in.csv")',
        'source file("in.csv") | sink discard()\nsource generate(sales, rows: 1) | sink file("in.csv")',
        'source file("in.csv") | reduce a = sum(a) | sink file("in.csv", emit: changes)',
        'let k = source file("in.csv")\nsource stdin() { b: int } | join k on b == k.a | sink file("in.csv")',
        'source file("o*.csv", follow: true) { a: int } | sink file("out.csv")',
        'source file("logs/**/*.csv", follow: true) { a: int } | sink file("here/logs/out.csv")',
    ],
)
def test_any_source_or_lookup_counts(folder: Path, flow: str) -> None:
    done = call(folder, "check", flow)
    assert done.code == 2
    assert "would write over" in done.stderr


def test_a_final_table_may_replace_its_input(folder: Path) -> None:
    done = call(folder, "run", 'source file("in.csv") | reduce a = sum(a) | sink file("in.csv")')
    assert "this sink replaces in.csv" in warnings(done)
    assert (folder / "in.csv").read_text() == "a\n3\n"


def test_parquet_may_replace_its_input(folder: Path) -> None:
    assert warnings(call(folder, "run", 'source file("in.csv") | sink file("a.parquet")')) == ""
    done = call(folder, "run", 'source file("a.parquet") | filter a > 1 | sink file("a.parquet")')
    assert "if the run is stopped early" in warnings(done)
    assert call(folder, "run", 'source file("a.parquet")').rows == [{"a": 2}]


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        ('reduce a = sum(a) | sink file("i2.csv")', "i2.csv matches i*.csv, so the next run reads"),
        ('sink file("i2.csv")', "i2.csv matches i*.csv, so once it is there"),
        ('sink file("i2.csv", roll_size: 1MiB)', "the parts of i2.csv match i*.csv"),
    ],
)
def test_new_output_that_a_glob_matches_gets_a_warning(folder: Path, rest: str, said: str) -> None:
    assert said in warnings(call(folder, "run", f'source file("i*.csv") | {rest}'))


@pytest.mark.parametrize(
    "flow",
    [
        'source file("in.csv") | sink file("in.csv", roll_size: 1MiB)',
        'source file("i*.csv") | sink file("inner/in.csv")',
        'source file("*n.csv") | sink file(".in.csv")',
        'let s = source file("in.csv")\ns | sink file("o.csv")\ns | sink file("o.csv", roll_size: 1MiB)',
        'let s = source file("in.csv")\ns | sink file("/dev/null", format: csv)\n'
        's | sink file("/dev/null", format: json)',
    ],
)
def test_paths_that_only_look_alike_pass(folder: Path, flow: str) -> None:
    assert warnings(call(folder, "run", flow)) == ""


def test_commands_that_run_no_sink_refuse_none(folder: Path) -> None:
    test = 'test "t" {\n  given s = [{ a: 1 }]\n  expect s = [{ a: 1 }]\n}'
    assert call(folder, "test", f'let s = source file("in.csv")\ns | sink file("in.csv")\n{test}').code == 0
    assert warnings(weir.command("diff", "test.flow", "test.flow", cwd=folder)) == ""
    assert (folder / "in.csv").read_text() == ROWS


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('sink file("out.csv")', 'sink file("./out.csv")'),
        ('sink file("out.csv")', 'sink file("dangling.csv")'),
        ('sink file("out.csv")', 'reduce n = count() | sink file("here/out.csv")'),
        ('sink file("out.csv", roll_size: 1MiB)', 'sink file("out.csv", roll_every: 1m)'),
    ],
)
def test_two_sinks_may_not_share_a_file(folder: Path, first: str, second: str) -> None:
    done = call(folder, "run", f'let s = source file("in.csv")\ns | {first}\ns | {second}')
    assert done.code == 2
    assert "the sink on line 2 writes to" in done.stderr
    assert list(folder.glob("out*")) == []


def column(folder: Path, name: str, values: list[object]) -> None:
    if name == "a.jsonl":
        text = weir.as_lines({"k": "x", "v": value} for value in values)
    else:
        delimiter = ";" if name == "semicolons.csv" else ","
        text = f"k{delimiter}v\n" + "".join(f'x{delimiter}"{value}"\n' for value in values)
    (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("name", "values", "cause", "remedy"),
    [
        ("a.csv", [900, 1200, "n/a"], "n/a", '`null: "n/a"`'),
        ("a.csv", [900, "1,234"], "1,234", '`decimal: "."` or `decimal: ","`'),
        ("a.csv", ["1,5", "2,25"], "1,5", 'with `decimal: ","` on'),
        ("semicolons.csv", [900, "1.200"], "1.200", '`decimal: "."` or `decimal: ","`'),
        ("semicolons.csv", [900, "1 200"], "1 200", "`int`"),
        ("a.csv", ["03/04/2026"], "03/04/2026", '`date(format: "%d/%m/%Y")`'),
        ("a.csv", ["12/31/2026 10:30"], "12/31/2026 10:30", '`timestamp(format: "%m/%d/%Y %H:%M")`'),
        ("a.csv", ["2 Jan 2026"], "2 Jan 2026", "`date`"),
        ("a.csv", ["2026-01-02", "2026-01-03", "-"], "-", '`null: "-"`'),
        ("a.jsonl", ["900", "1200"], "900", "`int`"),
        ("a.jsonl", [900, None, "12.5"], "12.5", "`decimal(18, 2)`"),
        ("a.jsonl", [900, 1200, "n/a"], "n/a", "`int`"),
    ],
)
def test_what_kept_a_column_text_is_named(
    tmp_path: Path, name: str, values: list[object], cause: str, remedy: str
) -> None:
    column(tmp_path, name, values)
    schema = weir.command("schema", name, cwd=tmp_path)
    assert schema.stdout == "{ k: string, v: string }\n"
    for said in map(warnings, [schema, call(tmp_path, "check", f'source file("{name}")')]):
        assert said.count("is mostly") == 1
        assert "column `v`" in said
        assert f'"{cause}" makes it a string' in said
        assert remedy in said


def test_a_nested_field_is_named_by_its_path(tmp_path: Path) -> None:
    column(tmp_path, "a.jsonl", [[{"price": "900"}]])
    assert "column `v.price`" in warnings(call(tmp_path, "check", 'source file("a.jsonl")'))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize(
    "values",
    [["007", "120", "900"], ["+4930123456"], ["1" * 25], ["1.2.3"], ["192.168.100.200"], ["a", "b", "1"], ["10:30"]],
)
def test_codes_and_words_get_no_warning(tmp_path: Path, name: str, values: list[object]) -> None:
    column(tmp_path, name, values)
    assert warnings(call(tmp_path, "check", f'source file("{name}")')) == ""


@pytest.mark.parametrize("rest", ['"a.csv") | select k', '"a.csv") { v: string }', '"a.csv", null: "n/a")'])
def test_a_column_that_is_unused_or_settled_gets_no_warning(tmp_path: Path, rest: str) -> None:
    column(tmp_path, "a.csv", [900, 1200, "n/a"])
    assert warnings(call(tmp_path, "check", f"source file({rest}")) == ""


@pytest.mark.parametrize("name", sorted(path.name for path in DATA.iterdir() if path.suffix != ".md"))
def test_the_examples_data_gets_no_warning(name: str) -> None:
    assert warnings(weir.command("schema", name, cwd=DATA)) == ""


@pytest.fixture
def logs(tmp_path: Path) -> Path:
    for name in ["1.jsonl", "2.jsonl"]:
        (tmp_path / name).write_text(weir.as_lines([{"path": "/", "user": {"name": "a"}}, {"status": 200}]))
    (tmp_path / "0.jsonl").touch()
    return tmp_path


@pytest.mark.parametrize(
    ("schema", "field", "near"), [("pth: string", "pth", "path"), ("user: { nmae: string }", "user.nmae", "name")]
)
def test_a_misspelt_field_gets_one_warning_from_the_run(logs: Path, schema: str, field: str, near: str) -> None:
    flow = f'source file("*.jsonl") {{ {schema} }}'
    assert warnings(call(logs, "check", flow)) == ""
    done = call(logs, "run", flow)
    assert len(done.rows) == 4
    assert done.stderr.count("did you mean") == 1
    assert f"1.jsonl has no field `{field}`" in done.stderr
    assert f'did you mean "{near}"?' in done.stderr


def test_a_misspelt_field_of_a_followed_file(logs: Path) -> None:
    with weir.start(weir.write_flow(logs, 'source file("1.jsonl", follow: true) { pth: string }')) as running:
        running.until(lambda: len(running.rows) == 2)
        assert running.stop().stderr.count('did you mean "path"?') == 1


@pytest.mark.parametrize(
    "rest",
    [
        "{ PATH: string, status: int }",
        "{ referrer: string }",
        "{ path: string, paths: string }",
        "{ pth: string, status: int } | select status",
    ],
)
def test_a_field_that_is_found_unused_or_like_no_other_gets_no_warning(logs: Path, rest: str) -> None:
    assert "did you mean" not in weir.succeed(weir.write_flow(logs, f'source file("*.jsonl") {rest}')).stderr


@pytest.mark.parametrize(
    ("rest", "files"),
    [
        ('sink file("out.csv", spreadsheet: true)', 1),
        ('sink file("out.tsv.gz", spreadsheet: true)', 1),
        ('keyBy city | reduce n = count() | sink file("out.csv", spreadsheet: true)', 1),
        ('sink file("out.csv", spreadsheet: true, roll_size: 1KiB)', 2),
    ],
)
def test_each_file_for_a_spreadsheet_starts_with_a_byte_order_mark(tmp_path: Path, rest: str, files: int) -> None:
    (tmp_path / "in.csv").write_text("city\n" + "Köln\n" * 1500, encoding="utf-8")
    weir.succeed(weir.write_flow(tmp_path, f'source file("in.csv") | {rest}'))
    written = list(tmp_path.glob("out*"))
    assert len(written) == files
    for path in written:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert data.startswith(codecs.BOM_UTF8 + b"city")
        assert data.count(codecs.BOM_UTF8) == 1
        assert "Köln".encode() in data


def test_a_later_run_adds_no_second_byte_order_mark(folder: Path) -> None:
    flow = weir.write_flow(folder, 'source file("in.csv") | sink file("out.csv", spreadsheet: true)')
    weir.succeed(flow, "--state", "state")
    weir.append(folder / "in.csv", "3\n")
    weir.succeed(flow, "--state", "state")
    assert (folder / "out.csv").read_bytes() == codecs.BOM_UTF8 + b"a\n1\n2\n3\n"
