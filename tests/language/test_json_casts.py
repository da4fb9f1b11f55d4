"""A cast of a string to a record, a list or a map, which reads JSON as a source would."""

import json
from pathlib import Path

import pytest

from tests.support import weir

REJECTS = 'rejects | sink file("rejects.jsonl")'
RECORD = "{ n: int, tags: [string] }"


def cast(folder: Path, expression: str, *texts: str | None) -> tuple[list[object], list[str]]:
    """Gives the expression's values, and the messages of the rows on which it fails."""
    flow = weir.write_flow(folder, f"source stdin() {{ text: string }} | select v = {expression}\n{REJECTS}")
    done = weir.succeed(flow, stdin=weir.as_lines({"text": text} for text in texts))
    return [row["v"] for row in done.rows], [row["message"] for row in weir.read_rows(folder / "rejects.jsonl")]


@pytest.mark.parametrize(
    ("declared", "texts"),
    [
        (RECORD, ['{"N":"7","tags":["a",1,{"b":null}],"other":NaN}', "{}", "null", '""', '{"n":1.5}', "[]", "7"]),
        ("[decimal(4, 2)]", ['[1,"2.5",null]', "[]", "[1.234]", "[100]", "{}"]),
        ("map(int, [bytes])", ['{"2":["aGk"],"1":[],"2":[""]}', '{"x":[]}', '{"1":[1234]}']),
        ("{ at: timestamp(unit: s), id: int not null }", ['{"at":60,"id":1}', '{"at":60}', "null"]),
    ],
)
def test_a_cast_agrees_with_a_source(tmp_path: Path, declared: str, texts: list[str]) -> None:
    source = weir.write_flow(tmp_path, f"source stdin() {{ v: {declared} }}\n{REJECTS}")
    wanted = [row["v"] for row in weir.succeed(source, stdin="".join(f'{{"v":{text}}}\n' for text in texts)).rows]
    values, messages = cast(tmp_path, f"cast(text as {declared})", *texts)
    assert values == wanted
    assert 0 < len(messages) == len(texts) - len(wanted) < len(texts)


def test_null_and_white_space(tmp_path: Path) -> None:
    texts = [None, " null ", "\n" + json.dumps({"n": 1, "tags": ["a"]}, indent=2) + "\r\n"]
    assert cast(tmp_path, f"cast(text as {RECORD})", *texts) == ([None, None, {"n": 1, "tags": ["a"]}], [])


BAD_TEXTS = {
    '{"n":1} x': "expected the end of the text at byte 9",
    '{"n":1}{"n":2}': "expected the end of the text at byte 8",
    '{"n":1,"tags":["a",': "it ends where a value should follow",
    "": "it ends where a value should follow",
    "hello": '"hello" is not JSON: expected a value at byte 1',
    '{"tags":["a"],"n":"x"}': 'field `n`: "x" is not of type int',
    "[1]": f'"[1]" is not of type {RECORD}',
    '{"other":' + "[" * 200: "nested more than 128 levels",
}


def test_a_bad_text_fails_only_its_row(tmp_path: Path) -> None:
    good = {"n": 2, "tags": ["b"]}
    texts = [text for bad in BAD_TEXTS for text in (bad, json.dumps(good))]
    values, messages = cast(tmp_path, f"cast(text as {RECORD})", *texts)
    assert values == [good] * len(BAD_TEXTS)
    for words, message in zip(BAD_TEXTS.values(), messages, strict=True):
        assert words in message
    assert cast(tmp_path, f"try_cast(text as {RECORD})", *texts) == ([None, good] * len(BAD_TEXTS), [])
