"""The words of joins and patterns are keywords only where they stand, so flows that use them as names keep working."""

from pathlib import Path

import pytest

from tests.support import weir

WORDS = ["left", "right", "full", "semi", "anti", "asof", "latest", "as", "match", "within", "gaps", "overlap"]
ROWS = 'source file("in.csv") { k: int, x: int }'


def run(folder: Path, text: str) -> list[weir.Row]:
    """Formats the flow first, since the formatter has to tell names from keywords too."""
    (folder / "in.csv").write_text("k,x\n1,5\n2,6\n")
    flow = weir.write_flow(folder, text)
    formatted = weir.command("fmt", flow)
    assert formatted.code == 0, formatted.stderr
    return weir.succeed(flow).rows


@pytest.mark.parametrize("join", ["join", "join left", "join full", "join left latest"])
@pytest.mark.parametrize("word", WORDS)
def test_a_stream_may_be_called_so(tmp_path: Path, word: str, join: str) -> None:
    text = f"let {word} = {ROWS} | select k, y = x + 1\n{ROWS} | {join} {word} on k == {word}.k"
    assert sorted(run(tmp_path, text), key=repr) == [{"k": 1, "x": 5, "y": 6}, {"k": 2, "x": 6, "y": 7}]


@pytest.mark.parametrize("word", WORDS)
def test_a_column_an_alias_and_a_step_may_be_called_so(tmp_path: Path, word: str) -> None:
    text = f"""let rows = {ROWS}
        rows | join rows as {word} on k == {word}.k | select {word} = {word}.x | filter {word} > 0 | select x = {word}
        | match ({word}+) {{ {word}: x > 0 }} => {{ {word}: sum({word}.x) }}"""
    assert run(tmp_path, text) == [{word: 11}]
