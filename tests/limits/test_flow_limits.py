"""A flow past a limit is refused within a cap on memory and processor time, and a large one within the limits runs."""

import resource
import subprocess
from pathlib import Path

import pytest

from tests.support import weir

ROWS = 'source file("in.csv") { a: int, b: bool, ts: timestamp }'
TOO_LARGE = "more than 2000000 parts"


def nested(form: str, innermost: str, times: int) -> str:
    before, after = form.split("@")
    return before * times + innermost + after * times


def chain(step: str, times: int) -> str:
    """Repeats `step`, with its number for `@` and the number before for `~`."""
    return "".join(step.replace("@", str(number + 1)).replace("~", str(number)) for number in range(times))


REFUSED = {
    "length": (ROWS + "\n#" + "x" * 2**20, "longer than 1 MiB"),
    "brackets": (f"{ROWS} | filter {nested('(@)', 'b', 65)}", "more than 64 deep"),
    "declared type": (f'source file("in.csv") {{ a: {nested("[@]", "int", 64)} }}', "more than 64 deep"),
    "derived type": (ROWS + " | derive a = [[a]]" * 1000, "more than 128 deep"),
    "operators": (f"{ROWS} | derive x = a" + "+a" * 200_000, "more than 500 deep"),
    "fields": (f"{ROWS} | derive x = a" + ".a" * 200_000, "more than 500 deep"),
    "else if": (f"{ROWS} | derive x = {'if b then 1 else ' * 600}0", "more than 500 deep"),
    "then if": (f"{ROWS} | derive x = {'if b then ' * 100_000}0", "nested too deeply"),
    "where": (f"{ROWS} | reduce x = {'count() where ' * 60_000}b", "nested too deeply"),
    "results": (f"{ROWS} | reduce x0 = count()" + chain(", x@ = x~" + "+1" * 400, 100), "more than 2000 deep"),
    "columns": (f"{ROWS} | select a" + chain(",c@=1", 90_000), "more than 10000 columns"),
    "stages": (ROWS + " | filter b" * 5001, "more than 5000 steps"),
    "pipelines": (f"let s = {ROWS}\n" + "s\n" * 100_000, "more than 5000 steps"),
    "wide derive": (f"{ROWS} | derive a" + chain(", c@ = 1", 9000), TOO_LARGE),
    "distinct counts": (f"{ROWS} | reduce n = count()" + chain(", c@ = count_distinct(a + @)", 9000), TOO_LARGE),
    "doubled by between": (f"{ROWS} | filter b" + " between b and b" * 60, TOO_LARGE),
    "doubled by nullif": (f"{ROWS} | derive x = {nested('nullif(@, 1)', 'a', 60)}", TOO_LARGE),
    "doubled result": (f"{ROWS} | reduce x0 = count()" + chain(", x@ = x~ + x~", 60), TOO_LARGE),
    "doubled record": (ROWS + " | derive a = { l: a, r: a }" * 60, TOO_LARGE),
    "doubled state": (
        f"{ROWS} | fold {{ x: null{chain(', c@: 0', 60)} }} (s, row) => {{ x: {{ l: s.x, r: s.x }} }}",
        TOO_LARGE,
    ),
    "doubled list": ("param p0 = 1\n" + chain("param p@ = [$p~, $p~]\n", 60) + ROWS, TOO_LARGE),
    "doubled text": ('param p0 = "a"\n' + chain("param p@ = concat($p~, $p~)\n", 60) + ROWS, TOO_LARGE),
    "doubled lookup": (
        f"let s0 = {ROWS} | select a\n" + chain("let s@ = s~ | join s~ on a == s~.a\n", 60) + "s60",
        TOO_LARGE,
    ),
    "doubled union": (f"let s0 = {ROWS}\n" + chain("let s@ = s~ | union s~\n", 60) + "s60", "more than 10000 streams"),
    "slip within calls": (f"{ROWS} | derive x = {nested('abs(@)', 'a a', 60)}", "found `a`"),
    "slip within records": (f"{ROWS} | derive x = {nested('{ a: [@] }', 'a +', 30)}", "expected an expression"),
    "long names": (f"{ROWS} | derive {'p' * 200_000} = 1, x = {'q' * 200_000}", "unknown column"),
    "hop": (f"{ROWS} | window hop(ts, 2d, every: 1s) | reduce n = count()", "over 100000 windows"),
    "cumulate": (f"{ROWS} | window cumulate(ts, 1d, every: 1us) | reduce n = count()", "over 100000 windows"),
    "topN": (f"{ROWS} | topN 1000001 by a", "from 1 to 1000000"),
    "last_n": (f"{ROWS} | reduce x = last_n(a, 100001)", "from 1 to 100000"),
    "duration": (f"{ROWS} | derive x = 400000d", "that weir can hold"),
    "threads": (f"set threads = 257\n{ROWS}", "from 1 to 256"),
    "batch.rows": (f"set batch.rows = 2_000_000_000\n{ROWS}", "from 1 to 1073741824"),
    "little memory": (f"set memory = 1MiB\n{ROWS}", "16MiB or more"),
    "memory": (f"set memory = 1025TiB\n{ROWS}", "1024TiB or less"),
    "state.memory": (f"set state.memory = 1025TiB\n{ROWS}", "1024TiB or less"),
}
# Each gives one row, in which `x` is 1.
ALLOWED = {
    "brackets": f"{ROWS} | select x = {nested('(@)', 'a', 64)}",
    "operators": f"{ROWS} | select x = a" + " * a" * 499,
    "else if": f"{ROWS} | select x = {'if not b then 0 else ' * 490}1",
    "many conditions": f"{ROWS} | reduce x = count()" + chain(", c@ = count() where a > @", 3000),
    "names that start with if": f"{ROWS} | derive iface = a | select x = coalesce({'iface, ' * 3000}0)",
    "in": f"{ROWS} | filter a in (0{chain(', @', 100_000)}) | select x = a",
    "stages": ROWS + " | filter b" * 4990 + " | select x = a",
    "wide derive": f"{ROWS} | derive x = a" + chain(", c@ = 1", 1000),
    "topN": f"{ROWS} | topN 1000000 by a | select x = rank",
    "tiny windows in a repeated hour": f'{ROWS} | window tumble(ts, 7us, tz: "Europe/Paris") | reduce x = count()',
}


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def capped(folder: Path, text: str, *words: str) -> weir.Run:
    (folder / "in.csv").write_text("a,b,ts\n1,true,2026-10-25T01:00:00Z\n")
    arguments: list[str | Path] = [weir.binary(), *words, weir.write_flow(folder, text)]
    done = subprocess.run(arguments, capture_output=True, encoding="utf-8", preexec_fn=cap, timeout=120, check=False)
    return weir.Run(done.returncode, done.stdout, done.stderr)


@pytest.mark.parametrize("name", REFUSED)
def test_past_a_limit(name: str, tmp_path: Path) -> None:
    text, message = REFUSED[name]
    done = capped(tmp_path, text, "check")
    assert done.code == 2, done.stderr[:500]
    assert message in done.stderr[:500]
    assert "\nhint: " in done.stderr


@pytest.mark.parametrize("name", ALLOWED)
def test_within_the_limits(name: str, tmp_path: Path) -> None:
    done = capped(tmp_path, ALLOWED[name], "run", *weir.settings("threads=2"))
    assert done.code == 0, done.stderr[:500]
    assert [row["x"] for row in done.rows] == [1]
