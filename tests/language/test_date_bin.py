"""`date_bin` follows the `timezone` setting, as windows do."""

from pathlib import Path

import pytest

from tests.support import weir


@pytest.mark.parametrize(
    ("zone", "call", "time", "start"),
    [
        ("UTC", "1d, ts", "2026-03-01T20:10:00Z", "2026-03-01T00:00:00Z"),
        ("Asia/Shanghai", "1d, ts", "2026-03-01T20:10:00Z", "2026-03-01T16:00:00Z"),
        ("+05:30", "1h, ts", "2026-03-01T20:10:00Z", "2026-03-01T19:30:00Z"),
        ("Europe/Paris", "1d, ts", "2026-10-25T22:30:00Z", "2026-10-24T22:00:00Z"),
        ("Europe/Paris", "15m, ts", "2026-10-25T01:20:00Z", "2026-10-25T01:15:00Z"),
        ("Europe/Paris", '"1 month", ts', "2026-06-30T22:30:00Z", "2026-06-30T22:00:00Z"),
        ("Europe/Paris", '1d, ts, "2026-01-01T06:00:00Z"', "2026-07-01T12:00:00Z", "2026-07-01T06:00:00Z"),
    ],
)
def test_the_start_of_a_bin(zone: str, call: str, time: str, start: str, tmp_path: Path) -> None:
    flow = weir.write_flow(tmp_path, f"source stdin(format: json) {{ ts: timestamp }} | select at = date_bin({call})")
    done = weir.succeed(flow, *weir.settings(f"timezone={zone}"), stdin=weir.as_lines([{"ts": time}, {"ts": None}]))
    assert done.rows == [{"at": start}, {"at": None}]
