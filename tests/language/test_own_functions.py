"""`fn` and `import`."""

from pathlib import Path

import pytest

from tests.support import weir
from tests.support.edited import Job, values

SOURCE = "source stdin() { x: int, y: decimal(5, 2), s: string }"
ROWS = weir.as_lines([{"x": 1, "y": 0.5, "s": "a1"}, {"x": 3, "y": 1.5, "s": "b2"}])


def rows_of(folder: Path, text: str) -> list[weir.Row]:
    return weir.succeed(weir.write_flow(folder, text), stdin=ROWS).rows


def test_a_function_is_typed_at_each_call_and_its_parameters_capture_no_column(tmp_path: Path) -> None:
    text = f"{SOURCE} | select a = less(y, x), b = less(x, 1)\nfn less(x, y) = twice(x) - y\nfn twice(y) = y + y"
    assert rows_of(tmp_path, text) == [{"a": 0, "b": 1}, {"a": 0, "b": 5}]


def test_a_body_may_hold_aggregates_params_and_constants_and_hides_a_built_in(tmp_path: Path) -> None:
    text = f"""param by = 10
        fn avg(v) = sum(v) * $by / count(v)
        fn digit(text, pattern) = cast(regexp_groups(text, pattern).n as int)
        {SOURCE} | reduce mean = avg(digit(s, '(?<n>\\d)')) | sink stdout(emit: final)"""
    assert rows_of(tmp_path, text) == [{"mean": 15}]


def test_a_function_costs_nothing(tmp_path: Path) -> None:
    """State is found by what a stage computes, so both flows must have the same plan."""
    job = Job(tmp_path)
    flow = 'source file("in.csv") {{ k: string, x: int }} | reduce t = sum({}) | sink file("out.jsonl")'
    job.add("a,1,0")
    job.run(flow.format("x * 2"))
    job.add("a,2,0")
    assert job.run("fn twice(v) = v * 2\n" + flow.format("twice(x)")).stderr == ""
    assert values(job.rows(), "t") == [(6,)]
    assert job.attempt("fn twice(v) = v * 3\n" + flow.format("twice(x)")).code == 2


def test_imports_start_at_the_importing_file_and_each_file_counts_once(tmp_path: Path) -> None:
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/a.flow").write_text('\ufeffimport "b.flow"\r\nfn a(v) = b(v) + 1\r\nsource file("unused.csv")\r\n')
    (tmp_path / "lib/b.flow").write_text('import "../lib/a.flow"\n# é\nfn b(v) = v * 10\n')
    text = f'import "lib/a.flow"\nimport "lib/b.flow"\n{SOURCE} | select a = a(x), b = b(x)'
    assert rows_of(tmp_path, text) == [{"a": 11, "b": 10}, {"a": 31, "b": 30}]


def test_the_new_words_are_still_names(tmp_path: Path) -> None:
    text = f"""let fn = {SOURCE} | select limit = x, sort = x, map = x, drop = s, lookup = s
        let import = fn | drop drop | rename rename = lookup | sort by sort
        import | limit 1"""
    assert rows_of(tmp_path, text) == [{"limit": 3, "sort": 3, "map": 3, "rename": "b2"}]


def test_fmt_lays_out_the_new_forms(tmp_path: Path) -> None:
    tidy = """import "lib.flow"
fn f(a, b) = a[-1] * b
fn risk(m: map(string, [int]), n: int) -> float = python("m.py", "risk")
s | drop a, b | rename c = d | sort by c asc, e | limit 3 | lookup g = http(concat("u", c)) { n: int } with (cache: 1m)
"""
    untidy = tidy.replace(", ", " ,").replace("(", " ( ").replace(" = ", "=").replace(" -> ", "->")
    flow = weir.write_flow(tmp_path, untidy)
    assert weir.command("fmt", flow).code == 0
    assert flow.read_text() == tidy


DOUBLING = "fn f0(v) = v + v\n" + "".join(f"fn f{n}(v) = f{n - 1}(v) + f{n - 1}(v)\n" for n in range(1, 30))
CHAIN = "".join(f"fn g{n:02}(v) = g{n + 1:02}(v)\n" for n in range(40))


@pytest.mark.parametrize(
    ("definitions", "call", "message"),
    [
        ("fn f(v) = g(v)\nfn g(v) = f(v)", "1", "`f` calls `g` calls `f`"),
        ("fn f(v) = v + x", "1", "`x` is not a parameter of `f`"),
        ("fn f(v) = v\nfn f(w) = w", "1", "already is a function `f`"),
        ("fn f(v, v) = v", "1", "`v` is named twice"),
        ("fn f(v: int) = v", "1", "declares no types"),
        ('fn f(v) = python("m.py", "f")', "1", "declares the types"),
        ("fn f(v) = v * 2", "f(x, x)", "write f(v)"),
        ("fn f(v) = v * 2", "f(s)", "cannot compute string * int"),
        ("fn f(v) = v - v", "f(random())", "chance would differ"),
        ("fn taxed(v) = v", "taxd(x)", "did you mean `taxed`?"),
        ('import "missing.flow"', "1", "cannot read missing.flow"),
        ('import "broken.flow"', "1", "broken.flow:2:11: `w` is not a parameter"),
        (DOUBLING, "1", "more than 500000 terms"),
        (CHAIN, "1", "more than 32 deep"),
    ],
    ids=range(14),
)
def test_a_wrong_function_is_refused(tmp_path: Path, definitions: str, call: str, message: str) -> None:
    (tmp_path / "broken.flow").write_text("# é\nfn f(v) = w\n")
    done = weir.run(weir.write_flow(tmp_path, f"{definitions}\n{SOURCE} | select a = {call}"))
    assert (done.code, message in done.stderr) == (2, True), done.stderr
