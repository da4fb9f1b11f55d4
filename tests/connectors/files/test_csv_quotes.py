"""Quotes and escapes in CSV and TSV: stray ones, other dialects, and what weir's own writer gives."""

import csv
import gzip
import io
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.kafka import Topic

SONGS = "{ id: int, title: string, n: int }"
TITLES = ['"Night Train', "Plain", 'Mix 12"', '"Blue" and others', '"', 'a "b" c', '"Open', *"abcdef", '7"', '"Last']
STRAY = "is read as plain text"
AMBIGUOUS = "lines that could be rows"


def songs(delimiter: str, titles: list[str] = TITLES) -> tuple[str, list[weir.Row]]:
    rows: list[weir.Row] = [{"id": place, "title": title, "n": 10 * place} for place, title in enumerate(titles)]
    lines = [["id", "title", "n"], *(row.values() for row in rows)]
    return "".join(delimiter.join(map(str, line)) + "\n" for line in lines), rows


def read(folder: Path, name: str, text: str, options: str = "", rest: str = "", *flags: str) -> weir.Run:
    (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return weir.run(weir.write_flow(folder, f'source file("{name}"{options and ", "}{options}) {rest}'), *flags)


@pytest.mark.parametrize("schema", [SONGS, ""])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"], ids=repr)
@pytest.mark.parametrize(("name", "delimiter"), [("in.tsv", "\t"), ("in.csv.gz", "|")])
def test_a_stray_quote_is_plain_text(tmp_path: Path, name: str, delimiter: str, line_end: str, schema: str) -> None:
    text, rows = songs(delimiter)
    done = read(tmp_path, name, text.replace("\n", line_end), rest=schema)
    assert done.rows == rows, done.stderr
    assert done.stderr.count(STRAY) == 1
    assert f"{name}:2: " in done.stderr


@pytest.mark.parametrize("schema", [SONGS, ""])
@pytest.mark.parametrize("titles", [['"Open', "a", '"Blue" sky', "b"], ['"Open', *"abcdef"]], ids=repr)
def test_between_commas_a_quote_that_does_not_close_cleanly_is_plain_text(
    tmp_path: Path, titles: list[str], schema: str
) -> None:
    text, rows = songs(",", titles)
    done = read(tmp_path, "in.csv", text, rest=schema)
    assert done.rows == rows
    assert STRAY in done.stderr
    assert AMBIGUOUS not in done.stderr


@pytest.mark.parametrize("lines", [['1,"a,b', '2,c,d"'], ['1,a,"b', '2",c,d']], ids=repr)
def test_quotes_that_would_leave_a_row_of_the_wrong_width_are_plain_text(tmp_path: Path, lines: list[str]) -> None:
    done = read(tmp_path, "in.csv", "\n".join(["x,y,z", *lines, ""]), rest="{ x: string, y: string, z: string }")
    assert [",".join(row.values()) for row in done.rows] == lines


@pytest.mark.parametrize(
    ("text", "row", "warns"),
    [
        ('item,amount\n"Paid EUR 12,50\nthanks",40\n', {"item": "Paid EUR 12,50\nthanks", "amount": 40}, True),
        ('id;addr\n1;"Flat 2\n10;High Street"\n', {"id": 1, "addr": "Flat 2\n10;High Street"}, True),
        ('"id","addr"\n"1","Flat 2\n10,High Street"\n', {"id": 1, "addr": "Flat 2\n10,High Street"}, False),
        ('"id"\t"items"\n1\t"tea\n2\tmilk"\n', {"id": 1, "items": "tea\n2\tmilk"}, False),
        ('id\tmsg\n1\t"NPE\n\tat a.B.c"\n', {"id": 1, "msg": "NPE\n\tat a.B.c"}, True),
    ],
    ids=repr,
)
def test_a_correctly_quoted_cell_is_not_split(tmp_path: Path, text: str, row: weir.Row, warns: bool) -> None:
    done = read(tmp_path, "in.csv", text)
    assert done.rows == [row]
    assert (AMBIGUOUS in done.stderr) == warns


@pytest.mark.parametrize("settings", [["threads=1"], ["threads=8", "batch.rows=7"], ["threads=3", "batch.rows=500"]])
def test_stray_quotes_and_quoted_lines_are_told_apart_wherever_the_text_is_cut(
    tmp_path: Path, settings: list[str]
) -> None:
    text, rows = songs("\t", [*TITLES, "x", '"two\nlines"', '"tab\there"'] * 400)
    quoted = {'"two\nlines"', '"tab\there"'}
    rows = [row | {"title": row["title"].strip('"')} if row["title"] in quoted else row for row in rows]
    assert read(tmp_path, "in.tsv", text, "", SONGS, *weir.settings(*settings)).rows == rows
    piped = weir.write_flow(tmp_path, f"source stdin(format: tsv) {SONGS}")
    assert weir.succeed(piped, *weir.settings(*settings), stdin=text).rows == rows


def test_rows_of_words_between_tabs_are_not_swallowed(tmp_path: Path) -> None:
    done = read(tmp_path, "in.tsv", 'a\tb\nx\t"open\ny\tshut"\n"p\tq"\n')
    assert done.rows == [{"a": "x", "b": '"open'}, {"a": "y", "b": 'shut"'}, {"a": '"p', "b": 'q"'}]


def test_a_stream_does_not_wait_for_a_stray_quote_to_close(tmp_path: Path) -> None:
    text, rows = songs("\t", ['"Open', *"abcd"])
    (tmp_path / "in.tsv").write_text(text)
    with weir.start(weir.write_flow(tmp_path, f'source file("in.tsv", follow: true) {SONGS}')) as running:
        running.until(lambda: running.rows == rows)


@pytest.mark.parametrize(
    ("delimiter", "first", "cell", "warns"),
    [
        (",", "1", "Main St\nSpringfield, IL", False),
        (",", "Bob", "Flat 1\n12, Main St", False),
        (",", "1", "a\n2,b\nlast", False),
        (",", "Bob", "a\nb,c", True),
        ("\t", "1", "two\nlines\there", True),
    ],
)
def test_a_quoted_cell_that_only_resembles_rows_stays_one_cell(
    tmp_path: Path, delimiter: str, first: str, cell: str, warns: bool
) -> None:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("k", "note"), (first, cell)])
    done = read(tmp_path, "in.csv", text.getvalue(), rest="{ k: string, note: string }")
    assert done.rows == [{"k": first, "note": cell}]
    assert (AMBIGUOUS in done.stderr) == warns


@pytest.mark.parametrize(
    ("options", "notes"),
    [("quote: '\"'", ["a\n2,b"]), ("quote: none", ['"a', 'b"']), ('quote: ""', ['"a', 'b"'])],
)
def test_quote_settles_what_a_quote_is(tmp_path: Path, options: str, notes: list[str]) -> None:
    done = read(tmp_path, "in.csv", 'id,note\n1,"a\n2,b"\n', options)
    assert [row["note"] for row in done.rows] == notes
    assert "warning" not in done.stderr


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ('id,note\n1,"cut of', "", "in.csv:2: a quote is opened and never closed"),
        ('id,note\n1,"a, b" c\n', "", "in.csv:2: text follows a closing quote"),
        ('id,note\n1,"a" b\n', "quote: '\"'", "in.csv:2: text follows a closing quote"),
        ("id,note\n1,a\\,b\n", "", "set `escape: '\\'`"),
    ],
)
def test_a_line_that_is_no_row_either_way_is_malformed(tmp_path: Path, text: str, options: str, cause: str) -> None:
    done = read(tmp_path, "in.csv", text, options, "{ id: int, note: string }")
    assert done.code == 1
    assert cause in done.stderr


@pytest.mark.parametrize("schema", ["{ id: int, note: string }", ""])
@pytest.mark.parametrize(
    ("options", "quote", "escape", "quoting"),
    [
        ('quote: "\'"', "'", None, csv.QUOTE_MINIMAL),
        (r"escape: '\'", '"', "\\", csv.QUOTE_NONNUMERIC),
        ("escape: '\"'", '"', None, csv.QUOTE_MINIMAL),
        ('quote: none, escape: "^"', None, "^", csv.QUOTE_NONE),
    ],
)
def test_other_dialects_are_read_as_python_writes_them(
    tmp_path: Path, options: str, quote: str | None, escape: str | None, quoting: int, schema: str
) -> None:
    notes = ["a,b", "it's", '"x" y', "two\nlines", "back\\slash^", "\n7,z\n8,y"] * 200
    text = io.StringIO()
    writer = csv.writer(text, quotechar=quote, escapechar=escape, doublequote=not escape, quoting=quoting)  # type: ignore[arg-type]
    writer.writerows([("id", "note"), *enumerate(notes)])
    done = read(tmp_path, "in.csv", text.getvalue(), options, schema, "--set", "batch.rows=5")
    assert done.rows == [{"id": place, "note": note} for place, note in enumerate(notes)], done.stderr


def test_weir_schema_takes_the_options_too(tmp_path: Path) -> None:
    (tmp_path / "in.csv").write_text("'a,b',c\\,d\n1,x\n")
    done = weir.command("schema", "in.csv", "--quote", "'", "--escape", "\\", cwd=tmp_path)
    assert done.stdout == "{ `a,b`: int, `c,d`: string }\n"


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("in.csv", 'quote: "ab"', "one ASCII punctuation mark, or `none`"),
        ("in.csv", 'escape: "n"', "one ASCII punctuation mark"),
        ("in.csv", 'delimiter: ";", quote: ";"', "`quote:` cannot be a delimiter too"),
        ("in.jsonl", "quote: none", "`quote:` means nothing"),
    ],
)
def test_an_option_that_cannot_serve_is_refused(tmp_path: Path, name: str, options: str, cause: str) -> None:
    done = read(tmp_path, name, "", options, SONGS)
    assert done.code == 2
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("options", "messages", "titles"),
    [
        ([], ['1\t"Open\t0', '2\t"Blue" sky\t0', '3\t"a\tb"\t0'], ['"Open', '"Blue" sky', "a\tb"]),
        ([r"escape: '\'"], ['1\t"a"\t0', "2\t\\N\t0", "3\ta\\tb\\\\\t0"], ['"a"', None, "a\tb\\"]),
    ],
)
def test_messages_follow_the_same_rules(
    tmp_path: Path, topic: Topic, options: list[str], messages: list[str], titles: list[str | None]
) -> None:
    topic.send_lines(messages)
    flow = weir.write_flow(tmp_path, f"source {topic.connector('stop: latest', 'format: tsv', *options)} {SONGS}")
    assert [row["title"] for row in weir.succeed(flow).rows] == titles


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
@pytest.mark.parametrize(
    ("schema", "rows"),
    [
        ("{ k: string }", [{"k": k} for k in [None, "a", "", "\\N", " ", None, ""]]),
        ("{ x: int }", [{"x": x} for x in [None, 1, None]]),
        ("{ k: string, x: int }", [{"k": None, "x": None}, {"k": "a", "x": None}, {"k": None, "x": None}]),
    ],
)
def test_rows_with_nothing_in_them_are_read_back(tmp_path: Path, name: str, schema: str, rows: list[weir.Row]) -> None:
    assert read(tmp_path, "in.jsonl", weir.as_lines(rows), rest=f'{schema} | sink file("{name}")').code == 0
    assert weir.succeed(weir.write_flow(tmp_path, f'source file("{name}") {schema}')).rows == rows


def test_the_warning_names_what_reads_weirs_own_tsv_back(tmp_path: Path) -> None:
    name, rows = "out.tsv", [{"id": 1, "items": "tea\n2\tmilk"}]
    assert read(tmp_path, "in.jsonl", weir.as_lines(rows), rest=f'| sink file("{name}")').code == 0
    warning = weir.succeed(weir.write_flow(tmp_path, f'source file("{name}")')).stderr
    assert "correctly quoted, as weir's own output is, set `quote: '\"'`" in warning
    assert weir.succeed(weir.write_flow(tmp_path, f'source file("{name}", quote: \'"\')')).rows == rows


@pytest.mark.parametrize("text", ['k,x\n,\n""\n\na,1\n', 'k,x\na,1\n"",""\n', '"k","x"\n"",""\n"a","1"\n'])
def test_blank_rows_are_still_skipped(tmp_path: Path, text: str) -> None:
    assert read(tmp_path, "in.csv", text).rows == [{"k": "a", "x": 1}]


def test_a_single_columns_nulls_as_earlier_versions_wrote_them(tmp_path: Path) -> None:
    assert read(tmp_path, "in.csv", 'k\n""\na\n', 'null: ""').rows == [{"k": None}, {"k": "a"}]
