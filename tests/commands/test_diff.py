"""`weir diff`: two flows on one input, and no sinks."""

import threading
from pathlib import Path

from tests.support import weir
from tests.support.kafka import Broker
from tests.support.services import service

SALES = weir.as_lines([{"k": "a", "x": 9}, {"k": "b", "x": 5}, {"k": "a", "x": -8}])
FILE = 'source file("sales.jsonl") { k: string, x: int }'
TOTALS = "| keyBy k | reduce total = sum(x)"


def diff(folder: Path, old: str, new: str, *flags: str, stdin: str = "") -> weir.Run:
    for name, text in {"old.flow": old, "new.flow": new, "sales.jsonl": SALES}.items():
        (folder / name).write_text(text, encoding="utf-8")
    return weir.command("diff", "old.flow", "new.flow", *flags, cwd=folder, stdin=stdin)


def changes(done: weir.Run) -> list[str]:
    return [line for line in done.stdout.splitlines() if line.startswith(("- ", "+ "))]


def test_only_the_rows_that_differ_are_listed_and_no_sink_runs(tmp_path: Path) -> None:
    sink = '| sink file("out.jsonl")'
    done = diff(tmp_path, f"{FILE} {TOTALS} {sink}", f"{FILE} | filter x > 0 {TOTALS} {sink}")
    assert (done.code, changes(done)) == (1, ['- {"k":"a","total":1}', '+ {"k":"a","total":9}'])
    assert not (tmp_path / "out.jsonl").exists()


def test_order_scale_and_rounding_are_no_difference(tmp_path: Path) -> None:
    old = f"{FILE} | select k, x, third = x / 3\n{FILE} {TOTALS}"
    new = f"{FILE} {TOTALS} | sink stdout(emit: changes)\n{FILE} | select third = x * (1 / 3), x = x * 1.00, k"
    done = diff(tmp_path, old, new)
    assert (done.code, done.stdout) == (0, ""), done.stderr


def test_a_repeated_row_and_a_new_sink_differ(tmp_path: Path) -> None:
    done = diff(tmp_path, f"{FILE} | select k", f"{FILE} | filter x > 0 | select k\n{FILE} | reduce n = count()")
    assert (done.code, changes(done)) == (1, ['- {"k":"a"}', '+ {"n":3}'])


def test_both_read_all_of_stdin_and_a_param_may_be_new(tmp_path: Path) -> None:
    old = f"source stdin() {{ k: string, x: int }} {TOTALS}"
    new = f"param least = 0\n{old} | filter total >= $least"
    assert diff(tmp_path, old, new, stdin=SALES).code == 0
    assert changes(diff(tmp_path, old, new, "--param", "least=2", stdin=SALES)) == ['- {"k":"a","total":1}']
    assert diff(tmp_path, old, new, "--param", "most=2", stdin=SALES).code == 2


def test_a_followed_file_is_read_to_its_end(tmp_path: Path) -> None:
    assert diff(tmp_path, FILE, FILE.replace(")", ", follow: true)")).code == 0


def test_a_source_without_an_end_is_refused(tmp_path: Path) -> None:
    done = diff(tmp_path, FILE, "source generate(sales)")
    assert done.code == 2
    assert "new.flow:1: this `generate` source never ends" in done.stderr


def test_a_growing_topic_is_read_to_the_same_offsets(tmp_path: Path) -> None:
    with service("kafka", tmp_path) as address:
        topic, stopped = Broker(address, tmp_path).topic(), threading.Event()
        topic.send([{"x": 1}])
        flow = f"source {topic.connector()} {{ x: int }} | reduce n = count()"

        def grow() -> None:
            while not stopped.is_set():
                topic.send([{"x": 1}])

        grower = threading.Thread(target=grow)
        grower.start()
        try:
            same, other = diff(tmp_path, flow, flow), diff(tmp_path, flow, f"{flow} | filter n == 0")
        finally:
            stopped.set()
            grower.join()
    assert same.code == 0, same.stdout + same.stderr
    assert (other.code, len(changes(other))) == (1, 1)
