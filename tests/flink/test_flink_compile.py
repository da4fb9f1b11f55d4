"""What `weir compile` prints, refuses and warns of. Nothing here needs a cluster."""

import re
import socket

import pytest

from tests.support import weir

SCHEMA = "{ k: string, x: int, f: float, tags: [string], ts: timestamp }"
FILE = f'source file("rows.jsonl") {SCHEMA}'
TOPIC = f'source kafka("rows", brokers: "localhost:9092", purged: skip) {SCHEMA}'
TIMED = f"{TOPIC} | watermark ts - 5s"
SHIFTED_DAYS = f"{TIMED} | window tumble(ts, 1d, offset: 5m) | reduce n = count()"
SINK = 'sink kafka("out", brokers: "localhost:9092")'
NEAR = "o as p on k == p.k and p.ts between ts and ts + 1m"
SAME_WINDOW = "o as p on window_start == p.window_start and window_end == p.window_end"
COUNTS = "| window tumble(ts, 1m) | reduce n = count()"
ARRIVALS = f"{TOPIC} | window tumble(arrival_time(), 1m) | reduce n = count()"
KEYED_TOPIC = TOPIC.replace("purged", "key: [k], purged")
ROWS = "=> { n: count() }"
REDIS = 'redis("redis://localhost", prefix: "k:", key: [k]'


def compiled(folder, text, env=None):
    return weir.command("compile", weir.write_flow(folder, text).name, "--to", "flink", cwd=folder, env=env)


def test_a_live_flow_has_tables_views_one_statement_set_and_tuned_settings(tmp_path):
    done = compiled(
        tmp_path,
        f"""let rows = {TIMED}
        let best = rows | keyBy k | maxBy x with (ttl: 1h)
        best | {SINK}
        rows | window tumble(ts, 1m) | reduce keys = count_distinct(k) | {SINK}""",
    )
    assert done.code == 0, done.stderr
    for part in [
        "SET 'table.exec.mini-batch.enabled' = 'true';",
        "SET 'table.optimizer.agg-phase-strategy' = 'TWO_PHASE';",
        "SET 'table.optimizer.distinct-agg.split.enabled' = 'true';",
        "SET 'state.backend.type' = 'rocksdb';",
        "SET 'execution.checkpointing.incremental' = 'true';",
        "SET 'table.exec.state.ttl' = '3600000 ms';",
        "WATERMARK FOR `_time` AS",
        "CREATE TEMPORARY VIEW `rows` AS",
        "CREATE TEMPORARY VIEW `best` AS",
        "ROW_NUMBER() OVER (PARTITION BY `k` ORDER BY `x` DESC NULLS LAST, `_arrival` NULLS LAST)",
        "COUNT(DISTINCT `k`) AS `keys`",
    ]:
        assert part in done.stdout
    assert done.stdout.partition("EXECUTE STATEMENT SET BEGIN\n")[2].count("INSERT INTO") == 2


@pytest.mark.parametrize(
    ("stages", "is_in_one_task"),
    [
        ("reduce n = count() | filter n > 1", True),
        ("keyBy k | reduce n = count() | topN 3 by n", True),
        ("derive one = 1 | derive two = one + 1 | keyBy two | topN 3 by x", True),
        ('filter x > 0 and "a" == k | keyBy k | topN 3 by x', True),
        ("filter k is null | keyBy k | topN 3 by x", True),
        ("filter k is not null | keyBy k | topN 3 by x", False),
        ('filter k == "a" or x > 0 | keyBy k | topN 3 by x', False),
        ("derive one = 1 | keyBy one, k | topN 3 by x", False),
        ("keyBy k | reduce n = count()", False),
        ("topN 3 by x | keyBy k | reduce n = count()", False),
    ],
)
def test_a_table_from_one_task_is_written_by_one(tmp_path, stages, is_in_one_task):
    done = compiled(tmp_path, f"{TOPIC} | {stages} | {SINK}")
    assert done.code == 0, done.stderr
    assert ("'sink.parallelism' = '1'" in done.stdout) == is_in_one_task


def transactional_prefixes(folder, text):
    done = compiled(folder, text)
    assert done.code == 0, done.stderr
    return re.findall(r"'sink.transactional-id-prefix' = '(.*)'", done.stdout)


def test_each_sink_of_each_flow_has_transactions_of_its_own(tmp_path):
    flows = [
        f"{TOPIC} | {SINK}",
        f"{TOPIC} | filter x > 0 | {SINK}",
        f"{TOPIC} | filter x > 1 | {SINK}",
        f"{TOPIC.replace('rows', 'others')} | {SINK}",
        f"{TOPIC.replace('localhost:9092', 'localhost:9093')} | {SINK}",
        f"{TOPIC} | {SINK}\n{TOPIC} | {SINK}",
    ]
    prefixes = [prefix for flow in flows for prefix in transactional_prefixes(tmp_path, flow)]
    assert len(set(prefixes)) == 7
    assert all(prefix.startswith("weir-") for prefix in prefixes)


def test_a_flow_keeps_its_transactions_in_another_folder_and_with_other_settings(tmp_path):
    flow = f"{TOPIC} | filter x > 0 | {SINK}"
    (prefix,) = transactional_prefixes(tmp_path, flow)
    assert transactional_prefixes(tmp_path / "moved", f"{flow}\nset checkpoint.every = 1m") == [prefix]


@pytest.mark.parametrize(
    ("every", "timeout_ms", "is_warned_of"),
    [("5m", None, False), ("14m", None, True), ("1h", None, True), ("10s", 15_000, True), ("14m", 3_600_000, False)],
)
def test_checkpoints_near_the_transaction_timeout_are_warned_of(tmp_path, every, timeout_ms, is_warned_of):
    sink = SINK if timeout_ms is None else f'{SINK[:-1]}, options: {{ "transaction.timeout.ms": {timeout_ms} }})'
    done = compiled(tmp_path, f"set checkpoint.every = {every}\n{TOPIC} | {sink}")
    assert (done.code, "is lost if that outlasts `transaction.timeout.ms`" in done.stderr) == (0, is_warned_of)


@pytest.mark.parametrize(
    ("properties", "in_java"),
    [
        ('"sasl.mechanisms": "PLAIN", "sasl.username": "me"', "'properties.sasl.mechanism' = 'PLAIN'"),
        ('"sasl.mechanisms": "PLAIN", "sasl.username": "me"', "plain.PlainLoginModule"),
        ('"compression.codec": "zstd"', "'properties.compression.type' = 'zstd'"),
        ('"queue.buffering.max.ms": 20, "linger.ms": 20', "'properties.linger.ms' = '20'"),
        ('"acks": "all", "enable.idempotence": true', "'sink.delivery-guarantee' = 'exactly-once'"),
    ],
)
def test_a_property_is_taken_by_any_of_librdkafkas_names(tmp_path, properties, in_java):
    done = compiled(tmp_path, f"{TOPIC} | {SINK[:-1]}, options: {{ {properties} }})")
    assert done.code == 0, done.stderr
    assert done.stdout.count(in_java) == 1


def test_secrets_are_placeholders(tmp_path):
    env = {
        "DB_URL": "postgres://hidden-user:hidden%40word@hidden-host/hidden-db",
        "BROKERS": "hidden-a:1,hidden-b:2",
        "PASSWORD": "hidden'\"\\word",
        "FILES": "hidden-folder/hidden.*.csv",
        "TABLE": "hidden.hidden_too",
        "SINCE": "2031-07-09",
        "PATTERN": "hidden %Y",
        "HOST": "hidden-host",
        "WORD": 'hidden"\n',
    }
    done = compiled(
        tmp_path,
        """source kafka("t", brokers: env("BROKERS"), stop: latest, options: { "security.protocol": "sasl_ssl",
          "sasl.mechanism": "PLAIN", "sasl.username": "me", "sasl.password": env("PASSWORD") }) { k: string, t: date }
        | filter k != env("WORD") and t > env("SINCE") | derive t = to_char(t, env("PATTERN"))
        | sink postgres(env("DB_URL"), table: env("TABLE"))
        source file(env("FILES"), null: env("WORD")) { k: string }
        | fold { seen: false } (s, row) => { seen: row.k == env("WORD") }
        | sink mysql(concat("mysql://me:hidden-typed@", env("HOST"), "/db"), table: env("TABLE"))""",
        env,
    )
    assert done.code == 0, done.stderr
    assert "hidden" not in done.stdout + done.stderr
    assert "2031" not in done.stdout
    for placeholder in ["'${BROKERS}'", 'password="${PASSWORD}"', "'${password of $DB_URL}'", "<> '${WORD}'"]:
        assert placeholder in done.stdout


@pytest.mark.parametrize(
    ("before", "stage", "why"),
    [
        ("", "source generate(sales)", "no `generate` source"),
        ("", 'source file("a.parquet") { k: string }', "Parquet"),
        ("", 'source file("a.csv", follow: true) { k: string }', "never what is added"),
        ("", 'source file("a.csv", encoding: "gbk") { k: string }', "no `encoding:`"),
        ("", 'source file("a.csv", quote: none) { k: string }', "no `quote:`"),
        ("", 'source file("a.csv", escape: "^") { k: string }', "no `escape:`"),
        ("", 'source file("a.csv.zst") { k: string }', "Zstandard"),
        ("", 'source file("_a.csv") { k: string }', "passes over"),
        ("", 'source kafka("t", brokers: "b:1", format: debezium, key: [k]) { k: string }', "`debezium`"),
        ("", 'source kafka("t", brokers: "b:1", options: { "fetch.wait.max.ms": 5 }) { k: string }', "`fetch.wait"),
        (TOPIC, f'| {SINK[:-1]}, options: {{ "linger.ms": 1, "queue.buffering.max.ms": 2 }})', "two values"),
        (TOPIC, f"| {SINK[:-1]}, replaced: resume)", "no `replaced:`"),
        (FILE, "rejects | sink discard()", "no log of rejected rows"),
        (FILE, "| select `*` = k", "every column"),
        (FILE, "| derive h = initcap(k)", "`initcap(string)`"),
        (FILE, "| derive t = try_cast(k as timestamp)", "`try_cast`"),
        (FILE, "| reduce n = approx_distinct(k)", "`approx_distinct`"),
        (FILE, "| reduce n = last_n(k, 3)", "`last_n`"),
        (f"{FILE} | keyBy f | window session(ts, 1m)", "| reduce n = count()", "a session's key"),
        (f"{FILE} | watermark ts | keyBy k", "| reduce n = count() with (ttl: 1h)", "wall clock"),
        (FILE, "| fold { n: 0 } (s, row) => { n: abs(s.n) }", "a rule"),
        (FILE, '| sink http("http://localhost/")', "no `http` sink"),
        (f"{FILE} | select user = k", '| sink postgres("postgres://a@b/c", table: "t")', "cannot quote"),
        (TOPIC, "| topN 3 by x with (ties: all)", "`ties: all`"),
        (TOPIC, "| watermark ts with (idle: 1m, advance: true)", "moves only with the rows"),
        (f"{TIMED} | window tumble(ts, 1m) with (lateness: 1m)", "| reduce n = count()", "`lateness`"),
        (f"{SHIFTED_DAYS} | window tumble(window_start, 1h)", "| reduce n = count()", "whole"),
        (f"let a = {TIMED} | keyBy k | window tumble(ts, 1h)", f"| reduce n = count()\na\n{SHIFTED_DAYS}", "one clock"),
        (f"{TIMED} | window hop(ts, 5m, every: 2m)", "| reduce n = count()", "must divide"),
        (f"{TIMED} | keyBy k | window session(ts, 5m)", "| topN 2 by x", "live session"),
        (f"{TOPIC} | keyBy k | reduce n = count() with (ttl: 1h)", "| topN 3 by n", "no deletes"),
        (f"{TOPIC} | keyBy k | dedup first with (ttl: 1h)", "| maxBy x", "share one `ttl`"),
        (f"{TOPIC} | reduce n = count()", '| sink file("out.csv")', "only adds rows"),
        (f"{TOPIC} | reduce n = count()", "| sink stdout(emit: final)", "no end"),
    ],
)
def test_a_refusal_points_at_the_stage_and_says_why(tmp_path, before, stage, why):
    done = compiled(tmp_path, f"{before}\n{stage}")
    assert (done.code, done.stdout) == (2, "")
    message, place = done.stderr.partition("error: this cannot run on Flink: ")[2].splitlines()[:2]
    assert why in message
    assert "test.flow:2:" in place


@pytest.mark.parametrize(
    ("before", "stage", "name"),
    [
        (FILE, "| lookup a = http(concat('http://localhost/', k)) { n: int }", "`lookup`"),
        (FILE, f"| lookup a = {REDIS}) {{ n: int }}", "`lookup`"),
        (FILE, f"| sink {REDIS}, ttl: 1h)", "`redis`"),
        (f"{FILE} | window count(3)", "| reduce n = count()", "`window count`"),
        (f"{FILE} | window count(3)", "| dedup first", "`window count`"),
        (f"{FILE} | window tumble(ts, 1mo)", "| reduce n = count()", "a window of months"),
        (f"{TIMED} | window hop(ts, 12mo, every: 3mo)", "| topN 2 by x", "a window of months"),
        (f"{TIMED} | window tumble(ts, 1d) with (keep: latest)", "| reduce n = count()", "`keep: latest`"),
        (TOPIC, "| limit 3", "`limit`"),
        (f"{TOPIC} | keyBy k | maxBy x", "| limit 3", "`limit`"),
        (f"{TOPIC} | sink discard()\n{FILE}", "| sort by x", "`sort`"),
        (f"let o = {TOPIC} | keyBy k | maxBy x\n{TOPIC}", "| union o", "a `union` with a table"),
        ("", "source file('a.jsonl') { m: map(string, int) }", "the type `map`"),
        ("", "source file('a.jsonl') { r: { b: [bytes] } }", "the type `bytes`"),
        ("", "source file('a.log', format: lines)", "`format: lines`"),
        (f"{FILE} | select k", "| sink file('a.log', format: lines)", "`format: lines`"),
        ("", "source kafka('t', brokers: 'b:1', format: lines)", "`lines`"),
        (f"{TOPIC} | select k", f"| {SINK[:-1]}, format: lines)", "`lines`"),
        (FILE, "| derive v = cast(k as { a: int }).a", "a cast of JSON"),
        (FILE, "| derive v = try_cast(k as map(string, int))['a']", "a cast of JSON"),
        (FILE, "| derive v = md5(cast(k as bytes))", "a cast to `bytes`"),
        (FILE, "| derive v = encode(sha256(k), 'hex')", "`sha256`"),
        (FILE, "| derive v = encode(k, 'hex')", "`encode("),
        (FILE, "| derive v = map_from_entries([{ key: k, value: x }])", "`map_from_entries`"),
        (FILE, "| filter k in (tags)", "`in` with a list"),
        (FILE, "| derive v = json_get(k, 'a')", "`json_get`"),
        (FILE, "| derive v = regexp_groups(k, '(?<a>.)')", "`regexp_groups`"),
        (FILE, "| derive v = parse_url(k, 'host')", "`parse_url`"),
        (FILE, "| derive v = array_sum([x])", ": `array_sum` has"),
        (FILE, "| derive v = array_avg([x])", ": `array_avg` has"),
        (FILE, "| derive v = array_sort(tags)", "`array_sort("),
        (FILE, "| derive v = array_length([tags], 2)", "`array_length("),
        (FILE, "| reduce v = corr(x, f)", ": `corr` has"),
        (FILE, "| reduce v = median(x)", ": `median` has"),
        (FILE, "| reduce v = percentile(x, 0.5)", ": `percentile` has"),
        (f"fn mid(v) = median(v)\n{FILE}", "| reduce v = mid(x)", "`median` or `percentile`"),
        (FILE, "| reduce v = collect(x)", ": `collect` has"),
        (FILE, "| running v = collect(x) with (rows: 2)", ": `collect` has"),
        (FILE, "| reduce v = string_agg(k, ',')", ": `string_agg` has"),
        (FILE, "| match (a b) => { v: collect(x) }", ": `collect` has"),
        (FILE, "| match (a b) => { v: median(x) }", ": `median` has"),
        (f"{FILE} | watermark ts", "| running v = lag(x, 2) with (over: 1m)", "`lag`"),
    ],
)
def test_what_has_no_translation_is_refused_by_name(tmp_path, before, stage, name):
    done = compiled(tmp_path, f"{before}\n{stage}")
    assert (done.code, done.stdout) == (2, "")
    message, place = done.stderr.partition("error: this cannot run on Flink")[2].splitlines()[:2]
    assert name in message
    last_line = before.count("\n") + 2
    assert f"test.flow:{last_line}:" in place


@pytest.mark.parametrize(
    "stages",
    [
        "derive v = greatest(x, x)",
        "filter greatest(x, 1) > 0",
        "reduce v = sum(greatest(x, 1))",
        "fold { n: 0 } (s, row) => { n: greatest(s.n, row.x) }",
        "select x | reduce (a, b) => { x: greatest(a.x, b.x) }",
        f"match (a b) {{ b: greatest(x, 1) > 0 }} {ROWS}",
        "match (a b) => { n: sum(greatest(x, 1)) }",
        "join o as p on k == p.k and greatest(x, p.x) > 0",
        "select j = k | join changed on j == changed.k",
    ],
)
def test_a_python_function_is_not_taken_for_the_built_in_one_of_its_name(tmp_path, stages):
    (tmp_path / "own.py").write_text("def first(a, b):\n    return a\n")
    other = f"let changed = {FILE} | derive x = greatest(x, 1)" if "changed" in stages else ""
    done = compiled(
        tmp_path,
        f"""fn greatest(a: int, b: int) -> int = python("own.py", "first")
        {other}
        let o = {FILE}
        o | {stages}""",
    )
    assert (done.code, done.stdout) == (2, "")
    assert "this cannot run on Flink: the Python function `greatest` has no translation" in done.stderr


def test_submit_refuses_before_it_asks_the_cluster(tmp_path):
    flow = weir.write_flow(tmp_path, f"{FILE} | window tumble(ts, 1mo) | reduce n = count()")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = weir.command("submit", flow, "--flink", f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert done.code == 2
    assert "a window of months has no translation" in done.stderr


def test_own_functions_drop_and_rename_give_the_sql_of_what_they_stand_for(tmp_path):
    def statements(text):
        done = compiled(tmp_path, f"{text} | sink discard()")
        assert done.code == 0, done.stderr
        return [line for line in done.stdout.splitlines() if not line.startswith("--")]

    (tmp_path / "lib.flow").write_text("fn twice(n) = n * 2")
    short = f'import "lib.flow"\nfn upper(n) = twice(n)\n{FILE} | derive x = upper(x) | drop f, tags | rename at = ts'
    assert statements(short) == statements(f"\n\n{FILE} | select k, x = x * 2, at = ts")


@pytest.mark.parametrize(
    ("stages", "is_warned_of"),
    [
        ("sort by x | limit 3 | select k", True),
        ("keyBy k | reduce n = count() | sort by n | limit 3", True),
        ("sort by x | limit 3 | reduce n = count()", False),
        ("limit 3", False),
    ],
)
def test_a_sink_that_loses_the_order_of_a_sort_is_warned_of(tmp_path, stages, is_warned_of):
    done = compiled(tmp_path, f"{FILE} | {stages} | sink stdout()")
    assert (done.code, "in the order of the `sort`" in done.stderr) == (0, is_warned_of), done.stderr


@pytest.mark.parametrize(
    ("other", "before", "stage", "why"),
    [
        (TIMED, TIMED, f"join semi {NEAR}", "no `semi` type"),
        (TIMED, f"{TIMED} | join left {NEAR} | window tumble(ts, 1m)", "reduce n = count()", "does not wait"),
        (TIMED, f"{TIMED} | join anti {NEAR}", "reorder", "does not wait"),
        (TIMED, f"{TIMED} | join left {NEAR}", "join asof o as q on k == q.k", "does not wait"),
        (TOPIC, TOPIC, "join latest o as p on k == p.k", "reads both at once"),
        (FILE, "o", "join latest o as p on k == p.k", "two sides of one source"),
        (TOPIC, TIMED, "join o as p on k == p.k with (ttl: 1h)", "one side by its time"),
        (TIMED, TIMED, "join left o as p on k == p.k with (ttl: 1h)", "an inner one of two logs"),
        (TOPIC, f"{TOPIC} | dedup first with (ttl: 1h)", "join o as p on k == p.k", "share one `ttl`"),
        (f"{TOPIC} | keyBy k | maxBy x with (ttl: 1h)", TOPIC, "join o as p on k == p.k", "no deletes"),
        (f"{TIMED} {COUNTS}", TIMED, "join asof o on x == o.n", "a window's end"),
        (f"{KEYED_TOPIC} | watermark ts", TIMED, "join asof o as p on k == p.k", "a tombstone"),
        (f"{TIMED} {COUNTS}", f"{TIMED} {COUNTS.replace('1m', '2m')}", f"join {SAME_WINDOW}", "the same `tumble`"),
        (ARRIVALS, ARRIVALS, f"join {SAME_WINDOW}", "`arrival_time()`"),
        (f"{TIMED} {COUNTS}", "o | union o", f"join {SAME_WINDOW}", "no longer knows"),
        (FILE, "o", f"match (a | b) {ROWS}", "no `|`"),
        (FILE, "o", f"match ((a b)+ c) {ROWS}", "a group"),
        (TIMED, "o", f"match (a not b) {ROWS} with (within: 1m)", "cannot end in `not`"),
        (FILE, "o", f"match (a+ b) {{ a: x > 0, b: x > 5 }} {ROWS}", "never gives back a row of `a`"),
        (FILE, "o", f"match (a+ b? c) {{ a: x < 0, b: x == 0, c: x != 0 }} {ROWS}", "might also fit `c`"),
        (FILE, "o", f"match (a+ b) {{ a: count(a) < 3, b: count(a) >= 3 }} {ROWS}", "might also fit `b`"),
        (FILE, "o", f"match (a b+? c) {{ c: x > a.x }} {ROWS}", "might also fit `c`"),
        (FILE, "o", f"match (a b?) {ROWS}", "can end in a repetition only if"),
        (FILE, "o", f"match (a+ b*) {{ a: x > 0, b: x < 0 }} {ROWS}", "two steps"),
        (TIMED, "o", f"match (a+) {ROWS} with (within: 1m)", "when its time runs out"),
        (FILE, "o", f"match (a+ b) {ROWS} with (gaps: true)", "a fixed number of rows"),
        (FILE, "o", f"match (a b) {{ b: count() > 1 }} {ROWS} with (gaps: true)", "the row that it tests"),
        (FILE, "o", f"match (a+) {{ a: sum(a.x) < 9 }} {ROWS}", "the row that it tests"),
        (TOPIC, "o", f"match (a b) {{ b: x > a.x }} {ROWS} with (gaps: true, overlap: true)", "each earlier attempt"),
        (FILE, "o", "match (a b a) => { v: stddev(a.x) }", "several parts"),
        (FILE, "o", "match (a b) => { n: count_distinct(x) }", "`count_distinct`"),
    ],
)
def test_a_join_or_a_pattern_that_would_differ_is_refused(tmp_path, other, before, stage, why):
    done = compiled(tmp_path, f"let o = {other}\n{before}\n| {stage}\n| sink discard()")
    assert (done.code, done.stdout) == (2, "")
    message, place = done.stderr.partition("error: this cannot run on Flink: ")[2].splitlines()[:2]
    assert why in message
    assert "test.flow:3:" in place


@pytest.mark.parametrize(
    ("repeated", "then"),
    [
        ("x > 0", "x <= 0"),
        ("x < 3", "x == 5 or x > 7"),
        ("x > lag(x)", "lag(x) > x"),
        ('k in ("a", "b")', 'k == "c" and x > 0'),
        ("k is null", "k is not null"),
        ("f > 0 and not (x > 0 and k > s.k)", "x > 0 and k > s.k"),
    ],
)
def test_a_repetition_is_taken_if_it_excludes_the_next_step(tmp_path, repeated, then):
    done = compiled(tmp_path, f"{FILE} | match (s a+ b) {{ a: {repeated}, b: {then} }} {ROWS} | sink discard()")
    assert done.code == 0, done.stderr
    assert "PATTERN (`s_1` `a_2`{1,}? `b_3`)" in done.stdout


@pytest.mark.parametrize(("kind", "is_needed"), [("", False), ("left", True)])
def test_changes_are_put_in_order_for_sinks_only_after_a_join_that_gives_a_table(tmp_path, kind, is_needed):
    stages = f"join {kind} o as p on k == p.k | keyBy k | reduce n = count()"
    done = compiled(tmp_path, f"let o = {TOPIC}\n{TOPIC} | {stages} | {SINK}")
    assert ("SET 'table.exec.sink.upsert-materialize' = 'AUTO';" in done.stdout) == is_needed, done.stderr


@pytest.mark.parametrize(
    ("flow", "differences"),
    [
        (f"{FILE} | keyBy k | maxBy x", []),
        (f"{FILE} | keyBy k | window session(ts, 1m) | reduce z = last(x)", []),
        (f"{TOPIC} | reduce n = count()", []),
        (f"{FILE} | watermark ts | window tumble(ts, 1m) | reduce n = count()", ["nothing counts them"]),
        (f"{TIMED} | window tumble(ts, 1m) | reduce n = count()", ["lateness goes by"]),
        (f"{TOPIC} | reduce z = last(x)", ["arrival order may differ"]),
        (f"{TOPIC} | reduce n = count() with (ttl: 1h)", ["`ttl` goes by the wall clock"]),
        (f"{TIMED} | window session(ts, 1m) | reduce n = count()", ["lateness", "to the millisecond"]),
        (TOPIC.replace("skip", "fail"), ["purged"]),
        (f"{TOPIC} | keyBy k | reduce t = sum(f) | reduce t = sum(t)", []),
        (f"{FILE} | derive t = now()", ["the clock"]),
        (f"let o = {TOPIC}\n{TOPIC} | join o as p on k == p.k", []),
        (f"let o = {TOPIC}\n{TOPIC} | join semi o on k == o.k", []),
        (f"let o = {TOPIC}\n{TOPIC} | join o as p on k == p.k with (ttl: 1h)", ["each machine's clock"]),
        (f"let o = {TIMED}\n{TIMED} | join {NEAR}", ["lateness goes by"]),
        (f"let o = {FILE}\no | join semi o as p on x < p.x | reduce z = last(x)", ["a `join` gives its rows"]),
        (f"{FILE} | sort by x | limit 3 | running n = count() with (rows: 2)", []),
        (f"let o = {FILE}\no | sort by x | join o as p on x < p.x | limit 3", ["a `join` gives its rows"]),
        (f"{FILE} | match (a b) {ROWS} | reduce z = last(n)", []),
        (f"{TOPIC} | match (a b) {ROWS}", ["arrival order may differ"]),
    ],
)
def test_only_what_may_differ_is_warned_of(tmp_path, flow, differences):
    done = compiled(tmp_path, f"{flow} | sink discard()")
    warnings = [line for line in done.stderr.splitlines() if line.startswith("warning: on Flink, ")]
    assert (done.code, len(warnings)) == (0, len(differences)), done.stderr
    assert all(difference in warning for difference, warning in zip(differences, warnings, strict=True))


def test_a_cluster_that_is_not_there_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        done = weir.command("submit", weir.write_flow(tmp_path, FILE), "--flink", url)
    assert done.code == 1
    assert f"cannot reach Flink at {url}" in done.stderr


def test_a_login_in_the_address_is_refused_and_not_repeated(tmp_path):
    done = weir.command("submit", weir.write_flow(tmp_path, FILE), "--flink", "http://me:hidden@127.0.0.1:1")
    assert done.code == 2
    assert "without a login" in done.stderr
    assert "hidden" not in done.stderr
