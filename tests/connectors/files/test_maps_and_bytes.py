"""Maps and `bytes` in JSON and CSV, and wherever else weir shows a value as text."""

import base64
import csv
import io
import json
import random
from pathlib import Path
from typing import Any

import pytest

from tests.support import listening, terminal, web, weir

REJECTS = 'rejects | sink file("rejects.jsonl")'


def read(folder: Path, declared: str, *values: str) -> tuple[list[str], list[str]]:
    """Reads each JSON value as the column `v`. Gives the text that weir writes for each, and the rejects' messages."""
    flow = weir.write_flow(folder, f"source stdin() {{ v: {declared} }}\n{REJECTS}")
    done = weir.succeed(flow, stdin="".join(f'{{"v":{value}}}\n' for value in values))
    written = [line.removeprefix('{"v":').removesuffix("}") for line in done.stdout.splitlines()]
    return written, [row["message"] for row in weir.read_rows(folder / "rejects.jsonl")]


@pytest.mark.parametrize(
    ("declared", "values"),
    [
        (
            "map(string, int)",
            {
                '{ "b" : 1, "é":"2", "B":null, "":4, "\\u0062":5, "\\"":6 }': '{"":4,"\\"":6,"B":null,"b":5,"é":2}',
                "{}": "{}",
                "null": "null",
                '""': "null",
            },
        ),
        ("map(int, string)", {'{"10":"a","9":[1],"-1":"c","010":"d"}': '{"-1":"c","9":"[1]","10":"d"}'}),
        ("map(string, timestamp(unit: s))", {'{"a":60}': '{"a":"1970-01-01T00:01:00Z"}'}),
        ("bytes", {'"/+8A"': '"/+8A"', '"aGk"': '"aGk="', '"\\/w=="': '"/w=="', '""': '""', "null": "null"}),
        (
            "[{ m: map(string, map(int, [bytes])) }]",
            {'[{"m":{"z":{"2":["AA"],"1":[]},"y":null}}]': '[{"m":{"y":null,"z":{"1":[],"2":["AA=="]}}}]'},
        ),
    ],
)
def test_json_has_one_form_for_each_value(tmp_path: Path, declared: str, values: dict[str, str]) -> None:
    assert read(tmp_path, declared, *values) == (list(values.values()), [])


@pytest.mark.parametrize(
    ("declared", "bad", "message"),
    [
        ("map(string, int)", '{"a":1,"b":"x"}', 'column `v.b`: "x" is not of type int'),
        ("map(string, int)", '[{"key":"a"}]', "is not of type map(string, int)"),
        ("map(string, int)", '{"a":1,}', "invalid JSON: expected a key in quotes"),
        ("map(int, int)", '{"1":1,"x":2}', 'column `v`: the key "x" is not of type int'),
        ("map(string, { n: int not null })", '{"a":{"n":1},"b":{}}', "column `v.b.n`: it is null or missing"),
        ("map(string, bytes)", '{"a":"a b"}', 'column `v.a`: "a b" is not of type bytes'),
        ("bytes", "1234", '"1234" is not of type bytes'),
        ("bytes", "true", '"true" is not of type bytes'),
        ("bytes", '{"\\u0000bytes":"zz"}', "is not of type bytes"),
    ],
)
def test_a_bad_value_costs_only_its_row(tmp_path: Path, declared: str, bad: str, message: str) -> None:
    good = '"AA=="' if declared == "bytes" else '{"7":null}'
    written, messages = read(tmp_path, declared, good, bad, good)
    assert written == [good, good]
    assert len(messages) == 1
    assert message in messages[0]


@pytest.mark.parametrize("name", ["in.jsonl", "in.json"])
def test_many_rows_with_bad_ones_among_them(tmp_path: Path, name: str) -> None:
    chance = random.Random(1)
    rows: list[dict[str, Any]] = []
    for number in range(3000):
        readings = {chance.choice("abcdé") * chance.randrange(3): number for _ in range(chance.randrange(5))}
        blob = base64.b64encode(chance.randbytes(chance.randrange(6))).decode()
        rows.append({"n": number, "m": readings, "b": "?" if number % 700 == 1 else blob})
    (tmp_path / name).write_text(weir.as_lines(rows) if name.endswith("l") else json.dumps(rows, indent=1))
    flow = weir.write_flow(tmp_path, f'source file("{name}") {{ n: int, m: map(string, int), b: bytes }}\n{REJECTS}')
    found = weir.succeed(flow).rows
    assert found == [row for row in rows if row["b"] != "?"]
    assert all(list(row["m"]) == sorted(row["m"]) for row in found)


def test_equal_values_group_together_however_they_are_written(tmp_path: Path) -> None:
    (tmp_path / "in.jsonl").write_text('{"m":{"a":1,"b":2},"b":"aGk="}\n{"m":{"b":2,"a":0,"a":1},"b":"aGk"}\n')
    text = 'source file("in.jsonl") { m: map(string, int), b: bytes } | keyBy m, b | reduce n = count()'
    assert weir.succeed(weir.write_flow(tmp_path, text)).rows == [{"m": {"a": 1, "b": 2}, "b": "aGk=", "n": 2}]


def test_inference_takes_no_object_for_a_map_or_bytes(tmp_path: Path) -> None:
    row: dict[str, Any] = {"b": {"\0bytes": "zz"}, "m": [{"\0key": True, "\0value": 1}]}
    (tmp_path / "in.jsonl").write_text(weir.as_lines([row]))
    [found] = weir.succeed(weir.write_flow(tmp_path, 'source file("in.jsonl")')).rows
    assert (json.loads(found["b"]), json.loads(found["m"][0])) == (row["b"], row["m"][0])


def test_a_misspelled_field_in_a_maps_values_is_warned_of(tmp_path: Path) -> None:
    (tmp_path / "in.jsonl").write_text('{"m":{"key":{"amount":1},"value":{"amount":2}}}\n')
    done = weir.succeed(weir.write_flow(tmp_path, 'source file("in.jsonl") { m: map(string, { amuont: int }) }'))
    assert done.stderr.count("has no field") == 1
    assert "`m.amuont`" in done.stderr


def test_csv_is_written_and_read_back(tmp_path: Path) -> None:
    rows: list[weir.Row] = [{"m": {"a,": 1}, "b": "+/8="}, {"m": {}, "b": "null"}, {"m": {"b": None}, "b": None}]
    flow = weir.write_flow(tmp_path, "source stdin() { m: map(string, int), b: bytes } | sink stdout(format: csv)")
    text = weir.succeed(flow, stdin=weir.as_lines(rows)).stdout
    assert list(csv.reader(io.StringIO(text))) == [["m", "b"], ['{"a,":1}', "+/8="], ["{}", "null"], ['{"b":null}', ""]]
    back = "source stdin(format: csv) { m: string, b: bytes } | select m = cast(m as map(string, int)), b"
    assert weir.succeed(weir.write_flow(tmp_path, back), stdin=text).rows == rows


def test_debezium_events_are_written_and_read_back(tmp_path: Path) -> None:
    schema = "{ id: bytes, m: map(int, bytes) }"
    rows = [{"id": "AA==", "m": {"1": "/w==", "20": None}}]
    flow = weir.write_flow(tmp_path, f"source stdin(key: [id]) {schema} | sink stdout(format: debezium)")
    events = weir.succeed(flow, stdin=weir.as_lines(rows))
    assert events.rows == [{"before": None, "after": rows[0], "op": "c"}]
    back = weir.write_flow(tmp_path, f"source stdin(format: debezium, key: [id]) {schema} | sink stdout(emit: final)")
    assert weir.succeed(back, stdin=events.stdout).rows == rows


def test_a_page_of_an_api_is_read(tmp_path: Path) -> None:
    with web.serve(lambda _: web.Answer(b'[{"m": {\n"b": "aGk",\n"a": null}}]')) as server:
        flow = weir.write_flow(tmp_path, f'source http("{server.url}") {{ m: map(string, bytes) }}')
        assert weir.succeed(flow).stdout == '{"m":{"a":null,"b":"aGk="}}\n'


def test_diff_shows_json_and_base64(tmp_path: Path) -> None:
    (tmp_path / "in.jsonl").write_text('{"n":1,"m":{"2":"aGk","1":""}}\n{"n":2,"m":{}}\n')
    source = 'source file("in.jsonl") { n: int, m: map(int, bytes) }'
    (tmp_path / "old.flow").write_text(source)
    (tmp_path / "new.flow").write_text(f"{source} | filter n > 1")
    done = weir.command("diff", "old.flow", "new.flow", cwd=tmp_path)
    assert '{"n":1,"m":{"1":"","2":"aGk="}}' in done.stdout


def test_a_terminal_shows_json_and_base64(tmp_path: Path) -> None:
    (tmp_path / "in.jsonl").write_text('{"m":{"2":"b","1":"a"},"b":"aGk"}\n')
    flow = weir.write_flow(tmp_path, 'source file("in.jsonl") { m: map(int, string), b: bytes }')
    with terminal.on_terminal(flow) as shown:
        shown.read()
        assert '{"1":"a","2":"b"}  aGk=' in shown.lines


def test_a_served_table_is_found_by_bytes_and_hides_secrets_in_keys(tmp_path: Path) -> None:
    text = """let latest = source stdin(key: [id]) { id: bytes, m: map(string, int) }
    latest | sink file(concat(env("TOKEN"), ".jsonl"))"""
    with listening.serve(tmp_path, text, env={"TOKEN": "hunter2-hunter2"}) as served:
        served.feed([{"id": "aGk=", "m": {"hunter2-hunter2": 1}}, {"id": "AA==", "m": {}}])
        assert served.get("/tables/latest?id=aGk%3D").json() == [{"id": "aGk=", "m": {'env("TOKEN")': 1}}]


def check_test_block(folder: Path, given: str, expected: str) -> weir.Run:
    text = f"""let rows = source stdin() {{ m: map(string, int), by_id: map(int, bytes) }}
    rows | sink stdout()
    test "maps" {{
      given rows = [{given}]
      expect rows = [{expected}]
    }}"""
    return weir.command("test", weir.write_flow(folder, text))


def test_a_test_block_writes_a_map_as_a_record(tmp_path: Path) -> None:
    given = '{ m: { b: 2, a: 1 }, by_id: { `10`: "aGk", `9`: null } }'
    passed = check_test_block(tmp_path, given, '{ m: { a: 1, b: 2 }, by_id: { `9`: null, `10`: "aGk=" } }')
    assert passed.code == 0, passed.stdout + passed.stderr
    failed = check_test_block(tmp_path, given, "{ by_id: {} }")
    assert failed.code == 1
    assert '{"by_id":{"9":null,"10":"aGk="}}' in failed.stdout


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("{ m: [1] }", "map(string, int)"),
        ('{ m: { a: "x" } }', '"x" is not of type int'),
        ('{ by_id: { a: "" } }', 'the key "a" is not of type int'),
        ("{ by_id: { `1`: 1234 } }", "base64"),
        ('{ by_id: { `1`: "a b" } }', "base64"),
    ],
)
def test_a_wrong_value_in_a_test_block_is_explained(tmp_path: Path, row: str, words: str) -> None:
    done = check_test_block(tmp_path, "{}", row)
    assert done.code != 0
    assert words in done.stderr
    assert "\0" not in done.stderr
