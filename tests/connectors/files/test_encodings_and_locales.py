"""Files as people save them, and output as spreadsheets and terminals take it."""

import csv
import gzip
import json
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.terminal import on_terminal

SALES = "{ shop: string, amount: decimal(12, 2) }"
REJECTS = '| sink stdout()\nrejects | sink file("rejects.jsonl")'


def read(folder: Path, name: str, data: bytes, options: str = "", rest: str = "") -> weir.Run:
    (folder / name).write_bytes(data)
    return weir.run(weir.write_flow(folder, f'source file("{name}", {options}) {rest}'.replace(", )", ")")))


@pytest.mark.parametrize("schema", [SALES, ""])
@pytest.mark.parametrize(
    ("label", "codec", "shop"),
    [
        ("gbk", "gbk", "商店"),
        ("windows-1252", "cp1252", "Café €"),
        ("shift_jis", "shift_jis", "ポ表"),  # Their second bytes are a bar and a backslash.
        ("utf-16", "utf-16", "上😀"),  # One byte of the first is a line feed.
        ("utf-16be", "utf-16-be", "Zoë"),
        ("gbk", "utf-8-sig", "商店"),
        ("UTF-8", "utf-8", "商店"),
    ],
)
def test_an_encoding_is_read_in_every_form(tmp_path: Path, label: str, codec: str, shop: str, schema: str) -> None:
    row = {"shop": shop, "amount": 19.99}
    table = f"shop,amount\r\n{shop},19.99\r\n".encode(codec)
    forms = {
        "in.csv": table,
        "in.csv.gz": gzip.compress(table),
        "in.jsonl": json.dumps(row, ensure_ascii=False).encode(codec),
        "in.json": json.dumps([row], ensure_ascii=False, indent=2).encode(codec),
    }
    for name, data in forms.items():
        done = read(tmp_path, name, data, f'encoding: "{label}"', schema)
        assert done.rows == [{"shop": shop, "amount": Decimal("19.99")}], (name, done.stderr)


def test_stdin_takes_an_encoding(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, 'source stdin(format: csv, encoding: "gbk") { k: string }')
    with weir.spawn(flow, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        output, _ = process.communicate("k\n商店\n".encode("gbk"), timeout=60)
    assert weir.json_lines(output.decode()) == [{"k": "商店"}]


def test_a_later_run_reads_only_what_an_encoded_file_gained(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, 'source file("in.csv", encoding: "gbk") { k: string }')
    (tmp_path / "in.csv").write_bytes("k\n北京\n".encode("gbk"))
    assert weir.succeed(flow, "--state", "state").rows == [{"k": "北京"}]
    (tmp_path / "in.csv").write_bytes("k\n北京\n上海\n".encode("gbk"))
    assert weir.succeed(flow, "--state", "state").rows == [{"k": "上海"}]


def test_bytes_that_the_encoding_lacks_spoil_only_their_row(tmp_path: Path) -> None:
    done = read(tmp_path, "in.csv", b"k\na\nb\x81\nc\n", 'encoding: "gbk"', f"{{ k: string }} {REJECTS}")
    assert done.rows == [{"k": "a"}, {"k": "c"}]
    [reject] = weir.read_rows(tmp_path / "rejects.jsonl")
    assert (reject["origin"], reject["message"]) == ("in.csv:3", "the text is not valid GBK; check `encoding:`")


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("in.csv", 'encoding: "klingon"', "the name of an encoding"),
        ("in.csv", 'encoding: "gbk", follow: true', "a followed file must be UTF-8"),
        ("in.parquet", 'encoding: "gbk"', "`encoding:` means nothing"),
    ],
)
def test_an_encoding_that_cannot_serve_is_refused(tmp_path: Path, name: str, options: str, cause: str) -> None:
    done = read(tmp_path, name, b"", options, SALES)
    assert done.code == 2
    assert cause in done.stderr


@pytest.mark.parametrize("schema", [SALES, ""])
@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("in.csv", "shop,amount\nCafé,1\n".encode("cp1252"), "`encoding:"),
        ("in.csv", "商店,amount\na,1\n".encode("gbk"), "`encoding:"),
        ("in.jsonl", '{"shop": "商店"}\n'.encode("gbk"), "`encoding:"),
        ("in.csv", "shop,amount\na,1\n".encode("utf-16"), '`encoding: "utf-16"`'),
        ("in.csv", "shop,amount\na,1\n".encode("utf-16-be"), '`encoding: "utf-16be"`'),
        ("in.csv", b"shop,amount\nb,2\nc,3\ra,1\r", "carriage return"),
        ("in.csv", b"PK\x03\x04\x14\x00", "workbook"),
        ("in.csv", gzip.compress(b"shop,amount\n", mtime=0), "is compressed"),
        ("in.json", b'{\n  "shop": "a"\n}\n', "on one line"),
    ],
    ids=lambda value: None if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(tmp_path: Path, name: str, data: bytes, cause: str, schema: str) -> None:
    done = read(tmp_path, name, data, rest=schema)
    assert done.code != 0
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("cell", "kind", "option"),
    [("03/04/2026", "date", "format:"), ("1767225600", "timestamp", "unit:"), ('"1,234"', "int", 'decimal: ","')],
)
def test_an_ambiguous_value_names_its_option(tmp_path: Path, cell: str, kind: str, option: str) -> None:
    done = read(tmp_path, "in.csv", f"x\n{cell}\n".encode(), rest=f"{{ x: {kind} }}")
    assert done.code == 1
    assert "in.csv:2" in done.stderr
    assert option in done.stderr


@pytest.mark.parametrize(
    ("options", "cell", "value"),
    [
        ('decimal: ","', "1.234", "1234"),
        ('decimal: "."', "1,234.5", "1234.5"),
        ('decimal: "."', "1 234.5", "1234.5"),
        ("", "1\u00a0234,50", "1234.5"),
        ("", "\u22121\u202f200", "-1200"),
        ("", "\u22121,5", "-1.5"),
        ("", "1 5", None),
        ("", "1 234.567", None),
    ],
)
def test_numbers_as_locales_write_them(tmp_path: Path, options: str, cell: str, value: str | None) -> None:
    done = read(tmp_path, "in.csv", f"shop;amount\na;{cell}\n".encode(), options, SALES)
    assert (done.code, [row["amount"] for row in done.rows]) == ((0, [Decimal(value)]) if value else (1, []))


def test_inference_takes_no_row_of_numbers_for_the_header(tmp_path: Path) -> None:
    done = read(tmp_path, "in.csv", b"price\n1,234\n2,345\n")
    assert done.code == 1
    assert "in.csv:2: the row has 2 cell(s), not 1" in done.stderr


def test_inference_chooses_no_float_that_would_change_a_value(tmp_path: Path) -> None:
    done = read(tmp_path, "in.csv", b"exact,mixed\n9999999.0000000001,9007199254740993\n1,1.5e3\n")
    assert done.rows[0] == {"exact": Decimal("9999999.0000000001"), "mixed": "9007199254740993"}


@pytest.mark.parametrize(
    "sink",
    [
        'file("out.csv", spreadsheet: true)',
        'file("out.csv", spreadsheet: true, roll_size: 1MiB)',
        "stdout(format: csv, spreadsheet: true)",
    ],
)
def test_formulas_stay_text_for_a_spreadsheet(tmp_path: Path, sink: str) -> None:
    formulas = ["=1+1", "+1", "-2+3", "@SUM(A1)", "\tx", " =1", '=A("b",1)', "\uff1d1"]
    data = weir.as_lines({"=k": text, "n": -5, "d": -0.25} for text in [*formulas, "a=b"])
    done = read(tmp_path, "in.jsonl", data.encode(), rest=f"| sink {sink}")
    written = done.stdout + "".join(path.read_text(encoding="utf-8") for path in tmp_path.glob("out*.csv"))
    written = written.removeprefix("\ufeff")
    cells = [*(f"'{text}" for text in formulas), "a=b"]
    assert list(csv.reader(written.splitlines())) == [["'=k", "n", "d"], *([cell, "-5", "-0.25"] for cell in cells)]


@pytest.mark.parametrize("sink", ['file("out.jsonl", spreadsheet: true)', "stdout(spreadsheet: true)"])
def test_only_csv_is_for_spreadsheets(tmp_path: Path, sink: str) -> None:
    done = read(tmp_path, "in.csv", b"k\na\n", rest=f"| sink {sink}")
    assert done.code == 2
    assert "`spreadsheet:` means nothing" in done.stderr


CONTROLS = "a\x1b[5m\x07\x7f\x9b\t\nb"


@pytest.mark.parametrize(
    ("sink", "spelt"),
    [
        ("stdout()", rb"\u{9b}\t\nb"),
        ("stdout(format: csv)", rb"\u{9b}\t\nb"),
        ("stdout(format: tsv)", rb"\u{9b}\t\nb"),
        ("stdout(format: json)", rb"\u009b\t\nb"),
        ('file("/dev/stdout", format: csv)', rb"\u{9b}\t\nb"),
    ],
)
def test_no_format_sends_a_control_character_to_a_terminal(tmp_path: Path, sink: str, spelt: bytes) -> None:
    (tmp_path / "in.jsonl").write_text(weir.as_lines([{CONTROLS: CONTROLS, "list": [CONTROLS]}]))
    with on_terminal(weir.write_flow(tmp_path, f'source file("in.jsonl") | sink {sink}')) as terminal:
        terminal.read()
    assert terminal.output.count(spelt) >= 2
    assert not [raw for raw in (b"\x1b[5m", b"\x07", b"\x7f", "\x9b".encode()) if raw in terminal.output]


def test_a_pipe_gets_control_characters_as_they_are(tmp_path: Path) -> None:
    done = read(tmp_path, "in.jsonl", weir.as_lines([{"k": CONTROLS}]).encode(), rest="| sink stdout(format: csv)")
    assert done.stdout == f'k\n"{CONTROLS}"\n'
