"""Unbounded flows on a real Flink cluster, from Kafka to Kafka. `weir run` on the same messages is the reference."""

import json
import time
from collections import Counter
from datetime import timedelta

import pytest

from tests.support import flink, kafka, sql, weir

# A key's rows are in one partition, so whatever goes by a key's order has one answer.
TABLES = {
    "reduce": """keyBy k | reduce n = count(), t = sum(d), u = count_distinct(s), hi = max(s), v = stddev(x),
        one = first(s), b = max_by(id, x), w = variance(x), every = bool_and(ok)""",
    "over_table": "keyBy k, g | reduce t = sum(x) | filter t > 20 | keyBy g | reduce n = count(), b = max_by(k, t)",
    "floats_of_table": "keyBy k, g | dedup last | keyBy g | reduce t = sum(f), v = stddev(f), big = sum(x * 3e307)",
    "no_key": "reduce n = count()",
    "no_key_top": "keyBy k | reduce t = sum(x) | topN 2 by t",
    "no_key_best": "maxBy id",
    "keyed_again": "keyBy k | reduce t = sum(x) | topN 4 by t | keyBy k | reduce n = count()",
    "constant_key": "derive one = 1 | keyBy one | topN 2 by id",
    "filtered_key": 'filter k == "a" | keyBy k | maxBy id',
    "filtered_count": "keyBy k, g, s | reduce n = count() | filter n == 2 | keyBy n | topN 2 by k, g, s",
    "max_by": "keyBy k | minBy x",
    "top": "keyBy k, s | reduce t = sum(x) | keyBy k | topN 3 by t asc",
    "top_rows": "keyBy k | topN 2 by s, f",
    "last": "keyBy k, ok | dedup last",
    "in_order": "filter x is not null | select k, x | keyBy k | reduce (a, b) => { x: a.x - b.x }",
}
LOGS = {
    "first": "keyBy k, g | dedup first",
    "running": "keyBy k | running t = sum(x), before = lag(s), u = count_distinct(x)",
    "last_rows": "keyBy k | running t = sum(x), lo = min(s), back = lag(s, 2), z = last(tags[-1]) with (rows: 3)",
    "recent": "keyBy k | running t = sum(d), lo = min(x) with (over: 1h)",
    "first_in_time": "reorder | keyBy k, g | dedup first",
    "join": "join left names on k == names.code | unnest tags | select id, name, known, tags",
    "tumble": "keyBy k | window tumble(ts, 1h) | reduce n = count(), z = last(id), u = count_distinct(s)",
    "hop": "keyBy g | window hop(ts, 3h, every: 1h) | reduce t = sum(x), a = avg(f) | topN 2 by t",
    "cumulate": "window cumulate(ts, 1d, every: 6h) | reduce n = count()",
    "session": "keyBy k | window session(ts, 40m) | reduce n = count(), v = stddev(x), t = sum(f)",
    "best_of_session": "keyBy k | window session(ts, 40m) | maxBy x",
    "best_of_window": "keyBy k | window tumble(ts, 6h) | maxBy x",
    "within_windows": "keyBy k | window tumble(ts, 6h) | reduce n = count() | reduce keys = count(), most = max(n)",
    "roll_up": """union others | window tumble(ts, 1h) | reduce n = count()
        | window tumble(window_start, 1d) | reduce peak = max(n)""",
}
OFFSETS = {
    "tumble": "keyBy k | window tumble(ts, 1h, offset: 10m) | reduce n = count(), u = count_distinct(s) | topN 2 by n",
    "hop": "window hop(ts, 20m, every: 10m) | reduce n = count()",
    "cumulate": "window cumulate(ts, 3h, every: 1h, offset: 70m) | reduce n = count()",
    "session": LOGS["session"],
}
LOCAL_DAYS = {"days": 'keyBy k | window tumble(ts, 1d, tz: "America/New_York", offset: 6h) | reduce n = count()'}
QUICK = ["--set", "checkpoint.every=1s"]


@pytest.mark.parametrize("pipelines", [TABLES, LOGS, OFFSETS, LOCAL_DAYS], ids=["tables", "logs", "offsets", "zone"])
def test_pipelines_send_weirs_messages(cluster, broker, tmp_path, pipelines):
    source, rows = (
        broker.topic(partitions=2),
        flink.rows(300, "2026-03-07", timedelta(minutes=10), timedelta(seconds=1)),
    )
    for partition in range(2):
        # The first row must not move the watermark, and the last does nothing else.
        end = "2026-04-01T00:00:00Z"
        own = [row for row in rows if (row["k"] in ("a", "b", None)) == partition]
        source.send([{"id": -2, "ts": end}, *own, {"id": -1, "ts": end}], partition=partition)
    (tmp_path / "names.csv").write_text("code,name\na,Ann\nb,Bo\na,Al\n,Nobody\nc,Cy\n")

    def flow(*arguments):
        topics = {name: broker.topic() for name in pipelines}
        head = f"""let rows = source {source.connector(*arguments)} {flink.SCHEMA}
            | filter id >= -1 | watermark ts - 1h | filter id >= 0
            let others = rows | filter ok
            let names = source file("names.csv") | filter name != "Cy" | derive known = true"""
        ends = [f"rows | {stages} | sink {topics[name].connector()}" for name, stages in pipelines.items()]
        return weir.write_flow(tmp_path, "\n".join([head, *ends])), topics

    bounded, topics = flow("stop: latest")
    weir.succeed(bounded)
    wanted = {name: flink.content(topic, pipelines is TABLES) for name, topic in topics.items()}
    unbounded, topics = flow()
    with cluster.running(unbounded, *QUICK) as job:
        if pipelines is TABLES:
            assert cluster.dealt_out(job) == [], "a key's changes would overtake each other"
        found = flink.lasting_differences(topics, wanted, pipelines is TABLES)
    assert not found, "\n".join(found)


def test_a_bounded_topic_has_a_watermark_for_each_partition(cluster, broker, tmp_path):
    source, sink = broker.topic(), broker.topic()
    source.send([{"ts": 30}, {"ts": 5}], partition=0)
    source.send([{"ts": 6}, {"ts": 10}, {"ts": 9}], partition=1)
    text = f"""source {source.connector("stop: latest")} {{ ts: timestamp(unit: s) }} | watermark ts
        | window tumble(ts, 10s) | reduce n = count() | select at = to_unixtime(window_start), n
        | sink {sink.connector()}"""
    cluster.succeed(weir.write_flow(tmp_path, text))
    assert weir.bag(kafka.rows(sink.messages())) == weir.bag({"at": at, "n": 1} for at in (0, 10, 30))


def test_results_are_exact_across_a_killed_task_manager_and_a_savepoint(cluster, broker, tmp_path):
    source, totals, copies = broker.topic(), broker.topic(), broker.topic()
    flow = weir.write_flow(
        tmp_path,
        f"""let rows = source {source.connector()} {{ id: int, k: string }}
        rows | keyBy k | reduce n = count(), t = sum(id) | sink {totals.connector()}
        rows | select id | sink {copies.connector()}""",
    )
    sent = []

    def send():
        for partition in range(kafka.PARTITIONS):
            rows = [{"id": len(sent) + place, "k": f"k{place % 7}"} for place in range(500)]
            source.send(rows, partition=partition)
            sent.extend(rows)

    def await_exact_results():
        flink.until(lambda: len(copies.visible()) >= len(sent), "every row")
        keys = {row["k"] for row in sent}
        ids = {key: [row["id"] for row in sent if row["k"] == key] for key in keys}
        want = {key: {"k": key, "n": len(ids[key]), "t": sum(ids[key])} for key in keys}
        flink.until(lambda: kafka.compacted(totals.visible()) == want, "exact totals")
        assert Counter(row["id"] for row in kafka.rows(copies.visible())) == Counter(range(len(sent)))

    with cluster.running(flow, "--set", "checkpoint.every=4s") as job:
        send()
        await_exact_results()
        assert len(cluster.task_managers(job)) == 2
        # The kill comes while output waits in an open transaction, which the restarted job must not let through.
        before = len(copies.visible("read_uncommitted"))
        send()
        flink.until(lambda: len(copies.visible("read_uncommitted")) > before, "uncommitted output")
        cluster.admin("kill", "1")
        try:
            send()
            await_exact_results()
        finally:
            cluster.admin("revive", "1")
        assert cluster.get(f"jobs/{job}/checkpoints")["counts"]["restored"] >= 1
        stopped = weir.command("stop", job, "--flink", cluster.url)
        assert stopped.code == 0, stopped.stderr
    send()
    with cluster.running(flow, "--from", stopped.stdout.strip(), *QUICK):
        await_exact_results()
    assert all(message.value for message in totals.visible()), "an update was sent as a tombstone"
    flink.until(lambda: cluster.get("overview")["taskmanagers"] == 2, "the second TaskManager")


def test_a_keyed_topic_is_a_table_and_logins_are_passed_on(cluster, broker, tmp_path):
    source, sink, listeners = broker.topic(), broker.topic(), broker.listeners
    source.send_keyed([("1", {"id": 1, "x": 5}), ("2", {"id": 2, "x": 7}), ("1", None), ("3", {"id": 3, "x": 1})])
    login = {"security.protocol": "sasl_ssl", "sasl.mechanisms": "SCRAM-SHA-512", "ssl.ca.location": listeners["ca"]}
    options = f'options: {json.dumps(login)[:-1]}, "sasl.username": "weir", "sasl.password": env("PASSWORD") }}'
    flow = weir.write_flow(
        tmp_path,
        f"""source {source.connector("key: [id]", options, brokers=listeners["sasl_ssl"])} {{
            id: int, x: int, _key: string, _offset: int, _timestamp: timestamp }}
        | reduce t = sum(x), top = max(_key), dated = count(_timestamp) where _offset >= 0
        | sink {sink.connector("format: csv")}""",
    )
    with cluster.running(flow, *QUICK, env={"PASSWORD": listeners["password"]}):
        flink.until(lambda: [(last.key, last.value) for last in sink.visible()[-1:]] == [("{}", "8,3,2")], "the total")


@pytest.mark.parametrize("kind", sql.KINDS)
def test_a_database_follows_updates_and_deletes(cluster, broker, tmp_path, kind):
    source = broker.topic()
    with sql.database(kind, tmp_path) as db:
        counts, top = db.table(), db.table()
        flow = weir.write_flow(
            tmp_path,
            f"""let totals = source {source.connector()} {{ k: string, x: int }}
            | keyBy k | reduce t = sum(x) | filter t > 0
            totals | sink {counts.connector()}
            totals | topN 2 by t | sink {top.connector()}""",
        )
        with cluster.running(flow, *QUICK):
            source.send([{"k": "a", "x": 9}, {"k": "A", "x": 5}, {"k": "c", "x": 1}])
            flink.until(lambda: top.rows("rank", "k") == [(1, "a"), (2, "A")], "the first board")
            source.send([{"k": "a", "x": -9}, {"k": "c", "x": -1}, {"k": "A", "x": 1}])
            flink.until(lambda: counts.rows("k", "t") == [("A", 6)], "the deletes")
            flink.until(lambda: top.rows("rank", "k", "t") == [(1, "A", 6)], "the second board")


def test_wall_clock_windows_go_to_files_and_lookups_are_read_again(cluster, broker, tmp_path):
    source = broker.topic()
    (tmp_path / "names.csv").write_text("code,name\na,old\n")
    flow = weir.write_flow(
        tmp_path,
        f"""let names = source file("names.csv")
        source {source.connector()} {{ k: string }} | join names on k == names.code with (refresh: 10ms)
        | keyBy name | window tumble(arrival_time(), 1s) | reduce n = count() | select name, n
        | sink file("out.jsonl")""",
    )

    def written():
        return sorted(line for part in tmp_path.glob("out.jsonl/part-*") for line in part.read_text().splitlines())

    with cluster.running(flow, *QUICK):
        source.send([{"k": "a"}])
        flink.until(lambda: written() == ['{"name":"old","n":1}'], "the first window", 60)
        (tmp_path / "names.csv").write_text("code,name\na,new\n")
        source.send([{"k": "a"}])
        flink.until(lambda: written() == ['{"name":"new","n":1}', '{"name":"old","n":1}'], "the second window", 60)


def test_a_ttl_forgets_keys_in_its_own_stage_alone(cluster, broker, tmp_path):
    source, firsts, counts = broker.topic(), broker.topic(), broker.topic()
    flow = weir.write_flow(
        tmp_path,
        f"""let firsts = source {source.connector()} {{ k: string }} | keyBy k | dedup first with (ttl: 3s)
        firsts | sink {firsts.connector()}
        firsts | derive one = length(k) | keyBy k | reduce n = sum(one) | sink {counts.connector()}""",
    )
    with cluster.running(flow, *QUICK):
        for times in (1, 2):
            source.send([{"k": "a"}, {"k": "a"}])
            want = {"a": {"k": "a", "n": times}}
            flink.until(lambda want=want: kafka.compacted(counts.visible()) == want, "the count", 60)
            # Flink's TTL has no clock that a test could move.
            time.sleep(6)
        assert len(firsts.visible()) == 2


def test_a_job_that_fails_at_once_is_reported_and_cancelled(cluster, broker, tmp_path):
    source = broker.topic()
    source.send_lines(['{"x": "many"}'])
    flow = weir.write_flow(tmp_path, f"source {source.connector()} {{ x: int }} | sink discard()")
    # Flink takes its first checkpoint at a random time, which could be before the message is read.
    done = cluster.submit(flow, "--set", "checkpoint.every=7d")
    assert (done.code, done.stdout) == (1, "")
    assert f'the job failed: a message of {source.name}: column `x`: "many" is not a number\nhint:' in done.stderr
    flink.until(lambda: cluster.get("overview")["jobs-running"] == 0, "the job's end")


def test_two_flows_of_one_name_share_a_topic_and_every_codec_is_at_hand(cluster, broker, tmp_path):
    source, sink = broker.topic(), broker.topic()

    def flow(parity):
        # Lingering makes each batch large enough to be worth compressing.
        compressed = 'options: { "compression.codec": "zstd", "linger.ms": 200 }'
        text = (
            f"source {source.connector()} {{ x: int }} | filter x % 2 == {parity} | sink {sink.connector(compressed)}"
        )
        return weir.write_flow(tmp_path / str(parity), text)

    with cluster.running(flow(0), *QUICK) as evens, cluster.running(flow(1), *QUICK) as odds:
        for partition, codec in enumerate(kafka.CODECS[1:]):
            rows = [{"x": 1000 * partition + x} for x in range(1000)]
            source.send(rows, "-z", codec, "-X", "linger.ms=200", partition=partition)
        assert source.stored_codecs() == set(kafka.CODECS[1:])
        flink.until(lambda: len(sink.visible()) >= 4000, "every row")
        # A job whose transactions another had aborted would have restarted.
        assert [cluster.get(f"jobs/{job}/exceptions")["exceptionHistory"]["entries"] for job in (evens, odds)] == [
            [],
            [],
        ]
    assert sorted(row["x"] for row in kafka.rows(sink.visible())) == [*range(4000)]
    assert "zstd" in sink.stored_codecs()


def test_the_folders_of_a_cluster_are_found_by_their_older_names(cluster, broker, tmp_path):
    older = {
        "execution.checkpointing.dir": "state.checkpoints.dir",
        "execution.checkpointing.savepoint-dir": "state.savepoints.dir",
    }
    cluster.restart_with(older)
    flow = weir.write_flow(tmp_path, f"source {broker.topic().connector('purged: skip')} {{ x: int }} | sink discard()")
    submitted = cluster.succeed(flow, *QUICK)
    stopped = weir.command("stop", submitted.stdout.split()[0], "--flink", cluster.url)
    assert "warning" not in submitted.stderr
    assert stopped.code == 0, stopped.stderr
    assert f"{cluster.folder}/flink/savepoints/" in stopped.stdout
