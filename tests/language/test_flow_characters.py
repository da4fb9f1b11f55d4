"""A flow as people save and type it runs like a clean one, or its error names the character to blame."""

from collections.abc import Callable
from pathlib import Path

import pytest

from tests.support import weir

BOM = "\ufeff"
ROWS = 'source file("in.csv") { user: string, amount: int }'
CLEAN = """\
# Totals.
let totals = source file("in.csv") {
  user: string,  # who
  amount: int
}
| filter user != "#" and user != '\\r'
| keyBy user
| reduce total = sum(amount),
    orders = count()

totals

test "adds" {
  given totals = [{ user: "a", amount: 1 }]
  expect totals = [{ total: 1 }]
}
"""
SAVED: dict[str, Callable[[str], str]] = {
    "mark": lambda text: BOM + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "no last newline": str.rstrip,
    "tabs": lambda text: text.replace("  ", "\t"),
    "no-break spaces": lambda text: text.replace("| ", "|\u00a0"),
    "ideographic spaces": lambda text: text.replace(" = ", "\u3000=\u3000"),
    "Notepad": lambda text: BOM + text.rstrip().replace("\n", "\r\n"),
}
# What is typed, with `@` for the character; the character; the one to type instead.
MISTYPED = [
    ('filter user == @a"', "\u201c", '"'),
    ('filter user == "a@', "\u201d", '"'),
    ("filter user == 'a@", "\u2019", "'"),
    ('filter user == @a"', "\u300c", '"'),
    ("select user@ amount", "\uff0c", ","),
    ("filter @amount > 0)", "\uff08", "("),
    ("select user @ keyBy user", "\uff5c", "|"),
    ("filter amount @ 1 > 0", "\u2013", "-"),
    ("filter amount @ 1", "\u2265", ">="),
    ("filter amount > @", "\uff11", "1"),
    ("filter amount > 1@", "\uff10", "0"),
]


def save(folder: Path, text: str) -> Path:
    (folder / "in.csv").write_text("user,amount\na,1\na,2\n")
    flow = folder / "test.flow"
    flow.write_bytes(text.encode())
    return flow


def error_of(folder: Path, text: str) -> str:
    done = weir.run(save(folder, text))
    assert (done.code, done.stdout) == (2, ""), done.stderr
    return done.stderr


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_form_runs_tests_and_formats_like_the_clean_one(name: str, tmp_path: Path) -> None:
    flow = save(tmp_path, SAVED[name](CLEAN))
    assert weir.succeed(flow).rows == [{"user": "a", "total": 3, "orders": 2}]
    assert weir.command("test", flow).code == 0
    assert weir.command("fmt", flow).code == 0
    assert flow.read_bytes() == CLEAN.encode()


@pytest.mark.parametrize("name", ["mark", "CRLF", "no last newline", "Notepad"])
@pytest.mark.parametrize("text", ["set treads = 1\n", f"{ROWS}\n| filter amount >\n", f'{ROWS}\n| filter user == "a\n'])
def test_a_saved_form_has_the_same_error(text: str, name: str, tmp_path: Path) -> None:
    assert error_of(tmp_path, SAVED[name](text)) == error_of(tmp_path, text)


def test_the_caret_allows_for_tabs_and_wide_characters(tmp_path: Path) -> None:
    lines = error_of(tmp_path, f"{ROWS}\n\t| derive\u3000金额 = amont").splitlines()
    assert lines[2:4] == ["2 |  | derive\u3000金额 = amont", "  | " + " " * 18 + "^^^^^"]


@pytest.mark.parametrize(("stage", "typed", "plain"), MISTYPED)
def test_a_lookalike_is_named(stage: str, typed: str, plain: str, tmp_path: Path) -> None:
    said = error_of(tmp_path, f"{ROWS}\n| {stage.replace('@', typed)}")
    assert said.startswith(f"error: `{typed}` is a ")
    assert f"test.flow:2:{stage.index('@') + 3}\n" in said
    assert f"hint: type the plain `{plain}`" in said


def test_lookalikes_are_text_in_strings_comments_and_back_quotes(tmp_path: Path) -> None:
    text = "\u201c\uff0c\u2013\u3000\u200b"
    flow = save(tmp_path, f'{ROWS} | filter amount == 1 | select `{text}` = "{text}"  # {text}')
    assert weir.succeed(flow).rows == [{text: text}]


@pytest.mark.parametrize("code", [0, 0x1B, 0x9B, 0x200B, 0x202E])
def test_an_invisible_character_is_named_and_not_shown(code: int, tmp_path: Path) -> None:
    said = error_of(tmp_path, f"{ROWS} | filter amount{chr(code)} > 0")
    assert f"U+{code:04X}" in said
    assert chr(code) not in said


@pytest.mark.parametrize(
    ("command", "stage"),
    [("check", "select `\x1b[2J`"), ("check", "select `\x1b[2J` = 1 | select b"), ("explain", "select a = '\x1b[2J'")],
)
def test_a_quoted_control_character_is_shown_as_an_escape(command: str, stage: str, tmp_path: Path) -> None:
    done = weir.command(command, save(tmp_path, f"{ROWS} | {stage}"))
    assert "\\u{1b}[2J" in done.stdout + done.stderr
    assert "\x1b" not in done.stdout + done.stderr


def test_a_secret_is_hidden_though_it_is_escaped(tmp_path: Path) -> None:
    done = weir.run(save(tmp_path, f'set timezone = env("ZONE")\n{ROWS}'), env={"ZONE": 'hunter"2\r'})
    assert 'unknown time zone `env("ZONE")`' in done.stderr
    assert "hunter" not in done.stderr


@pytest.mark.parametrize("text", [f"{ROWS}  # all\r| filter amount > 1\r", f"param n = 1\r{ROWS}\r"])
def test_lines_that_end_in_a_carriage_return_alone_are_not_misread(text: str, tmp_path: Path) -> None:
    assert "carriage return alone" in error_of(tmp_path, text)


def test_a_wrong_join_is_shown_whichever_side_comes_first(tmp_path: Path) -> None:
    said = error_of(tmp_path, f"let b = {ROWS} | select id = amount\n{ROWS}\n| join b on b.id == user")
    assert "cannot match string with int" in said
    assert " ^^^^^^^^^^^^\n" in said
