"""Finds where a running flow listens."""

import re

import weir

LISTEN = ["--listen", "0"]
ANNOUNCEMENT = re.compile(r"listening on http://(127\.0\.0\.1:\d+)/")


def address(running: weir.Running) -> str:
    """The host and port, once they are logged."""
    running.until(lambda: ANNOUNCEMENT.search(running.stderr))
    return ANNOUNCEMENT.findall(running.stderr)[0]
