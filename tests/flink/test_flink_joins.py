"""Joins and patterns on a real Flink cluster give what `weir run` gives, as batch jobs and as streaming jobs.

Planning takes seconds, so one job runs many pipelines.
"""

import random
from datetime import timedelta

from tests.support import flink, sql, weir

NEAR = "k == o.k and o.ts between ts - 10m and ts + 20m"
SAME_WINDOW = "k == odds.k and window_start == odds.window_start and window_end == odds.window_end"
PAIR = "select id, other = o.id, at = o.at"
# These follow `rows` and `others`, which are two sources with watermarks.
STREAMS = """
    let evens = rows | filter x % 2 == 0 | keyBy k | window tumble(ts, 1h) | reduce n = count()
    let odds = others | filter x % 2 == 1 | keyBy k | window tumble(ts, 1h) | reduce m = count()
    let newest = others | keyBy k | dedup last | filter ok
    let few = rows | filter ok and x > 1"""

# Each of these is a log, which a streaming job can give too.
JOINS = {
    "inner": f"rows | join others as o on k == o.k and x == o.x and g < o.g | {PAIR}",
    "float_keys": f"few | join others as o on f == o.f and tags == o.tags and id < o.id | {PAIR}",
    "itself": f"rows | join few as o on s == o.s and id - o.id between -20 and 20 | {PAIR}",
    "semi": "others | join semi few on s == few.s and g == few.g | select id",
    "interval": f"rows | join others as o on {NEAR} | {PAIR}",
    "left_interval": f"rows | join left others as o on {NEAR} and x > o.x | select id, o",
    "right_interval": f"rows | join right others as o on k == o.k and o.ts > ts + 10m and o.ts < ts + 1h | {PAIR}",
    "full_interval": f"rows | join full others as o on {NEAR} and ok | {PAIR}",
    "anti_interval": f"rows | join anti others as o on {NEAR} | select id",
    "windows_of_pairs": f"rows | join others as o on {NEAR} | window tumble(ts, 1h) | reduce t = sum(o.x)",
    "rows_with_windows": "rows | join odds as w on k == w.k and ts between w.window_end - 1h and w.window_end"
    " | select id, w",
    "ttl": f"rows | join others as o on k == o.k and id != o.id with (ttl: 20m) | {PAIR}",
    "left_window": f"evens | join left odds on {SAME_WINDOW} | reduce most = max(n + m), keys = count()",
    "full_window": f"evens | join full odds on {SAME_WINDOW}",
    "anti_window": f"evens | join anti odds on {SAME_WINDOW} and n <= odds.m",
    "asof": f"rows | join asof others as o on k == o.k | {PAIR}",
    "left_asof": "rows | join left asof others as o on k == o.k and x < o.x | select id, o",
    "windows_of_asof": "rows | join anti asof newest on k == newest.k | window tumble(ts, 1h) | reduce n = count()",
}
BATCH_JOINS = {
    "full": f"few | join full others as o on k == o.k and x == o.x and o.ok | {PAIR}",
    "anti": "rows | join anti others as o on k == o.k and x > o.x + 7 | select id",
    "tables": "rows | keyBy g, k | dedup last | join left newest as o on k == o.k and g < o.x | select g, k, o",
    "semi_interval": f"rows | join semi others as o on {NEAR} | select id",
    "asof_of_windows": "rows | join asof odds as w on k == w.k | select id, w",
    "latest": f'source file("rows.jsonl") {flink.SCHEMA} | join left latest newest as o on k == o.k | {PAIR}',
}

SPAN = "since: first(id), until: id"
PATTERNS = {
    "fixed": f"keyBy k | match (a b{{2}}) {{ a: ok, b: x > a.x }} => {{ {SPAN}, t: sum(b.d), at: a.at }}",
    "repeated": f"""keyBy k | match (bad{{2,}} good) {{ bad: not ok, good: ok }} => {{
        {SPAN}, n: count(bad), lo: min(s), best: max_by(bad.id, bad.f), a: avg(f) }} with (within: 3h)""",
    "valley": f"""keyBy k | match (top down+ up) {{ down: x < lag(x), up: x > lag(x) }} => {{
        {SPAN}, depth: top.x - down.x, before: lag(s) }}""",
    "overtaken": f"""keyBy k | match (a b* c) {{ b: not (x > a.x), c: x > a.x and ok }} => {{
        {SPAN} }} with (within: 4h)""",
    "optional": f"""keyBy k | match (a b? c{{1,2}} d) {{ b: x == 0, c: x in (1, 2, 3), d: x >= 4 or x < 0 }} => {{
        {SPAN}, b: b.id, t: sum(c.x) where c.ok }} with (overlap: true, within: 1d)""",
    "reluctant": f"keyBy k | match (a b+? c) {{ a: ok, b: x > -3, c: x > 2 }} => {{ {SPAN} }} with (overlap: true)",
    "run": f"keyBy k | match (a{{2,}}) {{ a: x > 0 }} => {{ {SPAN}, n: count(), t: sum(x) }}",
    "funnel": f"""keyBy k | match (a b{{2}} c) {{ a: g == 0, b: ok, c: at.x >= a.at.x }} => {{
        {SPAN}, n: count(), t: sum(d), hi: max(b.s) }} with (within: 6h, gaps: true)""",
    "rising_windows": """keyBy k | window tumble(ts, 1h) | reduce n = count() | keyBy k
        | match ((a b){2}) { b: n >= a.n } => { at: window_end, t: sum(b.n) } with (within: 6h)""",
}
BATCH_PATTERNS = {
    "no_key": f"match (a b) {{ a: ok, b: s > a.s }} => {{ {SPAN} }} with (overlap: true)",
    "float_key": f"keyBy f | match (a b+) {{ a: ok }} => {{ {SPAN}, last: last_n(b.x, 2) }}",
    "run_in_time": f"keyBy k | match (a+) {{ a: x > -2 }} => {{ {SPAN} }} with (within: 2h)",
    "left_waiting": f"keyBy k | match (a b) {{ b: x > a.x }} => {{ {SPAN} }} with (gaps: true)",
}

# Flink warns of the order of these logs. The rows of the first two have no key to be sorted by.
UNORDERED = [
    "full",
    "anti",
    "semi_interval",
    "valley",
    "overtaken",
    "optional",
    "funnel",
    "run_in_time",
    "left_waiting",
]
QUICK = ["--set", "checkpoint.every=1s"]


def two_sides(unit):
    """The second side has the first one's values in another order. Many times are equal, within and across sides."""
    rows = flink.rows(200, "2026-03-07", timedelta(minutes=10), unit)
    values = random.Random(1).sample(rows, len(rows))
    return rows, [{**value, "id": 1000 + row["id"], "ts": row["ts"]} for row, value in zip(rows, values, strict=True)]


def after_rows(patterns):
    return {name: f"rows | {stages}" for name, stages in patterns.items()}


def test_batch_jobs_give_weirs_rows(cluster, tmp_path):
    head = []
    for name, rows in zip(["rows", "others"], two_sides(timedelta(microseconds=1)), strict=True):
        (tmp_path / f"{name}.jsonl").write_text(weir.as_lines(rows))
        # Some rows are late for this delay.
        head.append(f'let {name} = source file("{name}.jsonl") {flink.SCHEMA} | watermark ts - 5m')
    pipelines = JOINS | BATCH_JOINS | after_rows(PATTERNS | BATCH_PATTERNS)
    found = cluster.differences(tmp_path, "\n".join([*head, STREAMS]), pipelines, UNORDERED)
    assert not found, "\n".join(found)


def test_streaming_jobs_send_weirs_messages(cluster, broker, tmp_path):
    sources = {"rows": broker.topic(partitions=2), "others": broker.topic(partitions=2)}
    for source, rows in zip(sources.values(), two_sides(timedelta(seconds=1)), strict=True):
        for partition in range(2):
            # A key's rows are in one partition. The last rows move the watermark, and end each key's last run.
            keys = ["a", "b", None] if partition else ["c", "\uff01", "😀"]
            own = [row for row in rows if row["k"] in keys]
            ends = [{"id": 999, "k": key, "ts": "2026-03-20T00:00:00Z"} for key in keys]
            source.send([*own, *ends, {"id": -1, "ts": "2026-04-01T00:00:00Z"}], partition=partition)
    pipelines = JOINS | after_rows(PATTERNS)

    def flow(*arguments):
        topics = {name: broker.topic() for name in pipelines}
        head = [
            f"let {name} = source {source.connector(*arguments)} {flink.SCHEMA} | watermark ts - 1h | filter id >= 0"
            for name, source in sources.items()
        ]
        ends = [f"{stages} | sink {topics[name].connector()}" for name, stages in pipelines.items()]
        return weir.write_flow(tmp_path, "\n".join([*head, STREAMS, *ends])), topics

    bounded, topics = flow("stop: latest")
    weir.succeed(bounded)
    wanted = {name: flink.content(topic, is_table=False) for name, topic in topics.items()}
    unbounded, topics = flow()
    with cluster.running(unbounded, *QUICK):
        found = flink.lasting_differences(topics, wanted, are_tables=False)
    assert not found, "\n".join(found)


def test_a_join_of_tables_follows_updates_and_deletes(cluster, broker, tmp_path):
    sales, items = broker.topic(partitions=2), broker.topic(partitions=2)
    on = "items as i on item == i.id and n >= i.least"
    pipelines = {
        "inner": f"sales | join {on}",
        "left": f"sales | join left {on}",
        "semi": "sales | join semi items on item == items.id",
        "anti": f"sales | join anti {on}",
        "full": f"sales | join full {on} | keyBy shelf = i.shelf | reduce rows = count(), t = sum(n)",
        "right": f"sales | join right {on} | keyBy kind = i.id | reduce top = max(n)",
    }

    def flow(database_table, *arguments):
        topics = {name: broker.topic() for name in pipelines}
        head = f"""let sales = source {sales.connector("key: [id]", *arguments)} {{ id: int, item: int, n: int }}
            let items = source {items.connector("key: [id]", *arguments)} {{ id: int, shelf: int, least: int }}
            let stock = sales | filter item is not null | keyBy item | reduce n = sum(n)
            stock | join left {on} | select item, n, shelf = i.shelf | sink {database_table.connector()}"""
        ends = [f"{stages} | sink {topics[name].connector()}" for name, stages in pipelines.items()]
        return weir.write_flow(tmp_path, "\n".join([head, *ends])), topics

    chance = random.Random(3)

    def change(topic, keys, **ranges):
        """Each key changes several times, and one change in five is a delete."""
        for partition in range(2):
            changed = chance.choices(range(partition, keys, 2), k=2 * keys)
            rows = [{"id": key, **{name: chance.choice(values) for name, values in ranges.items()}} for key in changed]
            messages = [(str(row["id"]), row if chance.random() > 0.2 else None) for row in rows]
            topic.send_keyed(messages, partition=partition)

    with sql.database("postgres", tmp_path) as db:
        live_table = db.table()
        unbounded, topics = flow(live_table)
        with cluster.running(unbounded, *QUICK):
            for _ in range(2):
                change(sales, 60, item=[None, *range(24)], n=range(9))
                change(items, 20, shelf=range(4), least=range(12))
                wanted_table = db.table()
                bounded, references = flow(wanted_table, "stop: latest")
                weir.succeed(bounded)
                wanted = {name: flink.content(topic, is_table=True) for name, topic in references.items()}
                found = flink.lasting_differences(topics, wanted, are_tables=True)
                assert not found, "\n".join(found)
                rows = wanted_table.rows("item", "n", "shelf")
                flink.until(lambda rows=rows: live_table.rows("item", "n", "shelf") == rows, "the database's rows", 30)


def test_a_bounded_asof_gives_a_tombstone_the_latest_time_of_its_partition(cluster, broker, tmp_path):
    rates = broker.topic(partitions=1)
    changes = [("a", None), ("a", 10), ("b", 20), ("a", None), ("a", 30), ("b", 12), ("b", None), ("a", 50)]
    rates.send_keyed((key, ts and {"k": key, "ts": ts}) for key, ts in changes)
    (tmp_path / "rows.jsonl").write_text(weir.as_lines({"k": key, "ts": ts} for ts in range(5, 55, 5) for key in "ab"))
    schema = "{ k: string, ts: timestamp(unit: s) } | watermark ts - 5s"
    head = f"let rates = source {rates.connector('key: [k]', 'stop: latest')} {schema}"
    pipeline = f'source file("rows.jsonl") {schema} | join left asof rates as r on k == r.k'
    assert cluster.differences(tmp_path, head, {"asof": pipeline}) == []
