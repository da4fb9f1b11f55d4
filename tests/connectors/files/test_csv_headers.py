"""Which row of a CSV file is its header: with no schema, in a glob, after a truncation, and while it grows."""

from pathlib import Path

import pytest

from tests.support import weir

USERS = "{ user: string, role: string }"
STATE = ["--state", "state", "--set", "checkpoint.every=10ms"]
SKIPPED = "all above that is skipped"


def read(folder: Path, text: str, schema: str = "") -> weir.Run:
    (folder / "a.csv").write_bytes(text.encode())
    return weir.run(weir.write_flow(folder, f'source file("a.csv") {schema}'))


def users(*lines: str) -> list[weir.Row]:
    return [dict(zip(["user", "role"], line.split(","), strict=True)) for line in lines]


@pytest.mark.parametrize(
    ("text", "column", "values"),
    [
        ("id,amount,,\n1,5,,\n2,6,,\n3,7,check,this\n4,8,,\n", "id", [1, 2, 3, 4]),
        ("id,amount,,\n1,5,check,this\n2,6,,\n", "id", [1, 2]),
        ("Report,,,\n,,,\nshop,n,,\na,5,,\nb,7,check,this\n", "shop", ["a", "b"]),
        ("name,\nbob,1\nann,2\njo,3\n", "name", ["bob", "ann", "jo"]),
        ("email,\na@x.com,\nb@x.com,bounced\nc@x.com,\n", "email", ["a@x.com", "b@x.com", "c@x.com"]),
        ("day;\n2026-01-01;\n2026-01-02;late\n", "day", ["2026-01-01", "2026-01-02"]),
    ],
    ids=repr,
)
def test_a_note_beside_a_table_makes_no_header(tmp_path: Path, text: str, column: str, values: list[object]) -> None:
    done = read(tmp_path, text)
    assert [row[column] for row in done.rows] == values
    assert "cells to the right of its header's last name" in done.stderr
    assert SKIPPED not in done.stderr


@pytest.mark.parametrize("cells", [["red;blue", "green;red", "blue;pink"], ["1;2", "3;4"], ["a|1", "b|2"]], ids=repr)
def test_one_column_of_lists_is_not_cut(tmp_path: Path, cells: list[str]) -> None:
    done = read(tmp_path, "\n".join(["tags", *cells]))
    assert done.rows == [{"tags": cell} for cell in cells]


@pytest.mark.parametrize(
    ("text", "header", "first"),
    [
        ("name\nSmith, John\nDoe, Jane\n", 'line 2 ("Smith, John")', 'line 1 ("name")'),
        ("name,\nbob,\nann,left\njo,\n", 'line 3 ("ann,left")', 'line 1 ("name,")'),
        ("name,\nbob,\nann,unknown\njo,3\n", 'line 3 ("ann,unknown")', 'line 1 ("name,")'),
        ("\ufeff\ntags\na;b\nc;d\n", 'line 3 ("a;b")', 'line 2 ("tags")'),
        ('"name,city\nbob,Rome\nann,Oslo\n', 'line 2 ("bob,Rome")', 'line 1 ("\\"name,city")'),
    ],
    ids=repr,
)
def test_skipped_lines_that_may_be_no_titles_are_named(tmp_path: Path, text: str, header: str, first: str) -> None:
    assert f"a.csv is read with {header} as its header, and {SKIPPED}, from {first} on" in read(tmp_path, text).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,note\n1,a\r2,b\r3,c\r", "a carriage return alone ends lines only if it ends the first"),
        ("id,note\n1,a,b,c\n2,d,e,f\n", "a.csv:2: the row has 4 cell(s), not 2"),
    ],
    ids=repr,
)
def test_a_row_that_is_too_wide_is_malformed_and_no_header(tmp_path: Path, text: str, cause: str) -> None:
    done = read(tmp_path, text)
    assert done.code == 1
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("text", "row", "is_clear"),
    [
        ("Report\nshop,n\na,1\n", {"shop": "a", "n": 1}, True),
        ("Report,\nMay 2026,\n,\nshop,n\na,1\n", {"shop": "a", "n": 1}, True),
        ("Report\n\nshop;city\na;Rome\n", {"shop": "a", "city": "Rome"}, True),
        ("Report\nshop;city\na;Rome\n", {"shop": "a", "city": "Rome"}, False),
        ("Report,\nshop,2026\na,1\n", {"shop": "a", "2026": 1}, False),
        ("Report,,\nshop,8,10\na,2,1\n", {"shop": "a", "8": 2, "10": 1}, False),
    ],
    ids=repr,
)
def test_titles_are_skipped(tmp_path: Path, text: str, row: weir.Row, is_clear: bool) -> None:
    done = read(tmp_path, text)
    assert done.rows == [row]
    assert (SKIPPED not in done.stderr) == is_clear


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
@pytest.mark.parametrize(
    "rows",
    [
        [{"Tags": cell} for cell in ["a;b", "c;d", "e;f"]],
        [{"Tags": cell} for cell in ["name|n", "a|1", "b|2"]],
        [{"Tags": cell} for cell in ["a\tb", "c\td"]],
        [{"name": cell} for cell in ["Smith, John", "Doe, Jane"]],
        [{"id": 1, "table": "a;b;c\nd;e;f\ng;h;i"}],
    ],
    ids=repr,
)
def test_weirs_own_output_is_read_back_with_no_schema(tmp_path: Path, name: str, rows: list[weir.Row]) -> None:
    (tmp_path / "in.jsonl").write_text(weir.as_lines(rows))
    weir.succeed(weir.write_flow(tmp_path, f'source file("in.jsonl") | sink file("{name}")'))
    done = weir.succeed(weir.write_flow(tmp_path, f'source file("{name}")'))
    assert done.rows == rows
    assert "warning" not in done.stderr


@pytest.mark.parametrize("path", ["a.csv", "*.csv"])
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    "lines", [["bob,admin", "cy,user", "dee,guest"], ["cy,user", "role,guest"], ["ROLE,guest"]], ids=repr
)
def test_a_row_with_a_columns_name_is_a_row_after_a_truncation(
    tmp_path: Path, path: str, restarts: bool, lines: list[str]
) -> None:
    (tmp_path / "a.csv").write_text("user,role\nann,admin\n")
    (tmp_path / "b.csv").write_text("user,role\n")
    flow = weir.write_flow(tmp_path, f'source file("{path}", follow: true) {USERS} | sink file("out.jsonl")')
    text = "".join(f"{line}\n" for line in lines)

    def wait_for(running: weir.Running, *added: str) -> None:
        running.until(lambda: weir.read_rows(tmp_path / "out.jsonl") == users("ann,admin", *added))

    with weir.start(flow, *STATE) as running:
        wait_for(running)
        if not restarts:
            (tmp_path / "a.csv").write_text(text)
            wait_for(running, *lines)
        running.stop()
    if restarts:
        (tmp_path / "a.csv").write_text(text)
    weir.append(tmp_path / "a.csv", "eve,user\n")
    with weir.start(flow, *STATE) as running:
        wait_for(running, *lines, "eve,user")


@pytest.mark.parametrize(
    ("schema", "text", "added", "warning"),
    [
        ("{ user: string }", "bob,1\ncy,user\n", [{"user": "bob"}, {"user": "cy"}], None),
        ("{ user: string }", "cy,user\n", [{"user": "cy"}], "names too few columns to be a new one"),
        ("{ user: string }", "n,user\n2,cy\n", [{"user": "cy"}], None),
        ("{ user: string }", "id,at,user\n2,3,cy\n", [{"user": "cy"}], None),
        ("{ n: int }", "id,n\n7,2\n", [{"n": 2}], None),
        ("{ user: string, n: int }", "bob,1\nuser,n\ncy,2\n", [{"user": "cy", "n": 2}], SKIPPED),
    ],
    ids=repr,
)
def test_what_a_new_header_takes(
    tmp_path: Path, schema: str, text: str, added: list[weir.Row], warning: str | None
) -> None:
    (tmp_path / "a.csv").write_text("user,n\nann,0\n")
    with weir.start(weir.write_flow(tmp_path, f'source file("a.csv", follow: true) {schema}')) as running:
        running.until(lambda: running.rows)
        (tmp_path / "a.csv").write_text(text)
        running.until(lambda: running.rows[1:] == added)
        assert warning in running.stderr if warning else running.stderr.count("warning") == 1


@pytest.mark.parametrize("rest", ["id,v\n2,20\n", "3,30\n"], ids=repr)
def test_a_title_that_is_written_again_waits_for_its_header(tmp_path: Path, rest: str) -> None:
    path = tmp_path / "a.csv"
    path.write_text("Report,2026\nid,v\n1,10\n")
    first, ids = ("Report,2026\n", [1, 2]) if rest.startswith("id") else ("2,20\n", [1, 2, 3])
    flow = weir.write_flow(tmp_path, 'source file("*.csv", follow: true) { id: int, v: int }')
    with weir.start(flow) as running:
        running.until(lambda: running.rows)
        path.write_text(first)
        running.until(lambda: "was truncated" in running.stderr)
        # Once a file that came later has been read, so has the first line.
        (tmp_path / "b.csv").write_text("id,v\n9,90\n")
        running.until(lambda: {"id": 9, "v": 90} in running.rows)
        weir.append(path, rest)
        running.until(lambda: sorted(row["id"] for row in running.rows) == [*ids, 9])


def read_beside_a_whole_file(folder: Path, text: str) -> weir.Run:
    (folder / "a.csv").write_text(text)
    (folder / "b.csv").write_text("user,role,city\n")
    return weir.run(weir.write_flow(folder, f'source file("*.csv") {USERS}'))


@pytest.mark.parametrize(
    "text",
    [
        "bob,admin\ncy,user\ndee,guest\n",
        "cy,user\ndee,guest\n",
        "user,1\nbob,2\n",
        "bob\nuser\ncy\n",
        "Report by,user\nuser,amount\nx,1\n",
    ],
    ids=repr,
)
def test_a_file_with_no_header_is_not_one_that_lacks_a_column(tmp_path: Path, text: str) -> None:
    done = read_beside_a_whole_file(tmp_path, text)
    assert (done.code, done.rows) == (1, [])
    assert "a.csv has no column `role` in its header" in done.stderr


@pytest.mark.parametrize(
    ("text", "is_clear"),
    [("user\nbob\n", True), ("city,user\nRome,bob\n", True), ("id,user\n1,bob\n", True), ("user,job\nbob,x\n", False)],
    ids=repr,
)
def test_a_header_may_name_just_one_column(tmp_path: Path, text: str, is_clear: bool) -> None:
    done = read_beside_a_whole_file(tmp_path, text)
    assert done.rows == [{"user": "bob", "role": None}]
    assert ("names only one column" not in done.stderr) == is_clear


def test_rows_above_the_only_declared_name_are_named(tmp_path: Path) -> None:
    assert SKIPPED in read(tmp_path, "bob,admin\ncy,user\ndee,guest\n", "{ user: string }").stderr


@pytest.mark.parametrize("source", ['file("a.csv", follow: true)', 'file("*.csv", follow: true)', "stdin(format: csv)"])
@pytest.mark.parametrize(
    ("text", "lacking"), [("user,rolle\nann,admin\n", "role"), ("user,rolle\n", "role"), ("a,b\nann,admin\n", "user")]
)
def test_a_stream_says_that_it_waits_for_a_header(tmp_path: Path, source: str, text: str, lacking: str) -> None:
    (tmp_path / "a.csv").write_text(text)
    with weir.start(weir.write_flow(tmp_path, f"source {source} {USERS}")) as running:
        running.feed(text)
        running.until(lambda: f"has no column `{lacking}` in its header, so no rows are read" in running.stderr)
        running.feed("user,role\nbob,guest\n")
        weir.append(tmp_path / "a.csv", "user,role\nbob,guest\n")
        running.until(lambda: running.rows == users("bob,guest"))
