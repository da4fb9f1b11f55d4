"""A newcomer's likely mistake gets a warning or an error that shows what to write instead."""

import re
from pathlib import Path

import pytest

from tests.support import weir

ROWS = 'source file("in.csv") { path: string, `unit price`: int, ts: timestamp }'
PAGES = 'let p = source file("pages.csv") { path: string, name: string }\n'
PRICE = "back quotes: `unit price`"


def run(folder: Path, flow: str) -> weir.Run:
    (folder / "in.csv").write_text("path,unit price,ts\na,1,2026-03-01T10:30:00Z\nb,2,2026-03-01T10:30:00Z\n")
    (folder / "pages.csv").write_text("path,name\nA,home\n")
    return weir.run(weir.write_flow(folder, flow))


def hint(done: weir.Run) -> str:
    return done.stderr.partition("hint: ")[2]


def read_time(folder: Path, value: str, declared: str) -> weir.Run:
    flow = weir.write_flow(folder, f"source stdin(format: json) {{ t: {declared} }}")
    return weir.run(flow, stdin=weir.as_lines([{"t": value}]))


@pytest.mark.parametrize(
    ("stage", "advice"),
    [
        ('topN 1 by "unit price"', PRICE),
        ('topN 1 by path, "unit price" asc', PRICE),
        ('maxBy "unit price"', PRICE),
        ('minBy "no such column"', "`back quotes`"),
        ('reduce m = max("unit price")', PRICE),
        ('reduce m = max_by(path, "unit price")', PRICE),
        ('running m = 1 + count_distinct("unit price")', PRICE),
        ('filter "path" == "a"', "back quotes: `path`"),
        ('select d = to_char(ts, "yyyy-MM-dd")', '"%Y-%m-%d"'),
        ('select d = to_char(ts, "YYYY-MM-DD HH24:MI:SS")', '"%Y-%m-%d %H:%M:%S"'),
        ('keyBy d = date_format(ts, "dd.mm.yy hh:mm") | dedup first', '"%d.%m.%y %H:%M"'),
        ('select d = to_char(ts, "Q")', "strftime pattern, such as"),
    ],
)
def test_a_likely_mistake_runs_with_one_warning(tmp_path: Path, stage: str, advice: str) -> None:
    done = run(tmp_path, f"{ROWS} | {stage}")
    assert (done.code, done.stderr.count("warning:")) == (0, 1), done.stderr
    assert advice in hint(done)


@pytest.mark.parametrize(
    ("stage", "row"),
    [
        ("maxBy `unit price` | select path", {"path": "b"}),
        ('reduce n = count() where path != "path"', {"n": 2}),
        ('select label = "unit price"', {"label": "unit price"}),
        ('select d = to_char(ts, "%Y-%m-%d")', {"d": "2026-03-01"}),
    ],
)
def test_what_is_meant_gets_no_warning(tmp_path: Path, stage: str, row: weir.Row) -> None:
    done = run(tmp_path, f"{ROWS} | {stage}")
    assert "warning" not in done.stderr
    assert done.rows[0] == row


@pytest.mark.parametrize(
    ("stage", "advice"),
    [
        ('reduce s = sum("unit price")', PRICE),
        ('reduce s = sum("Betrag €")', "back quotes"),
        ("reduce s = sum(Betrag €)", "back quotes"),
        ("reduce s = sum(credit limit)", "back quotes"),
        ('keyBy "unit price"', PRICE),
        ('keyBy "Filiale"', "back quotes"),
        ("keyBy unit price", "back quotes"),
        ('filter "unit price" > 1', PRICE),
        ("join p on path == path", "`p.column`"),
        ("join p on path == p.path | select p.name", "write `name` alone"),
        ("left join p on path == p.path", "| join left"),
        ("INNER JOIN p on path == p.path", "| join users"),
        ("sort by ts nulls first", "nulls come last"),
        ("sort by 1", "name the column"),
        ("select distinct path", "| dedup first"),
        ("order by ts", "`sort by total`"),
        ("select path ORDER BY path", "`sort by total`"),
        ("group by path", "| keyBy"),
        ("reduce n = count() group by path", "| keyBy"),
        ("where path == 'a'", "| filter"),
        ("select path\nwhere path == 'a'", "| filter"),
        ("filter path like 'a%'", "starts_with"),
        ("filter path not like 'a%'", "starts_with"),
        ("reduce n = count(*)", "`count()`"),
        ("reduce n = count(distinct path)", "count_distinct"),
        ("reduce count() as n", "name comes before"),
        ("select *", "without a `select`"),
    ],
)
def test_a_wrong_stage_is_shown_the_right_form(tmp_path: Path, stage: str, advice: str) -> None:
    done = run(tmp_path, f"{PAGES}{ROWS} | {stage}")
    assert done.code == 2
    assert advice in hint(done), done.stderr


@pytest.mark.parametrize(
    ("flow", "advice"),
    [
        ("select * from sales", "starts with its source"),
        ("SELECT a, count(*)\nFROM sales\nGROUP BY a", "starts with its source"),
        ("let s = select a from sales", "starts with its source"),
        ('source file("in.csv") { unit price: int }', "back quotes"),
        ('source file("in.csv") { "unit price": int }', "back quotes"),
    ],
)
def test_a_wrong_statement_is_shown_the_right_form(tmp_path: Path, flow: str, advice: str) -> None:
    done = run(tmp_path, flow)
    assert done.code == 2
    assert advice in hint(done), done.stderr


def test_a_join_matches_on_what_its_let_computes(tmp_path: Path) -> None:
    done = run(tmp_path, f"{PAGES}| derive path = lower(path)\n{ROWS} | join p on path == p.path | select name")
    assert done.rows == [{"name": "home"}]


def test_given_says_that_it_feeds_the_source(tmp_path: Path) -> None:
    test = 'test "t" { given top = [{ n: 3 }] expect top = [] }'
    done = weir.command("test", weir.write_flow(tmp_path, f"let top = {ROWS} | reduce n = count()\n{test}"))
    assert done.code == 2
    assert "`given` feeds the source that `top` starts from" in hint(done)


@pytest.mark.parametrize(
    ("value", "declared"),
    [
        ("01/03/26", 'date(format: "%d/%m/%Y")'),
        ("01/03/202", 'date(format: "%d/%m/%Y")'),
        ("26-03-01", 'date(format: "%F")'),
        ("261112", 'date(format: "%Y%m%d")'),
        ("01/03/26 0026", 'timestamp(format: "%d/%m/%Y %H%M")'),
    ],
)
def test_a_short_year_is_malformed(tmp_path: Path, value: str, declared: str) -> None:
    done = read_time(tmp_path, value, declared)
    assert (done.code, done.rows) == (1, [])
    assert "`%y`" in done.stderr


@pytest.mark.parametrize(("value", "year", "day"), [("01/03/0026", "%Y", "0026-03-01"), ("1/3/26", "%y", "2026-03-01")])
def test_a_year_that_fits_its_pattern_is_read(tmp_path: Path, value: str, year: str, day: str) -> None:
    assert read_time(tmp_path, value, f'date(format: "%d/%m/{year}")').rows == [{"t": day}]


@pytest.mark.parametrize(
    ("value", "declared", "readings"),
    [
        ("01.03.2026", "date", ["2026-03-01", "2026-01-03"]),
        ("1/3/26", "date", ["2026-03-01", "2026-01-03"]),
        ("25-03-2026", "date", ["2026-03-25"]),
        ("01.03.2026, 10:30", "timestamp", ["2026-03-01T10:30:00Z", "2026-01-03T10:30:00Z"]),
        ("3/25/2026 1:30:05 PM", "timestamp", ["2026-03-25T13:30:05Z"]),
        ("25/03/2026 10:30:00.250 +01:00", "timestamp", ["2026-03-25T09:30:00.250Z"]),
        ("25.03.2026 10:30", "date", ["2026-03-25T10:30:00Z"]),
        ("45.45.2026", "date", []),
    ],
)
def test_each_suggested_pattern_reads_the_value(tmp_path: Path, value: str, declared: str, readings: list[str]) -> None:
    done = read_time(tmp_path, value, declared)
    assert done.code == 1
    suggested = re.findall(r'`(\w+\(format: "[^"]+"\))`', done.stderr)
    assert [read_time(tmp_path, value, each).rows[0]["t"] for each in suggested] == readings
