"""Bounded flows on a real Flink cluster give what `weir run` gives, in the same order.

Planning takes seconds, so one job runs many pipelines.
"""

import gzip
from datetime import timedelta

import duckdb
import pytest

from benches.harness import answers, events
from benches.harness.workloads import JOBS
from tests.support import flink, sql, weir

EXPRESSIONS = {
    "ints": "select id, a = x + g, b = x * -2, c = x / g, e = x % g, n = -x, big = 9223372036854775800 + x",
    "decimals": "select id, a = d + x, b = d * d, c = d / 3, e = d % 2, w = d * x * 1000000007, same = d == 2.250",
    "floats": "select id, a = f * 2, b = f % 2, c = 1 / f, more = f > 1, zero = f == 0, some = f in (0, 2.5), t = f",
    "logic": """select id, a = ok and x > 0, o = ok or x > 0, n = not ok, i = x in (1, null), w = x between 0 and 2,
        lazy = x < 1 and x > -2 and x * 9223372036854775807 < 0, c = coalesce(x, g, 7), z = nullif(x, 0),
        b = if ok then "yes" else if x > 0 then "maybe so" else null, t = s < k, u = s in ("a", "it's", "x\\ny")""",
    "casts": """select id, a = cast(d as int), b = cast(d as decimal(5, 1)), c = try_cast(f as int),
        e = cast(x as bool),
        t = try_cast(f as decimal(4, 0)), u = cast(f as string), v = cast(ts as string), w = cast(ts as date),
        y = cast(at as string), z = try_cast(s as int), m = cast(cast(ts as date) as timestamp), q = cast(ok as int)""",
    "lists": """select id, a = tags[-1], b = tags[-3], c = tags[-4], e = at.y[-2], n = array_length(tags),
        far = tags[if ok then 9223372036854775807 else -9223372036854775807], h = md5(s)""",
    "own_functions": "derive size = band(x) | drop tags, at | rename k = s, s = k",
    "nested": "select id, a = at.x, b = at.y[1], c = tags[x], e = [x, 1], r = { n: x, t: tags }, same = tags == ['a']",
    "times": """select id, a = ts + 90m, b = (ts + 1500ms) - ts, c = (ts - cast("2026-03-08" as date)) / 1s,
        e = ts >= "2026-03-08T03:00:00.000001", h = date_part("hour", ts), w = date_part("dow", ts),
        m = date_trunc("month", ts), y = date_trunc("day", ts), o = date_trunc("hour", ts), u = to_unixtime(ts),
        t = to_char(ts, "%F %T%.3f %:z, %a"), v = to_timestamp_millis(x), z = from_unixtime(x),
        p = date_part("day", cast(ts as date))""",
    "maths": """select id, a = abs(x), b = abs(d), c = round(d, 1), e = round(f), r = round(x / 7, 2), l = floor(d),
        u = ceil(f), q = sqrt(abs(x)), p = power(f, 2), n = ln(abs(x) + 1), hi = greatest(x, g, 0), lo = least(s, k),
        top = greatest(f, d), sign = signum(f), ten = log(abs(f) + 1), o = round(d),
        two = ceil(log2(536870912e0 * (1 + x * 0))),
        three = floor(log(1000e0 * (1 + x * 0)))""",
    "text": """select id, a = concat(s, "-", x, d), b = concat_ws("/", s, k), c = upper(s), e = length(s),
        h = substr(s, x), i = substr(s, x, 2), l = left(s, x), r = right(s, x), p = strpos(s, "a"), t = trim(s),
        u = ltrim(s, "a "), v = split_part(s, ",", 2), w = replace(s, "a", "$1"), y = starts_with(s, "a"),
        z = ends_with(s, k), m = contains(s, ","), n = regexp_like(s, '^\\w+$'),
        o = regexp_replace(s, '(\\w),', '<\\1>', "g")""",
}

STAGES = {
    "reduce": """keyBy k, g | reduce n = count(), c = count(x), t = sum(x), m = sum(d), a = avg(d), v = stddev(x),
        lo = min(s), hi = max(s), top = max(f), at = min(ts), u = count_distinct(f), w = count_distinct(s) where ok,
        one = first(s), z = last(tags), b = max_by(id, d), y = min_by(at, s), any = max(ok)""",
    "float_keys": "keyBy f | reduce n = count(), hi = max(s)",
    "nested_keys": "keyBy tags, at | running n = count() | keyBy f | dedup first",
    "twice": "keyBy k | reduce n = count() | derive again = k",
    "no_key": "reduce n = count() | derive twice = n * 2",
    "over_table": "keyBy k, g | reduce t = sum(x) | filter t > 0 | keyBy g | reduce n = count(), b = max_by(k, t > 9)",
    "max_by": "keyBy k | maxBy x",
    "min_by_last": "keyBy k | minBy f with (ties: last)",
    "top": "keyBy g | topN 20 by s, x asc",
    "top_of_table": "keyBy k, g | reduce m = max(x) | select m, k | topN 4 by m with (ties: all)",
    "dedup": "keyBy k, ok | dedup first | keyBy k | dedup last",
    "running": """keyBy k | running n = count(), t = sum(d), before = lag(s), u = count_distinct(x), hi = max(s),
        z = last(x) where ok""",
    "recent": """watermark ts - 5m | keyBy k
        | running n = count(), t = sum(d), lo = min(x), u = count_distinct(s), v = stddev(x) with (over: 1h)""",
    "fold": """keyBy k | fold { n: 0, top: 0, seen: false } (s, row) => {
        n: if row.x in (1, 2) or s.seen then s.n + 1 else s.n - 1, top: greatest(s.top, row.d * 2),
        seen: coalesce(row.ok and not s.seen, false) } with (emit: rows)""",
    "in_order": "filter x is not null | select k, x, s | keyBy k | reduce (a, b) => { x: a.x - b.x }",
    "associative": "select k, x, s | keyBy k | reduce (a, b) => { x: greatest(a.x, b.x), s: b.s }",
    "join": "join left names on k == names.code | select id, name | keyBy name | running n = count()",
    "union": "union doubled | keyBy g | reduce n = count(), z = last(id)",
    "earlier_union": "derive id = -id | union doubled | union early | select id",
    "unnest": "unnest tags | select id, tags",
}

WINDOWS = {
    "tumble": "keyBy k | window tumble(ts, 1h, offset: -10m) | reduce n = count(), z = last(id)",
    "local_days": "window tumble(ts, 1d) | reduce n = count()",
    "odd_lengths": "window tumble(ts, 90m) | reduce n = count()",
    "hop": "keyBy g | window hop(ts, 3h, every: 1h) | reduce u = count_distinct(k) | topN 2 by u",
    "uneven_hop": 'window hop(ts, 5h, every: 2h, tz: "+05:45") | maxBy x',
    "cumulate": "window cumulate(ts, 1d, every: 1h) | reduce n = count()",
    "session": "keyBy k | window session(ts, 40m) | reduce n = count(), t = sum(x)",
    "session_top": "keyBy k | window session(ts, 40m) | topN 2 by x",
    "stragglers": "watermark ts | window hop(ts, 20m, every: 10m) | reduce n = count()",
    "lateness": "watermark ts | window tumble(ts, 5m) with (lateness: 4m) | reduce n = count()",
    "late_for_sessions": "filter ok | watermark ts - 1m | keyBy g | window session(ts, 1h) | reduce n = count()",
    "first_of_window": "keyBy k | window tumble(ts, 6h) | dedup first",
    "roll_up": """watermark ts - 1d | window tumble(ts, 1h) | reduce n = count()
        | window tumble(window_start, 1d) | reduce peak = max(n), at = max_by(window_start, n)""",
}

IN_ORDER = {
    "summary": "keyBy k | reduce v = variance(x), every = bool_and(ok), some = bool_or(x > 4)",
    "last_rows": """keyBy k | running n = count(), c = count(tags), t = sum(d), a = avg(f), lo = min(s),
        u = count_distinct(f), v = variance(x), one = first(at), every = bool_and(ok), back = lag(x),
        far = lag(s, 5) with (rows: 3)""",
    "lag": "keyBy k | running a = lag(at, 2), b = lag(f, 3), c = lag(ts, 2), v = variance(d)",
    "lag_in_match": """keyBy k | match (a{3} b) { b: x > lag(x, 2) }
        => { s: lag(s, 3), v: variance(x), every: bool_and(ok) }""",
    "sort": "sort by f, s asc, tags | running place = count()",
    "limit": "filter ok | limit 50 | sort by x * 2 | limit 7",
    "limit_in_time": "watermark ts | limit 90 | window tumble(ts, 1h) | reduce n = count()",
    "sorted_table": "keyBy k, g | reduce n = count(), m = max(s) | sort by m asc | limit 9 | limit 8",
    "sorted_ranks": "keyBy k | topN 3 by x | sort by id | limit 9",
    "limited_table": "keyBy f, g | reduce n = count() | limit 5",
    "no_row": "limit 0 | reduce n = count() | derive k = 'none' | union total",
    "sorted_windows": "keyBy k | window tumble(ts, 6h) | reduce n = count() | sort by n | limit 9 | reduce t = sum(n)",
    "one_row": "reduce n = count() | limit 3",
    "union_of_tables": "keyBy k | reduce n = sum(x) | union counts | union total",
    "union_with_a_log": "limit 9 | select k, n = x | union counts | keyBy k | reduce t = sum(n), b = max_by(n, n > 0)",
}


@pytest.mark.parametrize(
    "pipelines", [EXPRESSIONS, STAGES, WINDOWS, IN_ORDER], ids=["expressions", "stages", "windows", "in_order"]
)
def test_pipelines_give_weirs_rows(cluster, tmp_path, pipelines):
    # New York's clocks skip an hour in the first half, and repeat one in the second.
    rows = [row for day in ("2026-03-07", "2026-10-31") for row in flink.rows(300, day, timedelta(minutes=10))]
    (tmp_path / "rows.jsonl").write_text(weir.as_lines({**row, "id": number} for number, row in enumerate(rows)))
    (tmp_path / "names.csv").write_text("code,name\na,Ann\nb,Bo\na,Al\n,Nobody\n")
    (tmp_path / "lib.flow").write_text("fn twice(n) = n * 2")
    head = f"""set timezone = "America/New_York"
        import "lib.flow"
        fn band(n) = if twice(n) > 3 then "large" else "small"
        let early = source file("rows.jsonl") {flink.SCHEMA} | filter ok
        let rows = source file("rows.jsonl") {flink.SCHEMA}
        let names = source file("names.csv")
        let doubled = source file("rows.jsonl") {flink.SCHEMA} | derive id = id * 2"""
    if pipelines is IN_ORDER:
        head += """
            let counts = rows | keyBy k | reduce n = count()
            let total = rows | reduce n = count() | derive k = 'all'"""
    found = cluster.differences(tmp_path, head, {name: f"rows | {stages}" for name, stages in pipelines.items()})
    assert not found, "\n".join(found)


def test_extreme_floats_and_times_give_weirs_rows(cluster, tmp_path):
    floats = [1e308, 1e308, 0.1, -1e308, -1e308, 5e-324, "Infinity", 1e200, 3e200, "NaN", 1e30, 0.25, -1e30]
    # Havana's midnight comes twice on the first two days, and never on the third.
    days = ["2020-11-01", "2024-11-03", "2024-03-10", "0001-01-02", "9999-12-31"]
    times = [f"{day}T{hour:02}:30:00Z" for day in days for hour in (4, 5, 17)]
    (tmp_path / "floats.jsonl").write_text(weir.as_lines({"ts": n, "f": f} for n, f in enumerate(floats)))
    (tmp_path / "times.jsonl").write_text(weir.as_lines({"ts": time} for time in times))
    head = """set timezone = "America/Havana"
        let floats = source file("floats.jsonl") { ts: timestamp(unit: s), f: float }
        let times = source file("times.jsonl") { ts: timestamp }"""
    summary = "t = sum(f), a = avg(f), v = stddev(f), w = variance(f)"
    starts = ", ".join(f'{unit} = date_trunc("{unit}", ts)' for unit in ["month", "week", "day", "hour", "minute"])
    pipelines = {
        "running": f"floats | running {summary}",
        "recent": f"floats | watermark ts | running {summary} with (over: 2s)",
        "hop": f"floats | window hop(ts, 6s, every: 2s) | reduce {summary}",
        "rounded": "floats | select r = round(f, 2)",
        "times": f'times | select {starts}, text = to_char(ts, "%F %T"), again = to_timestamp(to_unixtime(ts))',
    }
    found = cluster.differences(tmp_path, head, pipelines)
    assert not found, "\n".join(found)


def test_files_are_read_as_weir_reads_them(cluster, tmp_path):
    saved = '\ufeffSales\r\n\r\n AMOUNT ;Shop;ts;note\r\n1.234,5; a ;2026/1/2 10:30;"x\r\n""y"""\r\n;;;\r\nNA;" b";;-'
    (tmp_path / "saved.csv").write_bytes(saved.encode())
    (tmp_path / "bare.tsv").write_text("a\t02.01.2026\t1767225600.5\n\t3.1.2026\t-1\n")
    (tmp_path / "loose.jsonl").write_text('{"N":"12","t":{"a": [1, 2]},"skip":[{}]}\n\n{"n":1.0,"N":5,"t":1.50}')
    (tmp_path / "t-1.csv").write_text("ts\n30\n5\n")
    (tmp_path / "t-2.csv").write_text("ts\n6\n10\n9\n")
    for name in ["p-b", "p-a", "p-c"]:
        (tmp_path / f"{name}.csv.gz").write_bytes(gzip.compress(f"n\n{name}1\n{name}2\n".encode()))
    pipelines = {
        "saved": """source file("saved.csv", null: "-") {
            shop: string, amount: decimal(9, 2), ts: timestamp, note: string }""",
        "bare": """source file("bare.tsv", header: false) {
            k: string, day: date(format: "%d.%m.%Y"), ts: timestamp(unit: s) }""",
        "loose": 'source file("loose.jsonl") { n: int, t: string, missing: bool }',
        "glob": 'source file("p-[ab].csv.gz") | running place = count()',
        "own_marks": """source file("t-*.csv") { ts: timestamp(unit: s) } | watermark ts
            | window tumble(ts, 10s) | reduce n = count()""",
        "keyed": 'source file("p-*.csv.gz", key: [n]) | reduce rows = count()',
    }
    found = cluster.differences(tmp_path, "", pipelines)
    assert not found, "\n".join(found)


def test_odd_files_are_read_as_weir_reads_them(cluster, tmp_path):
    titles = ['"Night Train', "Plain", 'Mix 12"', '"Blue" sky', '"two\nlines"', '"Open', *"abcde", '"Last']
    files = {
        f"stray{extension}": "".join(f"{n}{mark}{title}{mark}0\n" for n, title in enumerate(titles))
        for extension, mark in ((".tsv", "\t"), (".csv", ","))
    }
    files["alike.csv"] = 'k,note\n1,"Main St\nSpringfield, IL"\nBob,"a\nb,c"\n"",\n,\n'
    files["tabs.tsv"] = 'a\tb\n"p\tq"\nx\t"open\ny\tshut"\n'
    files["trace.tsv"] = 'id\tmessage\n1\t"failed\n\tat line"\n'
    files["quoted.tsv"] = '"id"\t"items"\n1\t"tea\n2\tmilk"\n'
    files["narrow.csv"] = 'a,b,c\n1,"x,2\n3,4,y"\n"","",""\n'
    files["returns.csv"] = 'k,x\r"a\rb",1\rc,2\r'
    files["one.csv"] = 'k\n""\n\\N\n\n"\\N"\n'
    files["loose.jsonl"] = '\0\0{"s":"a\\ud83d","f":NaN,"x":"","skip":[Infinity]}\r{"f":-Infinity,"x":" "}\r'
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    songs = "{ id: int, title: string, n: int }"
    pipelines = {
        "tsv": f'source file("stray.tsv", header: false) {songs}',
        "csv": f'source file("stray.csv", header: false) {songs}',
        **{name.partition(".")[0]: f'source file("{name}")' for name in ("alike.csv", "tabs.tsv", "returns.csv")},
        "trace": 'source file("trace.tsv") { id: int, message: string }',
        "quoted": 'source file("quoted.tsv") { id: int, items: string }',
        "narrow": 'source file("narrow.csv") { a: int, b: string, c: string }',
        "one": 'source file("one.csv") { k: string }',
        "loose": 'source file("loose.jsonl") { s: string, f: float, x: int }',
    }
    found = cluster.differences(tmp_path, "", pipelines)
    assert not found, "\n".join(found)


def test_standard_output_is_what_weir_prints(cluster, tmp_path):
    (tmp_path / "rows.csv").write_text("k,x\nb,1\n,2\na,3\nb,4\n")
    flow = weir.write_flow(
        tmp_path,
        """let rows = source file("rows.csv")
        rows | keyBy k | reduce t = sum(x), mean = avg(x) | sink stdout(format: csv, emit: changes)
        rows | filter x > 9 | reduce n = count() | sink file("none.csv")""",
    )
    assert cluster.succeed(flow).stdout == "_op,k,t,mean\nupsert,a,3,3.0\nupsert,b,5,2.5\nupsert,,2,2.0\n"
    assert (tmp_path / "none.csv").read_text() == "n\n"


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("1.9", 'rows.csv:3: column `x`: "1.9" has more than 0 decimal places, and nothing is rounded'),
        ("9223372036854775807", "9223372036854775808 overflows int"),
    ],
)
def test_a_failure_comes_back_as_its_root_cause(cluster, tmp_path, second, cause):
    (tmp_path / "rows.csv").write_text(f"x\n1\n{second}\n")
    done = cluster.submit(weir.write_flow(tmp_path, 'source file("rows.csv") { x: int } | reduce t = sum(x)'))
    assert (done.code, done.stdout) == (1, "")
    assert done.stderr.splitlines()[-2] == f"error: the job failed: {cause}"


def test_the_seven_jobs_give_duckdbs_answers_on_both_task_managers(cluster, tmp_path):
    for name, hot in events.HOT_PERCENT.items():
        events.write(events.query(50_000, hot), tmp_path / f"{name}.jsonl")
    pipelines = [job.flow(tmp_path / f"{job.data}.jsonl", f'file("{job.name}.jsonl")') for job in JOBS]
    done = cluster.succeed(weir.write_flow(tmp_path, "\n".join(pipelines)))
    assert len(cluster.task_managers(flink.job_of(done))) == 2
    for job in JOBS:
        want, certain = job.query(tmp_path / f"{job.data}.jsonl"), f"select {job.duckdb_certain} from"
        got = answers.typed(tmp_path / f"{job.name}.jsonl", want)
        answers.compare(job.name, f"{certain} ({got})", f"{certain} ({want})")


@pytest.mark.parametrize("kind", sql.KINDS)
def test_a_database_gets_the_rows_that_weir_writes(cluster, tmp_path, kind):
    (tmp_path / "rows.jsonl").write_text(weir.as_lines(flink.rows(100, "2026-03-08", timedelta(minutes=10))))
    with sql.database(kind, tmp_path) as db:
        tables = {side: [db.table(), db.table()] for side in ("weir", "flink")}
        text = f"""param keyed = ""
            param whole = ""
            let rows = source file("rows.jsonl") {flink.SCHEMA} | filter s is not null
            rows | keyBy s | maxBy id | select s, x, d, ok, ts, day = cast(ts as date), tags, span = 1500ms
            | sink {kind}(env("DB_URL"), table: $keyed, ca: "{db.ca}")
            rows | reduce n = count() | sink {kind}(env("DB_URL"), table: $whole)"""
        flow = weir.write_flow(tmp_path, text)
        for side, run in [("weir", weir.succeed), ("flink", cluster.succeed)]:
            keyed, whole = tables[side]
            run(flow, "--param", f"keyed={keyed.name}", "--param", f"whole={whole.name}", env={"DB_URL": db.url})
        for ours, theirs in zip(tables["flink"], tables["weir"], strict=True):
            got, want = (db.run(f"SELECT * FROM {table.sql} ORDER BY 1;") for table in (ours, theirs))
            assert got == want != []


def test_the_printed_script_runs_in_flinks_sql_client(cluster, tmp_path):
    (tmp_path / "rows.csv").write_text('k,x\n"a;\n--b",1\nc,2\n"a;\n--b",3\n')
    text = """source file("rows.csv") | filter k != "it's;\\n" | keyBy k | reduce t = sum(x) | sink file("out.csv")"""
    flow = weir.write_flow(tmp_path, text)
    done = weir.command("compile", flow, "--to", "flink", "--jars", tmp_path / "lib", timeout=flink.PATIENCE)
    (tmp_path / "job.sql").write_text(done.stdout)
    said = cluster.admin(
        "sql-client", "-l", f"file://{tmp_path}/lib", "-Dtable.dml-sync=true", "-f", f"{tmp_path}/job.sql"
    )
    assert "[ERROR]" not in said, said
    parts = duckdb.sql(f"from read_csv('{tmp_path}/out.csv/part-*', header = true) order by k")
    assert (parts.columns, parts.fetchall()) == (["k", "t"], [("a;\n--b", 4), ("c", 2)])
