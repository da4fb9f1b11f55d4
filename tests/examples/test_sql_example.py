"""The example that takes user events from Kafka to two MySQL tables, with a kill and a restart on the way."""

import signal
from collections import Counter
from pathlib import Path

from tests.support import sql, weir
from tests.support.kafka import Broker
from tests.support.paths import EXAMPLES
from tests.support.services import service


def test_user_counts_to_mysql(tmp_path: Path) -> None:
    first = weir.read_rows(EXAMPLES / "data/events.jsonl")
    # Enough new users to push the first ones off the board.
    second = [{"user": user, "action": "view"} for place, user in enumerate(sql.AWKWARD) for _ in range(3 * place + 1)]
    with service("kafka", tmp_path) as brokers, sql.database("mysql", tmp_path) as db:
        topic, counts, board = (
            Broker(brokers, tmp_path).topic(),
            sql.Table(db, "user_counts"),
            sql.Table(db, "top_users"),
        )

        def shows(events: list[weir.Row]) -> bool:
            seen = Counter(event["user"] for event in events)
            clicks = Counter(event["user"] for event in events if event["action"] == "click")
            best = sorted(seen, key=lambda user: (-seen[user], user))[:10]
            return (
                board.count() > 0
                and counts.rows("user", "events", "clicks") == sorted((u, seen[u], clicks[u]) for u in seen)
                and board.rows("rank", "user", "events") == [(rank, u, seen[u]) for rank, u in enumerate(best, 1)]
            )

        flow = EXAMPLES / "services/user_counts_to_mysql.flow"
        flags = ["--param", f"brokers={brokers}", "--param", f"topic={topic.name}", "--state", str(tmp_path / "state")]
        topic.send(first)
        with weir.start(flow, *flags, env={"DB_URL": db.url}) as running:
            running.until(lambda: shows(first))
            db.restart()
            topic.send(second, partition=1)
            running.until(lambda: shows(first + second))
            topic.send(first, partition=2)
            running.stop(signal.SIGKILL)
        with weir.start(flow, *flags, env={"DB_URL": db.url}) as running:
            running.until(lambda: shows(first + second + first))
            assert running.stop().code == 0
