"""`format: lines` in files and pipes, as a source and as a sink."""

import gzip
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.stateful import crash

STATE = ["--state", "state"]
SOURCE = 'source file("in.log", format: lines)'
REJECTS = 'rejects | sink file("rejects.jsonl")'
LINES = ["10%\r20%\rdone", "", "  padded\t ", '"open, quote', "\\N", "[{}]", "é\ufeff\0", "", "last"]


def lines_of(rows: list[weir.Row]) -> list[str]:
    return [row["line"] for row in rows]


def refusal(folder: Path, text: str) -> str:
    done = weir.command("check", weir.write_flow(folder, text))
    assert done.code != 0
    return done.stderr


@pytest.mark.parametrize("start", ["", "\ufeff"], ids=["plain", "mark"])
@pytest.mark.parametrize(("between", "end"), [("\n", "\n"), ("\r\n", "\r\n"), ("\n", "")], ids=repr)
def test_a_line_loses_only_its_end(tmp_path: Path, start: str, between: str, end: str) -> None:
    text = start + between.join(LINES) + end
    (tmp_path / "in.log").write_bytes(text.encode())
    done = weir.succeed(weir.write_flow(tmp_path, SOURCE))
    assert (lines_of(done.rows), done.stderr) == (LINES, "")
    assert lines_of(weir.succeed(weir.write_flow(tmp_path, "source stdin(format: lines)"), stdin=text).rows) == LINES


@pytest.mark.parametrize(("text", "count"), [("", 0), ("\ufeff", 0), ("\n", 1), ("\n\r\n\n", 3)])
def test_blank_lines_are_counted(tmp_path: Path, text: str, count: int) -> None:
    (tmp_path / "in.log").write_bytes(text.encode())
    assert lines_of(weir.succeed(weir.write_flow(tmp_path, SOURCE)).rows) == [""] * count
    assert weir.succeed(weir.write_flow(tmp_path, f"{SOURCE} | select n = 1")).rows == [{"n": 1}] * count


def test_lines_of_numbers_bring_no_warning(tmp_path: Path) -> None:
    (tmp_path / "in.log").write_text("1\n2\n3\nfour\n")
    assert weir.succeed(weir.write_flow(tmp_path, SOURCE)).stderr == ""


@pytest.mark.parametrize("settings", [[], ["threads=1", "batch.rows=777"], ["threads=5"]], ids=str)
def test_a_large_file_is_copied_byte_for_byte(tmp_path: Path, settings: list[str]) -> None:
    text = "".join(f"{'é' * (number % 40)}{number or ''}\n" + "\n" * (number % 3) for number in range(50_000)).encode()
    (tmp_path / "in.log").write_bytes(text)
    flow = weir.write_flow(tmp_path, f'{SOURCE} | sink file("out.log", format: lines)')
    weir.succeed(flow, *weir.settings(*settings))
    assert (tmp_path / "out.log").read_bytes() == text


def test_a_glob_of_plain_and_compressed_files(tmp_path: Path) -> None:
    (tmp_path / "a.log").write_text("one\nno newline")
    (tmp_path / "b.log.gz").write_bytes(gzip.compress(b"\nthree\n"))
    text = 'source file("?.log*", format: lines) { line: string not null } | sink file("out.txt.gz", format: lines)'
    weir.succeed(weir.write_flow(tmp_path, text))
    assert gzip.decompress((tmp_path / "out.txt.gz").read_bytes()) == b"one\nno newline\n\nthree\n"


@pytest.mark.parametrize("encoding", ["utf-16", "gbk"])
def test_other_encodings(tmp_path: Path, encoding: str) -> None:
    (tmp_path / "in.log").write_bytes("日志\r\n\r\n 二\n".encode(encoding))
    flow = weir.write_flow(tmp_path, f'source file("in.log", format: lines, encoding: "{encoding}")')
    assert lines_of(weir.succeed(flow).rows) == ["日志", "", " 二"]


@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        # Without their line ends, the two halves would make a valid character.
        ("", b"a\nb\xc3\n\xa9c\r\n\nd\n", "not UTF-8"),
        (', encoding: "gbk"', b"a\nb\xff\n\xffc\r\n\nd\n", "not valid GBK"),
    ],
)
def test_a_line_that_is_not_text_is_malformed(tmp_path: Path, option: str, text: bytes, cause: str) -> None:
    (tmp_path / "in.log").write_bytes(text)
    source = f'source file("in.log", format: lines{option})'
    stopped = weir.run(weir.write_flow(tmp_path, source))
    assert stopped.code == 1
    assert "in.log:2" in stopped.stderr
    assert cause in stopped.stderr

    assert lines_of(weir.succeed(weir.write_flow(tmp_path, f"{source}\n{REJECTS}")).rows) == ["a", "", "d"]
    rejects = weir.read_rows(tmp_path / "rejects.jsonl")
    assert [(row["origin"], row["raw"]) for row in rejects] == [("in.log:2", "b\ufffd"), ("in.log:3", "\ufffdc")]


@pytest.mark.parametrize("pieces", [["a\nb", "\n\nc\n"], ["a\nb", "\r\n\nc"], ["a\nb", "\r", "\n", "\nc\r", "\n"]])
def test_a_line_end_that_comes_after_a_run_is_no_row(tmp_path: Path, pieces: list[str]) -> None:
    flow = weir.write_flow(tmp_path, SOURCE)
    rows = []
    for piece in pieces:
        weir.append(tmp_path / "in.log", piece)
        rows += weir.succeed(flow, *STATE).rows
    assert lines_of(rows) == ["a", "b", "", "c"]


def test_a_followed_file_goes_on_where_a_bounded_run_ended(tmp_path: Path) -> None:
    log = tmp_path / "in.log"
    log.write_text("a\nb")
    assert lines_of(weir.succeed(weir.write_flow(tmp_path, SOURCE), *STATE).rows) == ["a", "b"]
    flow = weir.write_flow(tmp_path, 'source file("in.log", format: lines, follow: true)')
    with weir.start(flow, *STATE, *weir.settings("checkpoint.every=20ms")) as run:
        weir.append(log, "\nc\n\nd")
        run.until(lambda: len(run.rows) >= 2)
        weir.append(log, "e\r\n")
        run.until(lambda: len(run.rows) >= 3)
        assert lines_of(run.stop().rows) == ["c", "", "de"]


def test_the_rest_of_a_line_that_truncation_cut_is_no_row(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, 'source file("in.log", format: lines, follow: true)')
    with (tmp_path / "in.log").open("wb", buffering=0) as log:
        log.write(b"a\nhalf")
        with weir.start(flow) as run:
            run.until(lambda: run.rows)
            log.truncate(0)
            run.until(lambda: "truncated" in run.stderr)
            log.write(b" of\ra line\r\nb\n")
            run.until(lambda: len(run.rows) >= 2)
            assert lines_of(run.stop().rows) == ["a", "b"]


def test_a_replay_reads_the_same_lines(tmp_path: Path) -> None:
    (tmp_path / "in.log").write_text("a\n\nb")
    first = f'let log = {SOURCE}\nlog | sink file("first.log", format: lines)'
    weir.succeed(weir.write_flow(tmp_path, first), *STATE)
    weir.append(tmp_path / "in.log", "\nc\n")
    weir.succeed(
        weir.write_flow(tmp_path, f'{first}\nlog | sink file("second.log", format: lines)'), *STATE, "--replay"
    )
    assert (tmp_path / "first.log").read_text() == (tmp_path / "second.log").read_text() == "a\n\nb\nc\n"


def test_a_sink_writes_one_line_for_each_row(tmp_path: Path) -> None:
    rows = [{"text": text} for text in ["a\nb", None, ' "c",\\ ', "d\r\ne\n"]]
    flow = weir.write_flow(tmp_path, "source stdin() { text: string } | sink stdout(format: lines)")
    done = weir.succeed(flow, stdin=weir.as_lines(rows))
    assert done.stdout == 'a\\nb\n\n "c",\\ \nd\\r\\ne\\n\n'
    assert done.stderr.count("line break") == 1


@pytest.mark.parametrize("step", ["written", "committed", "published"])
def test_a_sink_gets_each_line_once_across_a_crash(tmp_path: Path, step: str) -> None:
    flow = weir.write_flow(tmp_path, f'{SOURCE} | sink file("out.log", format: lines)')
    weir.append(tmp_path / "in.log", "a\n\nb\n")
    crash(flow, f"{step}:1", *STATE)
    weir.append(tmp_path / "in.log", "c\n")
    weir.succeed(flow, *STATE)
    assert (tmp_path / "out.log").read_text() == "a\n\nb\nc\n"


def test_a_final_table_is_written_as_lines(tmp_path: Path) -> None:
    (tmp_path / "in.log").write_text("b\na\nb\n")
    text = f"{SOURCE} | keyBy line | reduce n = count() | select text = concat(line, cast(n as string))"
    assert weir.succeed(weir.write_flow(tmp_path, f"{text} | sink stdout(format: lines)")).stdout == "a1\nb2\n"


@pytest.mark.parametrize("rolling", ["", ", roll_size: 1MiB"])
def test_stored_output_does_not_change_to_lines(tmp_path: Path, rolling: str) -> None:
    (tmp_path / "in.log").write_text("a\n")
    weir.succeed(weir.write_flow(tmp_path, f'{SOURCE} | sink file("out.txt", format: json{rolling})'), *STATE)
    done = weir.run(weir.write_flow(tmp_path, f'{SOURCE} | sink file("out.txt", format: lines{rolling})'), *STATE)
    assert done.code == 1
    assert "was begun in another format" in done.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{SOURCE} {{ text: string }}", "gives the one column `line: string`"),
        (f"{SOURCE} {{ line: int }}", "gives the one column `line: string`"),
        ("source stdin(format: lines) { line: string, _key: string }", "gives the one column `line: string`"),
        ('source stdin(format: lines, delimiter: ";")', "`delimiter:` means nothing in this format"),
        ("source stdin(format: lines, header: true)", "`header:` means nothing in this format"),
        (f"{SOURCE} | derive n = 1 | sink stdout(format: lines)", "writes one column, and the stream has 2"),
        (f'{SOURCE} | select n = 1 | sink file("out", format: lines)', "`n` is of type int"),
        (f"{SOURCE} | sink stdout(format: lines, spreadsheet: true)", "`spreadsheet:` means nothing"),
        ("source stdin(format: lines, key: [line]) | sink stdout(format: lines)", "add `emit: final`"),
        ('source stdin(format: lines, key: [line]) | sink file("out", format: lines)', "add `emit: final`"),
    ],
)
def test_what_lines_cannot_hold_is_refused(tmp_path: Path, text: str, words: str) -> None:
    assert words in refusal(tmp_path, text)
