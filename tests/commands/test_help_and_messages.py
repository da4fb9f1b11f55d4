"""What a newcomer meets: the help, the usual mistakes, and messages that quote data."""

import json
import re
import subprocess
import unicodedata
from pathlib import Path

import pytest

from tests.support import weir

SALES = """let sales = source file("sales.csv") { shop: string, amount: int }
let totals = sales | keyBy shop | reduce total = sum(amount)

totals
"""
CONTROLS = "a\x1b[5m\x07\x08\t\r\x7f\x9bz"


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    (tmp_path / "sales.csv").write_text("shop,amount\na,1\nb,20\na,3\n")
    (tmp_path / "export.txt").write_text("shop;amount\na;1,50\n")
    for name in ("sales.flow", "old.flow"):
        (tmp_path / name).write_text(SALES)
    return tmp_path


def paste(text: str, folder: Path) -> weir.Run:
    """Runs it as a shell would, with `folder` as the home too."""
    script = f'weir() {{ "$WEIR" "$@"; }}\nset -e\n{text}'
    env = weir.environment({"WEIR": str(weir.binary()), "HOME": str(folder)})
    done = subprocess.run(["bash", "-c", script], cwd=folder, env=env, capture_output=True, timeout=60, check=False)
    return weir.Run(done.returncode, done.stdout.decode(), done.stderr.decode())


def indented_under(heading: str, text: str) -> str:
    found = re.search(rf"^{heading}.*:\n((?:  .*\n)+)", text, flags=re.M)
    assert found, text
    return found[1]


def test_the_help_s_first_command_gives_a_result_with_no_file(tmp_path: Path) -> None:
    done = paste(indented_under("Paste", weir.command("--help").stdout), tmp_path)
    assert (done.code, done.stderr) == (0, "")
    assert [(list(row), row["rank"]) for row in done.rows] == [(["user_id", "total", "rank"], n) for n in (1, 2, 3)]


def test_the_help_goes_on_to_a_file_of_one_s_own(folder: Path) -> None:
    done = paste(indented_under("Then", weir.command("--help").stdout), folder)
    assert (done.code, done.stdout) == (0, '{ shop: string, amount: int }\n{"rows":3}\n')


def test_the_help_is_the_same_with_no_arguments_and_on_a_narrow_terminal() -> None:
    shown, bare = weir.command("--help").stdout, weir.command()
    assert (bare.code, bare.stderr) == (2, shown)
    assert weir.command("--help", env={"COLUMNS": "30"}).stdout == shown


def test_each_command_s_help_has_an_example_of_it() -> None:
    names = re.findall(r"^  (\w+)", indented_under("Commands", weir.command("--help").stdout), flags=re.M)
    assert "run" in names
    for name in set(names) - {"help"}:
        assert f"weir {name} " in indented_under("Examples", weir.command(name, "--help").stdout)


@pytest.mark.parametrize(
    "name", ["run", "check", "explain", "fmt", "test", "state", "diff", "schema", "completions", "man"]
)
def test_the_examples_run(folder: Path, name: str) -> None:
    (folder / ".config/fish/completions").mkdir(parents=True)
    weir.succeed(folder / "sales.flow", "--state", "state")
    examples = indented_under("Examples", weir.command(name, "--help").stdout)
    done = paste(examples.replace("--listen 9464", "--listen 0"), folder)
    assert done.code == 0, done.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["sales.flow"], "weir run sales.flow"),
        (["-e", SALES], "weir run -e"),
        (["run", "absent.flow"], "absent.flow: there is no such file"),
        (["run", "sales"], "did you mean sales.flow?"),
        (["run", "source generate(sales, rows: 1)"], "after -e"),
        (["run", "-e", "sales.flow"], "leave out -e"),
        (["run", "."], "it is a folder"),
        (["run", "sales.csv"], "sales.csv is a data file"),
        (["fmt", "sales.csv"], "sales.csv is a data file"),
        (["diff", "sales.flow", "sales.csv"], "sales.csv is a data file"),
        (["state", "sales.flow"], "name the folder"),
        (["schema", "export.txt"], "--format"),
    ],
)
def test_a_slip_is_named(folder: Path, arguments: list[str], said: str) -> None:
    done = weir.command(*arguments, cwd=folder)
    assert (done.code, done.stdout) == (2, "")
    assert said in done.stderr


@pytest.mark.parametrize("command", ["run", "fmt"])
@pytest.mark.parametrize(
    ("encoding", "text", "line"),
    [("utf-16", SALES, 1), ("utf-16-le", SALES, 1), ("utf-16-be", SALES, 1), ("cp1252", f"{SALES}# café\n", 5)],
)
def test_a_flow_that_is_not_utf_8_is_refused(folder: Path, command: str, encoding: str, text: str, line: int) -> None:
    (folder / "sales.flow").write_text(text, encoding=encoding)
    done = weir.command(command, "sales.flow", cwd=folder)
    assert done.code == 2
    assert f"sales.flow: line {line} is not UTF-8" in done.stderr
    assert "save the flow as UTF-8" in done.stderr


def test_the_hint_for_a_data_file_can_be_pasted(folder: Path) -> None:
    hint = weir.command("run", "sales.csv", cwd=folder).stderr.partition("as in: ")[2]
    assert len(paste(hint, folder).rows) == 3


def test_a_flow_may_be_named_like_data(folder: Path) -> None:
    (folder / "flow.json").write_text(SALES)
    assert len(weir.succeed(folder / "flow.json").rows) == 2


def test_a_failed_run_replaces_the_stats_of_the_last(folder: Path) -> None:
    assert weir.measure(folder / "sales.flow")[1]["rows_out"] == 2
    weir.append(folder / "sales.csv", "c,broken\n")
    done = weir.run(folder / "sales.flow", "--stats", "stats.json")
    stats = json.loads((folder / "stats.json").read_text())
    assert (done.code, stats["rows_out"]) == (1, 0)
    assert [stage["name"] for stage in stats["stages"]] == ["reduce on line 2"]


def test_the_stats_of_a_failed_run_count_its_finished_batches(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, "source stdin(format: json) { x: int }")
    with weir.start(flow, "--stats", "stats.json") as run:
        run.feed('{"x":1}\n{"x":2}\n')
        run.until(lambda: len(run.rows) == 2)
        run.feed("broken\n")
        assert run.finish().code == 1
    stats = json.loads((tmp_path / "stats.json").read_text())
    assert (stats["rows_in"], stats["rows_out"]) == (2, 2)


def test_stats_that_cannot_be_written_do_not_hide_why_the_run_failed(folder: Path) -> None:
    weir.append(folder / "sales.csv", "c,broken\n")
    done = weir.run(folder / "sales.flow", "--stats", "absent/stats.json")
    assert done.code == 1
    assert "cannot write absent/stats.json" in done.stderr
    assert "sales.csv:5" in done.stderr


@pytest.fixture
def controls(tmp_path: Path) -> Path:
    """Control characters in a file's name, a column's name and a value."""
    (tmp_path / f"{CONTROLS}.jsonl").write_text(weir.as_lines([{"k": CONTROLS, CONTROLS: 1}]))
    counts = 'let counts = source file("*.jsonl") { k: string } | keyBy k | reduce n = count()'
    (tmp_path / "counts.flow").write_text(f'{counts}\ncounts\ntest "none" {{ expect counts = [] }}\n')
    (tmp_path / "none.flow").write_text(f"{counts}\ncounts | filter n > 1\n")
    weir.succeed(tmp_path / "counts.flow", "--state", "state")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        """run -e 'source file("*.jsonl") { k: int }'""",
        """run -e 'source file("*.jsonl") { k: int }' --log-format json""",
        """run -e 'source file("*.jsonl") { k: string } | derive t = to_timestamp(k)'""",
        """check -e 'source file("*.jsonl") | select unknown'""",
        """explain -e 'source file("*.jsonl")'""",
        """explain -e 'source file("*.jsonl")' --format openlineage""",
        "schema '*.jsonl'",
        "diff counts.flow none.flow",
        "test counts.flow",
        "state state",
        "state state --stage counts --flow counts.flow",
    ],
)
def test_control_characters_from_data_are_spelt_out(controls: Path, command: str) -> None:
    done = paste(f"weir {command}", controls)
    shown = done.stdout + done.stderr
    assert {character for character in shown if unicodedata.category(character) == "Cc"} == {"\n"}
    assert "5m" in shown, shown


def test_json_with_control_characters_spelt_out_holds_the_same_values(controls: Path) -> None:
    assert paste("weir state state --stage counts --flow counts.flow", controls).rows == [{"k": CONTROLS, "n": 1}]
    failed = paste("""weir run -e 'source file("*.jsonl") { k: int }' --log-format json""", controls)
    [log] = weir.json_lines(failed.stderr)
    assert log["message"].startswith(f"{CONTROLS}.jsonl:1")
