"""weir says once how much memory it may use, and warns once when state first goes to disk."""

import os
import re
from pathlib import Path

import pytest

from tests.support import weir

COUNTS = """source generate(sales, rows: 300000, keys: 100000000) | keyBy user_id | reduce n = count()
    | reduce rows = sum(n)"""
SMALL = "source generate(sales, rows: 10) | reduce n = count()"
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


def test_the_default_budget_is_logged_and_is_at_most_half_of_the_machine(tmp_path: Path) -> None:
    done = weir.succeed(weir.write_flow(tmp_path, SMALL), "--log-format", "json")
    [notice] = weir.json_lines(done.raw_stderr)
    assert notice["level"] == "INFO"
    assert re.fullmatch(weir.BUDGET_NOTICE, notice["message"])

    # A cgroup may make the budget smaller. The message rounds it up to a whole unit.
    [(count, unit)] = re.findall(r"(\d+)([KMG]iB)", notice["message"])
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert 0 < (int(count) - 1) * UNITS[unit] < machine / 2 or count == "1"


def test_a_budget_that_was_set_is_not_logged(tmp_path: Path) -> None:
    assert weir.succeed(weir.write_flow(tmp_path, SMALL), "--set", "memory=1GiB").raw_stderr == ""
    assert weir.succeed(weir.write_flow(tmp_path, f"set memory = 1GiB\n{SMALL}")).raw_stderr == ""


@pytest.mark.parametrize("command", ["check", "explain"])
def test_a_command_that_runs_nothing_logs_no_budget(tmp_path: Path, command: str) -> None:
    done = weir.command(command, weir.write_flow(tmp_path, SMALL))
    assert done.code == 0
    assert "of memory" not in done.raw_stderr


@pytest.mark.parametrize(("setting", "size"), [("memory", "16MiB"), ("state.memory", "2MiB")])
def test_going_to_disk_is_warned_of_once_with_a_setting_that_avoids_it(tmp_path: Path, setting: str, size: str) -> None:
    flow, batches = weir.write_flow(tmp_path, COUNTS), weir.settings("batch.rows=10000")
    spilled = weir.succeed(flow, *batches, "--set", f"{setting}={size}")
    [warning] = [line for line in spilled.raw_stderr.splitlines() if line.startswith("warning: ")]
    assert re.search(weir.SPILL_WARNING, warning)
    [advice] = re.findall(r"`([\w.]+=\w+)` would keep it in memory", warning)
    assert advice.startswith(f"{setting}=")

    advised = weir.succeed(flow, *batches, "--set", advice)
    assert "warning" not in advised.raw_stderr
    assert spilled.rows == advised.rows == [{"rows": 300_000}]


def test_an_input_of_unknown_length_is_told_what_would_keep_twice_as_much(tmp_path: Path) -> None:
    text = "source stdin(format: csv) { k: int } | keyBy k | dedup first | sink discard()"
    keys = "k\n" + "".join(f"{k}\n" for k in range(20_000))
    done = weir.succeed(weir.write_flow(tmp_path, text), "--set", "state.memory=64KiB", stdin=keys)
    assert len(re.findall(r"outgrown its 64KiB .* `state.memory=\w+` would keep twice as much", done.raw_stderr)) == 1


def test_the_advice_counts_the_state_that_earlier_runs_left_on_disk(tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, 'source file("*.csv") { k: int } | keyBy k | dedup first | sink discard()')
    for number, keys in enumerate([range(100_000), range(100_000, 101_000)]):
        (tmp_path / f"{number}.csv").write_text("k\n" + "".join(f"{k}\n" for k in keys))
        done = weir.succeed(flow, "--state", "state", "--set", "state.memory=4KiB")
    [advice] = re.findall(r"`(state.memory=\w+)` would keep", done.raw_stderr)
    assert "warning" not in weir.succeed(flow, "--set", advice).raw_stderr
