"""The example that takes a database, a log file and an API into InfluxDB, with a kill on the way."""

import signal
from decimal import Decimal
from pathlib import Path

from tests.support import sql, weir
from tests.support.paths import EXAMPLES
from tests.support.stores import influx_points, store
from tests.support.web import Answer, Request, serve

FLOW = EXAMPLES / "services/gather_into_influx.flow"
# 2024-05-01 08:00 UTC, in microseconds.
EIGHT, MINUTE = 1714550400_000000, 60_000000


def hit(second: int, status: int, millis: int) -> str:
    return weir.as_lines(
        [{"ts": f"2024-05-01T08:00:{second:02}Z", "route": "/pay", "status": status, "millis": millis}]
    )


def test_gather_into_influx(tmp_path: Path) -> None:
    log, rates = tmp_path / "access.jsonl", [{"currency": "EUR", "rate": 1.5, "as_of": "2024-05-01T08:00:00Z"}]

    def api(request: Request) -> Answer:
        return Answer({"rates": rates}) if request.headers.get("x-api-key") == "the-key" else Answer(status=401)

    with sql.database("postgres", tmp_path) as db, store("influx", tmp_path) as influx, serve(api) as server:

        def shows(measurement: str, columns: str, *rows: tuple[object, ...]) -> bool:
            points = influx_points(influx.url, measurement)
            return sorted(tuple(point[name] for name in columns.split()) for point in points) == list(rows)

        def shows_all(orders: int, revenue: str, hits: tuple[int, int, int], *quotes: tuple[int, str, Decimal]) -> bool:
            return (
                shows("orders", "time shop orders revenue", (EIGHT, "north", orders, Decimal(revenue)))
                and shows("requests", "time route requests errors slowest", (EIGHT + MINUTE, "/pay", *hits))
                and shows("rates", "time currency rate", *quotes)
            )

        db.run("CREATE TABLE orders (id serial PRIMARY KEY, shop text, amount numeric(12, 2), placed_at timestamptz);")
        order = "INSERT INTO orders (shop, amount, placed_at) VALUES ('north', 10.25, '2024-05-01 08:00:30+00');"
        db.run(order * 2)
        log.write_text(hit(1, 200, 12) + hit(2, 503, 80))
        flags = ["--state", str(tmp_path / "state")]
        flags += [part for param in [f"log={log}", f"api={server.url}", "every=200ms"] for part in ("--param", param)]
        env = {"SHOP_URL": db.url, "INFLUX_URL": influx.url, "API_KEY": "the-key"}
        first, second = (EIGHT, "EUR", Decimal("1.5")), (EIGHT + MINUTE, "EUR", Decimal("1.25"))
        with weir.start(FLOW, *flags, env=env) as running:
            running.until(lambda: shows_all(2, "20.5", (2, 1, 80), first))
            running.stop(signal.SIGKILL)

        db.run(order)
        weir.append(log, hit(3, 200, 95))
        rates[:] = [{"currency": "EUR", "rate": 1.25, "as_of": "2024-05-01T08:01:00Z"}]
        with weir.start(FLOW, *flags, env=env) as running:
            running.until(lambda: shows_all(3, "30.75", (3, 1, 95), first, second))
            assert running.stop().code == 0
