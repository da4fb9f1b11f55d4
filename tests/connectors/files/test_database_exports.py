"""Files that MySQL's `INTO OUTFILE` and PostgreSQL's `COPY` wrote."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import sql, weir
from tests.support.sql import Database, Table

TEXTS = [
    None,
    "",
    " padded ",
    "\\N",
    "NULL",
    "a\\",
    '"Heroes"',
    '12", "x',
    "tab\there",
    "two\nlines\n",
    "a\r\nb",
    "北京",
]
TEXTS += ["\b\v\f\x1a", "\\.", "7\t\n8\tx", "x\r", "\r"]
ROWS = [{"text": text, "id": place, "last": text} for place, text in enumerate(TEXTS)]
SCHEMA = "{ text: string, id: int, last: string }"


@pytest.fixture(scope="module", params=sql.KINDS)
def table(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Table]:
    with sql.database(request.param, tmp_path_factory.mktemp("db")) as db:
        decode = db.either("CONVERT(UNHEX('{}') USING utf8mb4)", "convert_from(decode('{}', 'hex'), 'UTF8')")
        values = ["NULL" if text is None else decode.format(text.encode().hex()) for text in TEXTS]
        columns = f"id int, text text {db.either('CHARACTER SET utf8mb4', '')}"
        yield db.table(columns, ", ".join(f"({place}, {value})" for place, value in enumerate(values)))


def export(db: Database, query: str, path: Path, mysql: str, postgres: str) -> None:
    if db.kind == "postgres":
        db.run(f"\\copy ({query}) TO '{path}' {postgres}")
    else:
        # The server writes only into its own folder.
        written = db.folder / db.kind / f"{path.parent.name}.export"
        db.run(f"{query} INTO OUTFILE '{written}' CHARACTER SET utf8mb4 {mysql};")
        path.write_bytes(written.read_bytes())


def test_the_default_export_is_read_with_an_escape(tmp_path: Path, table: Table) -> None:
    export(table.db, f"SELECT text, id, text FROM {table.sql} ORDER BY id", tmp_path / "in.tsv", "", "")
    flow = weir.write_flow(tmp_path, rf"""source file("in.tsv", header: false, escape: '\') {SCHEMA}""")
    assert weir.succeed(flow).rows == ROWS


def test_an_export_with_commas_is_read(tmp_path: Path, table: Table) -> None:
    mysql = r"""FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '"' LINES TERMINATED BY '\r\n'"""
    query = f"SELECT text, id, text FROM {table.sql} ORDER BY id"
    export(table.db, query, tmp_path / "in.csv", mysql, "(DELIMITER ',')")
    quote = table.db.either("'\"'", "none")
    flow = weir.write_flow(tmp_path, rf"""source file("in.csv", header: false, quote: {quote}, escape: '\') {SCHEMA}""")
    assert weir.succeed(flow).rows == ROWS


def test_an_export_of_one_column_keeps_every_row(tmp_path: Path, table: Table) -> None:
    export(table.db, f"SELECT text FROM {table.sql} ORDER BY id", tmp_path / "in.tsv", "", "")
    flow = weir.write_flow(tmp_path, r"""source file("in.tsv", header: false, escape: '\') { text: string }""")
    assert [row["text"] for row in weir.succeed(flow).rows] == TEXTS


@pytest.mark.parametrize(("line_end", "last"), [("\n", "x\r"), ("\r\n", "x")])
def test_the_first_row_tells_whether_a_last_cr_is_data(tmp_path: Path, line_end: str, last: str) -> None:
    text = f"1\ttwo\\\nlines{line_end}2\tx\r\n"
    wanted = [{"id": 1, "text": "two\nlines"}, {"id": 2, "text": last}]
    flow = weir.write_flow(tmp_path, r"""source file("in.tsv", header: false, escape: '\') { id: int, text: string }""")
    (tmp_path / "in.tsv").write_bytes(text.encode())
    for size in (1, 1000):
        assert weir.succeed(flow, "--set", f"batch.rows={size}").rows == wanted
    # A run that resumes after the first row decides alike.
    assert weir.succeed(flow, "--state", "state").rows == wanted
    (tmp_path / "in.tsv").write_bytes(f"{text}3\tx\r\n".encode())
    assert weir.succeed(flow, "--state", "state").rows == [{"id": 3, "text": last}]
