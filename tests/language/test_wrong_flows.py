"""A wrong flow exits 2 with its place, its line, a caret and a hint, before any data is read."""

import re
from pathlib import Path

import pytest

from tests.support import weir

MARK = "»"
ROWS = 'source file("in.csv") { user: string, amount: int, ts: timestamp }'
ENDLESS = "source stdin(format: json) { user: string, ts: timestamp }"
TABLE = f"{ROWS} | keyBy user | reduce total = sum(amount)"
TIMED = f"{ROWS} | watermark ts"
# Each ends where a stage goes, and names the other side `b`.
LOGS, TIMED_LOGS = f"let b = {ROWS}\n{ROWS}\n|", f"let b = {TIMED}\n{TIMED}\n|"
KEY = "as o on user == o.user"
KEYED = f"{ROWS} | keyBy user\n|"
COUNT = "=> { n: count() }"

# The flow, with a mark where the caret belongs; a part of the message; a part of the hint.
WRONG = {
    "column": (f"{ROWS}\n| filter »amont > 0", "unknown column `amont`", "did you mean `amount`"),
    "no near column": (f"{ROWS}\n| filter »zebra > 0", "unknown column `zebra`", "user, amount, ts"),
    "dropped column": (f"{TABLE}\n| filter »amount > 0", "unknown column `amount`", "total"),
    "after an accent": (f'{ROWS}\n| derive é = "ü", b = »amont', "unknown column", "`amount`"),
    "stage": (f"{ROWS}\n| »fliter amount > 0", "unknown stage", "`filter`"),
    "function": (f"{ROWS}\n| derive u = »uper(user)", "unknown function", "`upper`"),
    "stream": (f"let sales = {ROWS}\n»sale | select user", "unknown stream", "`sales`"),
    "type": ('source file("in.csv") { amount: »integer }', "unknown type", "`int`"),
    "setting": (f"set »treads = 2\n{ROWS}", "unknown setting", "`threads`"),
    "time zone": (f'set timezone = »"Asia/Shangai"\n{ROWS}', "unknown time zone", "Asia/Shanghai"),
    "param": (f"param least = 1\n{ROWS} | filter amount > »$lest", "unknown param", "`least`"),
    "variable": (f'{ROWS}\n| filter user == »env("WEIR_NOT_SET")', "WEIR_NOT_SET is not set", "default"),
    "source option": ('source file("in.csv", »formt: csv) { user: string }', "`formt`", "`format`"),
    "stage option": (f"{ROWS} | keyBy user\n| dedup first with (»tll: 1h)", "unknown option", "`ttl`"),
    "one equals sign": (f"{ROWS}\n| filter amount »= 1", "found `=`", "=="),
    "open bracket": (f"{ROWS}\n| filter »(amount > 1", "never closed", ")"),
    "open quotes": (f'{ROWS}\n| filter user == »"a', "not closed", "closing"),
    "mixed types": (f'{ROWS}\n| filter »amount == "a"', "cannot mix int and string", "cast"),
    "no condition": (f"{ROWS}\n| filter »amount", "expected a condition", "compare"),
    "equals null": (f"{ROWS}\n| filter »user == null", "null", "is null"),
    "sum of text": (f"{ROWS}\n| reduce total = sum(»user)", "needs a number", "cast"),
    "stray aggregate": (f"{ROWS}\n| filter »sum(amount) > 1", "is an aggregate", "reduce"),
    "bare column": (f"{ROWS} | keyBy user\n| reduce a = »amount", "neither a key", "keyBy"),
    "lag in reduce": (f"{ROWS}\n| reduce a = »lag(amount)", "only in `running`", "running"),
    "first of a table": (f"{TABLE}\n| reduce a = »first(total)", "arrival order", "max_by"),
    "running a table": (f"{TABLE}\n| »running a = sum(total)", "arrival order", "before"),
    "late watermark": (f"{ROWS} | keyBy user | dedup first\n| »watermark ts - 5s", "cannot stand here", "before"),
    "no watermark": (f"{ENDLESS}\n| »window tumble(ts, 1h) | reduce n = count()", "never close", "watermark ts"),
    "window of ints": (f"{ROWS}\n| window tumble(»amount, 1h) | reduce n = count()", "not a timestamp", "unit"),
    "no unit": (f"{ROWS}\n| window tumble(ts, »60) | reduce n = count()", "duration", "5s"),
    "late session": (
        f"{ROWS}\n| »window session(ts, 30s) with (lateness: 1m) | reduce n = count()",
        "no `lateness`",
        "watermark",
    ),
    "name clash": (f"let b = {ROWS}\n{ROWS} | join »b on user == b.user", "column `amount`", "rename"),
    "alias clash": (f"{LOGS} join b as »user on amount == user.amount", "`user`", "another name"),
    "column of the other side": (f"{LOGS} join b as o on user == o.»usr", "unknown column `usr`", "`user`"),
    "column after semi": (f"{LOGS} join semi b {KEY} | select x = »o.amount", "unknown column `o`", "user"),
    "join without a condition": (f"{LOGS} join b as o on »o.amount", "expected a condition", "compare"),
    "key of two types": (f"{LOGS} join full b as o on »user == o.amount", "cannot match string with int", "cast"),
    "right asof": (f"{TIMED_LOGS} join »right asof b {KEY}", "`right`", "`left`"),
    "asof without a watermark": (f"let b = {TIMED}\n{ROWS} | join »asof b {KEY}", "no watermark", "watermark ts"),
    "versions without a watermark": (f"let b = {ROWS}\n{TIMED} | join asof »b {KEY}", "watermark", "`latest`"),
    "asof of totals": (f"let b = {TABLE}\n{TIMED} | join asof »b {KEY}", "have no times", "`latest`"),
    "asof by part of a key": (
        f"let b = {TIMED} | keyBy user, amount | dedup last\n{TIMED}\n| join asof b as o on »user == o.user",
        "whole key",
        "`amount`",
    ),
    "latest after a table": (f"let b = {ROWS}\n{TABLE}\n| join »latest b {KEY}", "needs a log", "plain `join`"),
    "empty interval": (f"{TIMED_LOGS} join b as o on »o.ts > ts + 1m and o.ts < ts", "no two times", "earlier"),
    "ttl of a lookup": (f"{LOGS} join b {KEY} with (ttl: »1h)", "this is a lookup", "remove it"),
    "ttl of asof": (f"{TIMED_LOGS} join asof b {KEY} with (ttl: »1h)", "for a plain join", "remove it"),
    "refresh of a plain join": (f"{LOGS} join full b {KEY} with (refresh: »1h)", "for a lookup", "bounded"),
    "running an outer join": (f"{LOGS} join full b {KEY} | »running n = count()", "arrival order", "before"),
    "watermark after a join": (f"{LOGS} join semi b {KEY} | »watermark ts", "cannot stand here", "before"),
    "match of a table": (f"{TABLE}\n| »match (a b) {{ a: total > 0 }} {COUNT}", "arrival order", "before"),
    "unknown step": (f"{KEYED} match (bad good) {{ »bda: amount > 0 }} {COUNT}", "unknown step `bda`", "bad"),
    "step without a condition": (f"{KEYED} match (a b) {{ a: »amount }} {COUNT}", "expected a condition", "compare"),
    "pattern of no rows": (f"{KEYED} match (»a? b*) {{ a: true }} {COUNT}", "without taking any row", "`a+`"),
    "endless repetition": (f"{KEYED} match (b (»a?)+) {{ a: true }} {COUNT}", "for ever", "required"),
    "bounds reversed": (f"{KEYED} match (»a{{5,3}}) {{ a: true }} {COUNT}", "never take a row", "at least `n`"),
    "not in the middle": (f"{KEYED} match (a »not b c) {{ a: true }} {COUNT}", "only at the end", "condition"),
    "not without within": (f"{KEYED} match (a not »b) {{ a: true }} {COUNT}", "time to run out", "within"),
    "within without a watermark": (
        f"{KEYED} »match (a b) {{ a: true }} {COUNT} with (within: 1m)",
        "needs a watermark",
        "watermark ts",
    ),
    "window of a match": (f"{KEYED} »window tumble(ts, 1m) | match (a) {{ a: true }} {COUNT}", "no `window`", "within"),
    "result named as a key": (f"{KEYED} match (a) {{ a: true }} => {{ »user: count() }}", "`user`", "another name"),
    "aggregate of two steps": (
        f"{KEYED} match (a b) {{ a: true }} => {{ n: »sum(a.amount + b.amount) }}",
        "names two",
        "each step by itself",
    ),
    "match option": (f"{KEYED} match (a) {{ a: true }} {COUNT} with (»gap: true)", "unknown option", "`gaps`"),
    "one watermark": (f"let b = {ROWS} | watermark ts - 5s\n{ROWS} | union »b", "only one side", "both"),
    "text of a list": (f"{ROWS}\n| derive u = »reverse([user])", "cannot take ([string])", "reverse(str)"),
    "text of a record": (f"{ROWS}\n| derive n = »length({{ a: user }})", "cannot take ({ a: string })", "(str)"),
    "list as a set": (f"{ROWS}\n| derive n = »find_in_set(user, [user])", "cannot take (string, [string])", "strlist"),
    "text of a duration": (f"{ROWS}\n| derive n = »left(ts - ts, 2)", "cannot take (duration, int)", "left(str"),
    "time of a bool": (f"{ROWS}\n| derive at = »to_timestamp(amount > 1)", "cannot take (bool)", "to_timestamp("),
    "unit in a column": (f"{ROWS}\n| derive at = »date_trunc(user, ts)", "cannot come from a column", "literal"),
    "unknown unit": (f'{ROWS}\n| derive at = »date_trunc("dya", ts)', "not one of year", "literal"),
    "zone of a call": (f'{ROWS}\n| derive at = »timezone("Tokyo", ts)', "unknown time zone", "Asia/Tokyo"),
    "unnest of text": (f"{ROWS}\n| unnest »user", "needs a list", "[type]"),
}


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize("name", WRONG)
def test_wrong_flow(name: str, command: str, tmp_path: Path) -> None:
    marked, message, hint = WRONG[name]
    marked = f'{ROWS} | sink file("out.jsonl")\n{marked}'
    [(number, line)] = [(number, line) for number, line in enumerate(marked.split("\n"), 1) if MARK in line]
    column, line = line.index(MARK), line.replace(MARK, "")
    (tmp_path / "in.csv").write_text("user,amount,ts\na,broken,broken\n")

    done = weir.command(command, weir.write_flow(tmp_path, marked.replace(MARK, "")).name, cwd=tmp_path)

    assert (done.code, done.stdout) == (2, ""), done.stderr
    assert not (tmp_path / "out.jsonl").exists()
    said, place, shown, carets, advice = done.stderr.splitlines()
    assert message in said
    assert place.endswith(f" test.flow:{number}:{column + 1}")
    assert shown.endswith(line)
    assert carets.index("^") == shown.index(line) + column
    assert re.match(f"hint: .*{re.escape(hint)}", advice)


@pytest.mark.parametrize(
    "text",
    ["", "# only a comment", "|", f"{ROWS} |", f"{ROWS} | filter " + "(" * 5000 + "true" + ")" * 5000],
    ids=["empty", "comment", "pipe", "trailing pipe", "deep"],
)
def test_text_that_is_no_flow(text: str, tmp_path: Path) -> None:
    done = weir.run(weir.write_flow(tmp_path, text))
    assert done.code == 2, done.stderr
    assert "hint: " in done.stderr
