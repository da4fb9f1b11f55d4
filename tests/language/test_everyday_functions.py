"""The functions of lists, maps, bytes, patterns, JSON and URLs, and the hints for those that flows do not have."""

import hashlib
from pathlib import Path

import pytest

from tests.support import weir

SOURCE = """source stdin(format: json) {
  s: string, n: int, f: float, ns: [int], fs: [float], ds: [decimal(5, 2)], ss: [string], m: map(string, int), b: bytes
}"""
URL = "https://ann:pw@[::1]:8080/a/b%20c?x=1&idx=2&id=a%2Bb&id=4#top"
JSON = '{"a": {"b": [1.50, {"c": "é\\n"}, null]}, "x.y": true, "big": 123456789012345678901234567890}'


def attempt(folder: Path, expression: str, *rows: weir.Row) -> weir.Run:
    return weir.run(weir.write_flow(folder, f"{SOURCE} | select x = {expression}"), stdin=weir.as_lines(rows))


@pytest.mark.parametrize(
    ("expression", "row", "value"),
    [
        ("[ns[-1], ns[-3], ns[-4], ns[0], ns[n]]", {"ns": [1, 2, 3], "n": -(2**63)}, [3, 1, None, None, None]),
        ("[n in (ns), 5 in (ns), 5 not in (ns), 5 in (ns, 5)]", {"ns": [1, 2], "n": 2}, [True, False, True, True]),
        ("[2 in (ns), 5 in (ns), n in (ns)]", {"ns": [None, 2]}, [True, None, None]),
        ("[n in (ns), n not in (ns)]", {"ns": []}, [False, True]),
        ("[array_has_any(fs, [0]), array_has_all(fs, [0])]", {"fs": [-0.0]}, [True, True]),
        (
            "[array_position(fs, 0), array_position(fs, 0, 3), array_position(fs, 0, 9)]",
            {"fs": [1, -0.0, 0]},
            [2, 3, None],
        ),
        ("[array_remove_all(fs, 0), array_remove_all(fs, f)]", {"fs": [-0.0, 1, None, 0]}, [[1.0, None], None]),
        ("array_position([{ a: 1 }, { a: n }], { a: 2 })", {"n": 2}, 2),
        ("[array_min([[n], [1]]), array_max([[n], [1]])]", {}, [[1], [None]]),
        ("[array_min(ns), array_max(ns)]", {"ns": [2, None, 1, 3]}, [1, 3]),
        ("array_slice(ns, 2, 9223372036854775807)", {"ns": [1, 2]}, [2]),
        ("[f in (fs), 0 in (fs)]", {"fs": ["NaN", -0.0], "f": "NaN"}, [True, True]),
        ("[1 in (ds), array_has(ds, 1)]", {"ds": [1.0]}, [True, True]),
        ("[array_length(ns), array_length(ss), array_length(m)]", {"ns": [], "m": {"a": 1}}, [0, None, 1]),
        ("cast(array_sum(ds) as string)", {"ds": [0.1, None, 0.2]}, "0.30"),
        ("array_sum(ns)", {"ns": [2**63 - 1, 1, -2]}, 2**63 - 2),
        ("[array_avg(ns), array_avg(fs), array_sum(fs)]", {"ns": [1, None, 2], "fs": [0.5, 1.5]}, [1.5, 1.0, 2.0]),
        ("[array_sum(ns), array_avg(ns), array_sum(fs)]", {"ns": [None], "fs": []}, [None, None, None]),
        ("array_sort(array_distinct(array_concat(ns, [n], ns)))", {"ns": [3, 1], "n": 2}, [1, 2, 3]),
        ("array_slice(array_reverse(array_append(ns, 9)), 1, 2)", {"ns": [1, 2]}, [9, 2]),
        ('array_to_string(string_to_array(s, ", "), "|")', {"s": "a, , b"}, "a||b"),
        ('array_to_string(fs, " ")', {"fs": ["Infinity", None, 1]}, "Infinity 1.0"),
        ('[m["b"], m[s], m["c"]]', {"m": {"b": 2, "a": 1}, "s": "a"}, [2, 1, None]),
        ("{ k: map_keys(m), v: map_values(m) }", {"m": {"b": 2, "a": None}}, {"k": ["a", "b"], "v": [None, 2]}),
        ('map_from_entries([{ k: 2, v: s }, { k: n, v: s }, { k: 2, v: "z" }])', {"s": "a"}, {"2": "z"}),
        ("m == cast(s as map(string, int))", {"m": {"a": 1, "b": 2}, "s": '{"b": 2, "a": 1}'}, True),
        ("md5(s)", {"s": "é"}, hashlib.md5("é".encode()).hexdigest()),
        ('encode(sha256(b), "hex")', {"b": "/wA="}, hashlib.sha256(b"\xff\0").hexdigest()),
        ('cast(decode(encode(s, "base64"), "base64") as string)', {"s": "é?"}, "é?"),
        ('encode(s, "base64")', {"s": "a"}, "YQ=="),
        (
            "{ b: cast(s as bytes), n: length(b), t: try_cast(b as string) }",
            {"s": "a", "b": "/wA="},
            {"b": "YQ==", "n": 2, "t": None},
        ),
        (r"regexp_groups(s, '(?<word>\pL+)(?<n>\d+)?( x)?')", {"s": "1 été!"}, {"word": "été", "n": None}),
        (r"regexp_groups(s, '(?<n>\d+)')", {"s": "none"}, None),
        (r"regexp_groups(s, '(?<word>\w+).(?<n>\d+)')", {"s": "été€٣"}, {"word": "été", "n": "٣"}),
        (r"regexp_extract_all(s, '#(\w+)')", {"s": "#a, #bc"}, ["a", "bc"]),
        (r"regexp_extract_all(s, '#(\w+)', 0)", {"s": "#a, #bc"}, ["#a", "#bc"]),
        (r"regexp_extract_all(s, '\d')", {"s": "none"}, []),
        (
            '[json_get(s, "a.b[0]"), json_get(s, "$.a.b[-2].c"), json_get(s, "a.b[2]")]',
            {"s": JSON},
            ["1.50", "é\n", None],
        ),
        (
            """[json_get(s, '["x.y"]'), json_get(s, "a.b[1]"), json_get(s, "a[0]")]""",
            {"s": JSON},
            ["true", '{"c": "é\\n"}', None],
        ),
        ('json_get(s, "big")', {"s": JSON}, "123456789012345678901234567890"),
        ('json_get(s, "a")', {"s": '{"a": 1} and more'}, None),
        (
            '[parse_url(s, "protocol"), parse_url(s, "userinfo"), parse_url(s, "HOST")]',
            {"s": URL},
            ["https", "ann:pw", "[::1]"],
        ),
        ('[parse_url(s, "port"), parse_url(s, "path"), parse_url(s, "ref")]', {"s": URL}, ["8080", "/a/b%20c", "top"]),
        ('[url_decode(parse_url(s, "query", "id")), parse_url(s, "query", "i")]', {"s": URL}, ["a+b", None]),
        (
            '[parse_url(s, "host"), parse_url(s, "path"), parse_url(s, "query")]',
            {"s": "/a:b?u=//c"},
            [None, "/a:b", "u=//c"],
        ),
        ("[url_encode(s), url_decode(url_encode(s)), url_decode(s)]", {"s": "é +%"}, ["%C3%A9+%2B%25", "é +%", "é  %"]),
    ],
)
def test_the_value_of_an_expression(tmp_path: Path, expression: str, row: weir.Row, value: object) -> None:
    done = attempt(tmp_path, expression, row, row)
    assert (done.code, done.rows) == (0, [{"x": value}] * 2), done.stderr


@pytest.mark.parametrize(
    ("expression", "row", "cause"),
    [
        ("array_sum(ns)", {"ns": [2**63 - 1, 1]}, "overflows int"),
        ("cast(b as string)", {"b": "/wA="}, "not UTF-8"),
        ("url_decode(s)", {"s": "%ff"}, "does not stand for UTF-8"),
        ('decode(s, "hex")', {"s": "xyz"}, "`decode` failed"),
    ],
)
def test_a_bad_value_fails_its_own_row(tmp_path: Path, expression: str, row: weir.Row, cause: str) -> None:
    flow = weir.write_flow(tmp_path, f'{SOURCE} | select x = {expression}\nrejects | sink file("rejects.jsonl")')
    assert weir.succeed(flow, stdin=weir.as_lines([{}, row, {}])).rows == [{"x": None}] * 2
    [reject] = weir.read_rows(tmp_path / "rejects.jsonl")
    assert cause in reject["message"]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ('s || "x"', "concat(a, b)"),
        ("case when n > 1 then 1 else 2 end", "choose with `if`"),
        ("CASE n WHEN 1 THEN 2 END", "choose with `if`"),
        ("lead(n)", "take `lag(x)`"),
        ("sum(n) over (partition by s)", "`running` is SQL's `OVER`"),
        ("n::string", "cast(x as int)"),
        ("n <> 1", "write `!=`"),
        ("array_agg(n)", "collect(x)"),
        ("corx(n)", "lists the functions"),
        ("lowr(s)", "did you mean `lower`?"),
        ("list_sort(ns)", "did you mean `array_sort`?"),
        ("UPPER(s)", "did you mean `upper`?"),
        ("length(ns)", "array_length(list)"),
        ("array_length(s)", "string_to_array"),
        ("array_has(ns, s)", "cannot mix int and string"),
        ("array_sum(ss)", "a list of numbers"),
        ("m.a", 'm["a"]'),
        ("m[1]", "keys are of the type string"),
        ("cast(m as map(int, int))", "cannot cast map(string, int) to map(int, int)"),
        ("cast(s as map(float, int))", "keys cannot be float"),
        ("upper(b)", "cannot take (bytes)"),
        ('encode(s, "rot13")', "cannot work with these values"),
        (r"regexp_groups(s, '(\d)')", "no named group"),
        ("regexp_groups(s, '(?<a>')", "unclosed group"),
        ("regexp_groups(s, s)", "cannot come from a column"),
        ('json_get(s, "a..b")', "is no path"),
        ('parse_url(s, "hots")', "did you mean `host`?"),
        ("n + 1mo", "months have no fixed length"),
    ],
)
def test_a_mistake_names_what_to_write(tmp_path: Path, expression: str, message: str) -> None:
    done = attempt(tmp_path, expression)
    assert (done.code, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ('array_to_string(string_to_array(repeat(s, 100000), ","), repeat("x", 100000))', "longer than the limit"),
        ('array_append(string_to_array(repeat(s, 1000000), ","), s)', "more than 1000000 elements"),
    ],
)
def test_a_list_function_fails_a_row_whose_result_is_too_large(tmp_path: Path, expression: str, cause: str) -> None:
    done = attempt(tmp_path, expression, {"s": ","})
    assert (done.code, cause in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize(
    "text",
    [
        f"{SOURCE} | select x = {'cast(array_avg([' * 21}n{']) as int)' * 21}",
        f'fn d(x) = concat(x, x)\n{SOURCE} | select x = {"d(" * 15}"{"a" * 100_000}"{")" * 15}',
        f"fn d(x) = concat(x, x)\n{SOURCE} | select x = {'d(' * 9}regexp_groups(s, '(?<v>a)').v{')' * 9}",
    ],
    ids=["averages", "long text", "patterns"],
)
def test_an_expression_that_doubles_is_refused(tmp_path: Path, text: str) -> None:
    done = weir.run(weir.write_flow(tmp_path, text), stdin="")
    assert (done.code, "more than" in done.stderr) == (2, True), done.stderr[:500]


def test_the_message_of_a_reject_hides_secrets(tmp_path: Path) -> None:
    text = f"""{SOURCE} | select x = cast(concat(env("TOKEN"), s) as int) | sink file("out.jsonl")
        rejects | select message"""
    done = weir.run(weir.write_flow(tmp_path, text), stdin='{"s": "a"}\n', env={"TOKEN": "very-secret"})
    assert [("TOKEN" in row["message"], "very-secret" in row["message"]) for row in done.rows] == [(True, False)]
