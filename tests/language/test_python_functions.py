"""Functions that a flow declares in Python: their values, their failures, and the lives of their workers."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import venv
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest

from tests.support import weir
from tests.support.kafka import eventually

PYTHON = weir.settings(f"python={sys.executable}")
PRELUDE = "import os, sys, time, datetime as dt, decimal, pathlib, pyarrow as pa, pyarrow.compute as pc\n"
REJECTS = 'rejects | select origin, message | sink file("rejects.jsonl")'
FILE = 'file("in.jsonl")'
# Each worker that imports this adds its process id to the file `workers`.
RECORDS_ITSELF = "with open('workers', 'a') as file: print(os.getpid(), file=file)\n"


def flow_of(
    folder: Path,
    code: str,
    values: Iterable[Any] = (1, 2, 3),
    *,
    takes: str = "int",
    gives: str = "int",
    options: str = "",
    source: str = FILE,
    then: str = "",
) -> Path:
    """A flow that calls `f` of `code` on the column `x`. The first line of `code` is line 2 of its file."""
    (folder / "model.py").write_text(PRELUDE + textwrap.dedent(code).lstrip("\n"))
    (folder / "in.jsonl").write_text(weir.as_lines({"x": value} for value in values))
    declaration = f'fn f(x: {takes}) -> {gives} = python("model.py", "f"{options})'
    return weir.write_flow(folder, f"{declaration}\nsource {source} {{ x: {takes} }} | select y = f(x)\n{then}")


def results(flow: Path, *flags: str) -> list[Any]:
    return [row["y"] for row in weir.succeed(flow, *PYTHON, *flags).rows]


def rejects(folder: Path) -> dict[int, str]:
    """The message for each line of the input that was rejected."""
    return {int(row["origin"].split(":")[-1]): row["message"] for row in weir.read_rows(folder / "rejects.jsonl")}


def failure(flow: Path, *flags: str) -> str:
    done = weir.run(flow, *PYTHON, *flags)
    assert (done.code, done.stdout) == (1, ""), done.stderr
    assert "error: the Python function `f` " in done.stderr
    assert "\nhint: " in done.stderr
    return done.stderr


def workers(folder: Path) -> list[int]:
    file = folder / "workers"
    return [int(line) for line in file.read_text().split()] if file.exists() else []


def living_members(group: int) -> list[str]:
    """The processes of a worker's group, without those that have ended and wait to be reaped."""
    members = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, its_group = stat.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        if int(its_group) == group and state != "Z":
            members.append(stat.parent.name)
    return members


def test_each_type_arrives_as_standard_arrow_and_comes_back(tmp_path: Path) -> None:
    columns: dict[str, tuple[Any, str]] = {
        "bool": (True, "bool"),
        "int": (-(2**63), "int64"),
        "float": (0.5, "double"),
        "decimal(5, 2)": (1.25, "decimal128(5, 2)"),
        "string": ("né", "string"),
        "bytes": ("/wA=", "binary"),
        "date": ("2024-05-01", "date32[day]"),
        "timestamp": ("2024-05-01T10:00:00.000001Z", "timestamp[us"),
        "[int]": ([1, None], "list<item: int64>"),
        "{ a: int, b: [bytes] }": ({"a": 1, "b": ["AA=="]}, "struct<a: int64, b: list<item: binary>>"),
        "map(string, int)": ({"a": 1, "b": None}, "map<string, int64>"),
    }
    row = {f"c{index}": value for index, (value, _) in enumerate(columns.values())}
    schema = "{ " + ", ".join(f"c{index}: {ty}" for index, ty in enumerate(columns)) + " }"
    code = f"""
    def f(x):
        for field, start in zip(x.type, {[start for _, start in columns.values()]}):
            assert str(field.type).startswith(start), field
        return x if os.environ["FORM"] == "arrow" else x.to_pylist()
    """
    values = [row, dict.fromkeys(row), None]
    flow = flow_of(tmp_path, code, values, takes=schema, gives=schema)
    for form in ("arrow", "list"):
        done = weir.succeed(flow, *PYTHON, env={"FORM": form})
        assert [json.loads(line)["y"] for line in done.stdout.splitlines()] == values


@pytest.mark.parametrize(
    ("gives", "result", "expected"),
    [
        ("int", "pa.chunked_array([x[:1], x[1:]]).cast(pa.uint8())", [1, 2]),
        ("int", "(1.0, None)", [1, None]),
        ("float", "[1, 0.5]", [1, Decimal("0.5")]),
        ("decimal(5, 2)", "[7, decimal.Decimal('1.5')]", [7, Decimal("1.5")]),
        ("decimal(38, 0)", "[10**30, None]", [10**30, None]),
        ("string", "pa.array(['a', None], pa.large_string()).dictionary_encode()", ["a", None]),
        ("timestamp", "[dt.datetime(2024, 5, 1), None]", ["2024-05-01T00:00:00Z", None]),
        ("{ a: int, b: float }", "pa.array([{'b': 1}, None])", [{"a": None, "b": 1}, None]),
        ("[float]", "pa.array([None, [1]], pa.large_list(pa.int8()))", [None, [1]]),
        ("map(string, int)", "[{'b': 1, 'a': 2}, None]", [{"a": 2, "b": 1}, None]),
        ("map(int, float)", "pa.array([[(1, 2)], None], pa.map_(pa.int8(), pa.int8()))", [{"1": 2}, None]),
    ],
)
def test_results_are_converted_where_nothing_is_lost(gives: str, result: str, expected: Any, tmp_path: Path) -> None:
    assert results(flow_of(tmp_path, f"def f(x): return {result}", [1, 2], gives=gives)) == expected


@pytest.mark.parametrize(
    ("gives", "value", "said"),
    [
        ("int", "1.5", "does not fit int"),
        ("int", "2**64", "does not fit int"),
        ("float", "2**53 + 1", "does not fit float"),
        ("decimal(5, 2)", "decimal.Decimal('0.125')", "does not fit decimal(5, 2)"),
        ("decimal(5, 2)", "1000", "does not fit decimal(5, 2)"),
        ("timestamp", "pa.scalar(1, pa.timestamp('ns'))", "does not fit timestamp"),
        ("timestamp", "pa.scalar(2**60, pa.timestamp('us'))", "outside the years 0000 to 9999"),
        ("date", "pa.scalar(2**30, pa.date32())", "outside the years 0000 to 9999"),
        ("[{ s: string }]", "[{'s': 'a' * ((64 << 20) + 1)}]", "64 MiB"),
    ],
)
def test_a_value_that_does_not_fit_fails_its_row(gives: str, value: str, said: str, tmp_path: Path) -> None:
    code = f"def f(x): return [{value} if n == 2 else None for n in x.to_pylist()]"
    assert results(flow_of(tmp_path, code, gives=gives, then=REJECTS)) == [None, None]
    assert list(rejects(tmp_path)) == [2]
    assert said in rejects(tmp_path)[2]


@pytest.mark.parametrize("settings", [["threads=1"], ["threads=3", "batch.rows=700"]], ids=str)
def test_an_exception_fails_only_the_rows_that_cause_it(settings: list[str], tmp_path: Path) -> None:
    (tmp_path / "rules.py").write_text("def check(n):\n    if n % 997 < 2:\n        raise ValueError(f'bad {n}')\n")
    code = """
    import rules
    def f(x):
        for n in x.to_pylist():
            rules.check(n)
        return pc.negate(x)
    """
    flow = flow_of(tmp_path, code, range(1, 5001), then=REJECTS)
    assert results(flow, *weir.settings(*settings)) == [-n for n in range(1, 5001) if n % 997 >= 2]
    assert list(rejects(tmp_path)) == [n for n in range(1, 5001) if n % 997 < 2]
    assert all(f"ValueError: bad {n} (rules.py:3)" in message for n, message in rejects(tmp_path).items())
    assert not (tmp_path / "__pycache__").exists()


def test_a_function_that_always_raises(tmp_path: Path) -> None:
    flow = flow_of(tmp_path, "def f(x): return 1 / 0", range(3000), then=REJECTS)
    assert results(flow) == []
    assert len(rejects(tmp_path)) == 3000

    slow = flow_of(tmp_path, "def f(x): time.sleep(0.02); 1 / 0", range(3000), options=", timeout: 2s", then=REJECTS)
    said = failure(slow)
    assert "failed for each of the" in said
    assert "ZeroDivisionError" in said


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def g(x): pass", ["model.py has no function `f`", "it defines g"]),
        ("def f(x, y): pass", ["declared with 1 parameter(s)", "'y'"]),
        ("import no_such_module", ["needs the module `no_such_module`", 'model.py", line 2']),
        ("def f(x): import no_such_module", ["needs the module `no_such_module`", "line 2, in f"]),
        ("weights = {}['w']", ["failed on import", "Traceback", "weights = {}['w']", "KeyError"]),
        ("def f(x) pass", ["failed on import", "SyntaxError"]),
        ("def f(x): return ['a'] * len(x)", ["returned string, but is declared to return int"]),
        ("def f(x): return [1, True, 1]", ["returned bool, but"]),
        ("def f(x): return [object()] * len(x)", ["returned object, but"]),
        ("def f(x): return x[1:]", ["returned 2 value(s) for 3 row(s)"]),
        ("def f(x): pass", ["NoneType, and not an array"]),
        ("def f(x): print('last words'); sys.exit(7)", ["exited with code 7 in a call", "ended with:\nlast words"]),
        ("def f(x): os.kill(os.getpid(), 11)", ["killed by SIGSEGV", "line 2 in f"]),
        ("def f(x): os.fork() or time.sleep(600); os._exit(3)", ["exited with code 3"]),
        ("def f(x): time.sleep(600)", ["did not answer within 1s in a call", "line 2 in f", "timeout:"]),
        ("time.sleep(600)", ["did not answer within 1s while its file was being imported"]),
    ],
)
def test_what_ends_the_run(code: str, said: list[str], tmp_path: Path) -> None:
    options = ", timeout: 1s" if "within 1s" in said[0] else ""
    message = failure(flow_of(tmp_path, code, options=options, then=REJECTS))
    assert [part for part in said if part not in message] == [], message
    assert "<weir" not in message


def test_an_interpreter_that_will_not_do(tmp_path: Path) -> None:
    flow = flow_of(tmp_path, "def f(x): return x")
    assert "cannot start the interpreter `no-such-python`" in failure(flow, "--set", "python=no-such-python")
    assert "exited with code 1 while `false` was starting" in failure(flow, "--set", "python=false")
    venv.create(tmp_path / "bare", symlinks=True)
    assert "needs `pyarrow`" in failure(flow, "--set", "python=bare/bin/python")


@pytest.mark.parametrize(
    ("declaration", "said"),
    [
        ('f(x: int) -> int = python("none.py", "f")', "cannot read none.py"),
        ('f(x: int) -> int = python(".", "f")', "not a file"),
        ('f(x: int) -> int = python("model.py")', 'python("model.py", "risk")'),
        ('f(x: int) -> int = python("model.py", "f; exit()")', "the name of a function"),
        ('f(x: int) -> int = python("model.py", "f", timout: 1s)', "timeout"),
        ('f() -> int = python("model.py", "f")', "at least one parameter"),
    ],
)
def test_a_wrong_declaration(declaration: str, said: str, tmp_path: Path) -> None:
    (tmp_path / "model.py").touch()
    weir.write_flow(tmp_path, f"fn {declaration}\nsource generate(sales, rows: 1) | select y = f(1)")
    done = weir.command("check", "test.flow", cwd=tmp_path)
    assert done.code == 2
    assert said in done.stderr


def test_nothing_starts_until_a_row_needs_it(tmp_path: Path) -> None:
    flow = flow_of(tmp_path, RECORDS_ITSELF + "def f(x): return x", [])
    flow.write_text(flow.read_text().replace("f(x)", "f(x) + f(1)"))
    for command in ("check", "explain"):
        assert weir.command(command, flow, *PYTHON, cwd=tmp_path).code == 0
    assert workers(tmp_path) == []
    assert results(flow_of(tmp_path, RECORDS_ITSELF + "def f(x): return x", [])) == []
    assert workers(tmp_path) == []


def test_workers_are_reused_and_end_with_the_run(tmp_path: Path) -> None:
    flow = flow_of(tmp_path, RECORDS_ITSELF + "def f(x): return x", range(60_000))
    assert results(flow, *weir.settings("threads=2", "batch.rows=10000")) == list(range(60_000))
    assert 1 <= len(workers(tmp_path)) <= 2
    eventually(lambda: not any(map(living_members, workers(tmp_path))), "the workers end", seconds=20)


def test_the_standard_streams_stay_weirs_own(tmp_path: Path) -> None:
    code = """
    print("loading \\x1b[2J", os.environ["PLACE"])
    def f(x):
        os.write(1, b"noise\\n" * 20_000)
        assert sys.stdin.read() == ""
        return x
    """
    flow = flow_of(tmp_path, code, source="stdin()", then='param place = env("PLACE")')
    done = weir.succeed(flow, *PYTHON, stdin='{"x":1}\n{"x":2}\n', env={"PLACE": "hunter2-secret"})
    assert done.stdout == '{"y":1}\n{"y":2}\n'
    assert 'python: loading \\u001b[2J env("PLACE")\n' in done.stderr


def test_libraries_get_one_thread_unless_the_user_says_otherwise(tmp_path: Path, monkeypatch: Any) -> None:
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    flow = flow_of(tmp_path, "def f(x): return [pa.cpu_count()]", [1])
    assert results(flow) == [1]
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert results(flow) == [3]


def test_the_path_starts_at_the_flows_folder_and_stays_data(tmp_path: Path) -> None:
    folder = tmp_path / "it's a $(folder)"
    folder.mkdir()
    flow = flow_of(folder, "def f(x): return x")
    (folder / "model.py").rename(folder / "-c 'x'.py")
    flow.write_text(flow.read_text().replace("model.py", "-c 'x'.py"))
    (tmp_path / "json.py").write_text("raise SystemExit('the current folder hides the standard library')")
    done = weir.command("run", flow.relative_to(tmp_path), *PYTHON, cwd=tmp_path)
    assert done.rows == [{"y": 1}, {"y": 2}, {"y": 3}], done.stderr


def test_a_change_to_the_file_is_a_change_to_the_flow(tmp_path: Path) -> None:
    def run(code: str, options: str = "") -> weir.Run:
        flow = flow_of(tmp_path, code, options=options, then="| keyBy y | reduce n = count()")
        return weir.run(flow, *PYTHON, "--state", "state")

    assert run("def f(x): return x").code == 0
    assert run("def f(x): return x", ", timeout: 2m").code == 0
    changed = run("def f(x): return pc.negate(x)")
    assert changed.code == 2
    assert "cannot take over all of the stored state" in changed.stderr


def test_a_run_keeps_to_the_content_that_it_read(tmp_path: Path) -> None:
    flow = flow_of(tmp_path, "def f(x): return x", source="stdin()")
    with weir.start(flow, *PYTHON) as running:
        running.until(lambda: "using up to" in running.raw_stderr)
        (tmp_path / "model.py").write_text("def f(x): return [0] * len(x)")
        running.feed('{"x":5}\n')
        assert running.finish().rows == [{"y": 5}]


def test_ctrl_c_lets_a_call_finish(tmp_path: Path) -> None:
    code = f"""
    def f(x):
        {RECORDS_ITSELF}
        while not os.path.exists("go"):
            time.sleep(0.01)
        return x
    """
    flow = flow_of(tmp_path, code, source="stdin()")
    with weir.spawn(flow, *PYTHON, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as process:
        assert process.stdin
        assert process.stdout
        process.stdin.write(b'{"x":5}\n')
        process.stdin.flush()
        eventually(lambda: workers(tmp_path), "the call begins")
        # A terminal signals weir's group, and a service manager every process.
        os.killpg(process.pid, signal.SIGINT)
        os.kill(workers(tmp_path)[0], signal.SIGTERM)
        (tmp_path / "go").touch()
        assert (process.stdout.read(), process.wait(timeout=60)) == (b'{"y":5}\n', 0)


def test_a_worker_that_hangs_does_not_outlive_a_killed_weir(tmp_path: Path) -> None:
    # The regular expression never lets go of the interpreter's lock.
    code = f"""
    import re, subprocess
    def f(x):
        subprocess.Popen(["sleep", "600"])
        {RECORDS_ITSELF}
        re.match("(a+)+b", "a" * 100)
    """
    with weir.start(flow_of(tmp_path, code), *PYTHON) as running:
        running.until(lambda: workers(tmp_path))
        [group] = workers(tmp_path)
        assert len(living_members(group)) >= 2
        running.stop(signal.SIGKILL)
    eventually(lambda: not living_members(group), "the worker and its child end", seconds=20)
