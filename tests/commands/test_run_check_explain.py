"""The commands and their flags: `run`, `check`, `explain`, params, settings, the environment and stats."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support import weir

SOURCE = 'source file("in.csv") { k: string, x: int }'
TOTALS = f"{SOURCE} | keyBy k | reduce total = sum(x)"
SECRET = "hunter2-s3cret"


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    (tmp_path / "in.csv").write_text("k,x\na,1\nb,20\na,3\n")
    return tmp_path


def explain(folder: Path, text: str, *flags: str) -> str:
    done = weir.command("explain", weir.write_flow(folder, text), *flags)
    assert done.code == 0, done.stderr
    return done.stdout


def test_a_flow_on_the_command_line_reads_from_the_current_directory(folder: Path) -> None:
    done = weir.command("run", "-e", f"{SOURCE} | reduce total = sum(x)", cwd=folder)
    assert (done.code, done.stdout) == (0, '{"total":24}\n')


def test_a_path_is_relative_to_where_it_is_written(folder: Path) -> None:
    flow = weir.write_flow(folder / "flows", 'param path = "in.csv"\nsource file($path) { x: int } | select x')
    (folder / "flows/in.csv").write_text("x\n7\n")
    assert weir.command("run", flow, cwd=folder).rows == [{"x": 7}]
    assert weir.command("run", flow, "--param", "path=in.csv", cwd=folder).rows == [{"x": 1}, {"x": 20}, {"x": 3}]


def test_a_named_stream_is_read_once_for_all_its_pipelines(folder: Path) -> None:
    text = f'let rows = {SOURCE}\nrows | filter x > 5 | sink file("big.jsonl")\nrows | reduce n = count()'
    done, stats = weir.measure(weir.write_flow(folder, text))
    assert done.rows == [{"n": 3}]
    assert weir.read_rows(folder / "big.jsonl") == [{"k": "b", "x": 20}]
    assert (stats["rows_in"], stats["rows_out"]) == (3, 2)


def test_a_param_is_read_as_its_default_s_type(folder: Path) -> None:
    text = f'param least = 2\nparam label = "none"\n{SOURCE} | filter x >= $least | select x, label = $label'
    flow = weir.write_flow(folder, text)
    assert weir.succeed(flow).rows == [{"x": 20, "label": "none"}, {"x": 3, "label": "none"}]
    assert weir.succeed(flow, "--param", "least=10", "--param", "label=007").rows == [{"x": 20, "label": "007"}]


def test_set_on_the_command_line_overrides_the_flow(folder: Path) -> None:
    flow = weir.write_flow(folder, f"set threads = 3\n{TOTALS}")
    assert len(weir.measure(flow)[1]["stages"][0]["worker_rows"]) == 3
    assert len(weir.measure(flow, "--set", "threads=5")[1]["stages"][0]["worker_rows"]) == 5


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--param", "least=many"], "whole number"),
        (["--param", "lest=1"], "did you mean `least`"),
        (["--param", "least"], "least"),
        (["--set", "thread=2"], "did you mean `threads`"),
        (["--set", "threads=0"], "threads"),
        (["--set", "preagg=maybe"], "auto"),
        (["--set", "memory=lots"], "size"),
        (["--no-such-flag"], "--no-such-flag"),
    ],
)
def test_wrong_flags_exit_2(folder: Path, flags: list[str], said: str) -> None:
    done = weir.run(weir.write_flow(folder, f"param least = 2\n{TOTALS}"), *flags)
    assert (done.code, done.stdout) == (2, "")
    assert said in done.stderr


def test_a_missing_flow_file_exits_2(folder: Path) -> None:
    done = weir.run(folder / "absent.flow")
    assert done.code == 2
    assert "absent.flow" in done.stderr


def test_env_reads_a_variable_or_its_default(folder: Path) -> None:
    flow = weir.write_flow(folder, f'{SOURCE} | filter k == env("WANTED_KEY", "b") | select x')
    assert weir.succeed(flow).rows == [{"x": 20}]
    assert weir.succeed(flow, env={"WANTED_KEY": "a"}).rows == [{"x": 1}, {"x": 3}]


@pytest.mark.parametrize(
    ("command", "text", "fails"),
    [
        ("explain", f'{SOURCE} | keyBy k | reduce n = count() where k == env("SECRET")', False),
        ("explain", f'{SOURCE} | sink file(env("SECRET"), format: json)', False),
        ("check", f'set timezone = env("SECRET")\n{SOURCE}', True),
        ("run", 'source file(env("SECRET"), format: csv) { x: int }', True),
        ("run", f'{SOURCE} | derive y = cast(if x > 5 then env("SECRET") else "1" as int)', True),
        ("run", f'{SOURCE} | keyBy k | reduce n = count() where k == env("SECRET")', False),
    ],
)
def test_a_value_from_env_is_never_shown(folder: Path, command: str, text: str, fails: bool) -> None:
    flags = ["--stats", "stats.json"] if command == "run" else []
    done = weir.command(command, weir.write_flow(folder, text), *flags, cwd=folder, env={"SECRET": SECRET})
    assert (done.code != 0) == fails, done.stderr
    assert SECRET not in done.stdout + done.stderr + "".join(path.read_text() for path in folder.glob("stats.json"))


@pytest.mark.parametrize("command", ["check", "explain"])
def test_check_and_explain_run_nothing(folder: Path, command: str) -> None:
    (folder / "in.csv").write_text("k,x\na,broken\n")
    done = weir.command(command, weir.write_flow(folder, f'{TOTALS} | sink file("out.jsonl")'))
    assert done.code == 0, done.stderr
    assert sorted(path.name for path in folder.iterdir()) == ["in.csv", "test.flow"]


@pytest.mark.parametrize(
    ("source", "stages", "warns"),
    [
        ("stdin(format: json)", "reduce n = count()", True),
        ("stdin(format: json)", "dedup first", True),
        ('file("in.jsonl", follow: true)', "reduce n = count()", True),
        ("stdin(format: json)", "reduce n = count() with (ttl: 1h)", False),
        ("stdin(format: json)", "window tumble(ts, 1h) | reduce n = count()", False),
        ('file("in.jsonl")', "reduce n = count()", False),
    ],
)
def test_check_warns_of_state_that_grows_for_ever(folder: Path, source: str, stages: str, warns: bool) -> None:
    (folder / "in.jsonl").touch()
    text = f"source {source} {{ k: string, ts: timestamp }} | watermark ts - 5s | keyBy k\n| {stages}"
    done = weir.command("check", weir.write_flow(folder, text))
    assert done.code == 0, done.stderr
    assert [part in done.stderr for part in ("warning", "test.flow:2:3", "ttl")] == [warns] * 3, done.stderr


def test_explain_shows_each_stage_s_columns_phases_and_state(folder: Path) -> None:
    source, totals, top, _ = re.split(r"^\d+\. ", explain(folder, f"{TOTALS} | topN 2 by total"), flags=re.M)[1:]
    assert "a log" in source
    assert "k: string, x: int" in source
    assert "k: string, total: int" in totals
    assert "total: int, rank: int" in top
    for stage in (totals, top):
        assert "a table" in stage
        assert {"local", "global", "salting", "state"} <= {line.split()[0] for line in stage.splitlines()}


def test_explain_follows_the_settings(folder: Path) -> None:
    assert "turned off" not in explain(folder, TOTALS)
    assert re.search(r"local +turned off", explain(folder, TOTALS, "--set", "preagg=off"))
    assert re.search(r"salting +turned off", explain(folder, TOTALS, "--set", "salting=off"))


@pytest.mark.parametrize(
    ("rule", "choice"),
    [
        ("a.x + b.x", "pre-aggregated, since"),
        ("greatest(a.x, b.x)", "pre-aggregated, since"),
        ("a.x - b.x", "runs in arrival order, since the rule for `x`"),
    ],
)
def test_explain_says_how_a_custom_reduce_runs_and_why(folder: Path, rule: str, choice: str) -> None:
    assert choice in explain(folder, f"{SOURCE} | keyBy k | reduce (a, b) => {{ x: {rule} }}")


def test_stats_count_rows_for_the_run_and_for_each_keyed_stage(folder: Path) -> None:
    weir.append(folder / "in.csv", "c,broken\n")
    _, stats = weir.measure(weir.write_flow(folder, f"{TOTALS}\nrejects | filter false | sink discard()"))
    assert [stats[name] for name in ("rows_out", "rejected_rows", "late_rows", "ahead_rows")] == [2, 1, 0, 0]
    [stage] = stats["stages"]
    assert "reduce" in stage["name"]
    assert (stage["rows_in"], stage["keys"]) == (3, 2)
    assert 2 <= sum(stage["worker_rows"]) == stage["rows_exchanged"] <= 3


def test_discard_computes_and_counts_every_row(folder: Path) -> None:
    done, stats = weir.measure(weir.write_flow(folder, f"{TOTALS} | sink discard()"))
    assert (done.stdout, stats["rows_out"]) == ("", 2)
    overflowing = f"{SOURCE} | derive y = x * 9223372036854775807 | sink discard()"
    assert weir.run(weir.write_flow(folder, overflowing)).code == 1


@pytest.mark.parametrize("flags", [[], ["--state", "state"]], ids=["plain", "state"])
def test_a_closed_pipe_ends_the_run_quietly(tmp_path: Path, flags: list[str]) -> None:
    flow = weir.write_flow(tmp_path, "source generate(sales, rows: 1000000000, keys: 10, rate: 50000)")
    with weir.spawn(flow, *flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout
        assert process.stderr
        assert process.stdout.readline().startswith(b'{"user_id":')
        process.stdout.close()
        assert process.wait(timeout=60) == 0
        assert weir.without_memory_notices(process.stderr.read().decode()) == ""
