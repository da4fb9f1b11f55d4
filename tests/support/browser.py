"""Headless Chromium, driven by its DevTools protocol over a pipe. It can reach 127.0.0.1 and nothing else."""

import base64
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 60
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-extensions",
    "--disable-quic",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    # Whatever the flags above miss finds no address.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class BrowserError(Exception):
    """Chromium is missing, ended or refused a command, or the page never showed what was awaited."""


class Browser:
    """One tab."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        assert process.stdin
        assert process.stdout
        self._commands, self._answers, self._log = process.stdin, process.stdout, log
        self._unread = b""
        self._sent = 0
        self._events: list[dict[str, Any]] = []
        self._tab: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._tab = self.call("Target.attachToTarget", targetId=target["targetId"], flatten=True)
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method: str, **params: object) -> dict[str, Any]:
        self._sent += 1
        self._commands.write(json.dumps({"id": self._sent, "method": method, "params": params, **self._tab}).encode())
        self._commands.write(b"\0")
        self._commands.flush()
        while (message := self._receive()).get("id") != self._sent:
            self._events.append(message)
        if "error" in message:
            raise BrowserError(f"{method}: {message['error']}")
        return dict(message["result"])

    def open(self, url: str) -> None:
        if problem := self.call("Page.navigate", url=url).get("errorText"):
            raise BrowserError(f"{url}: {problem}")

    def evaluate(self, script: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        if "exceptionDetails" in answer:
            raise BrowserError(f"{script}: {answer['result'].get('description')}")
        return answer["result"].get("value")

    def until(self, script: str) -> None:
        """Polls until the script gives something true."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.evaluate(f"Boolean({script})"):
            if time.monotonic() > deadline:
                raise BrowserError(f"never true: {script}\n{self.problems}\n{self.evaluate('document.body.innerText')}")
            time.sleep(0.05)

    def resize(self, width: int, height: int = 800, scale: int = 1) -> None:
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=scale, mobile=False
        )
        self.evaluate("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")

    def screenshot(self, path: Path, width: int, scheme: str = "light", scale: int = 1) -> None:
        """Saves the whole page as PNG."""
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.resize(width)
        self.resize(width, self.evaluate("document.documentElement.scrollHeight"), scale)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    @property
    def requests(self) -> list[str]:
        """The URLs that the tab has asked for."""
        return [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]

    @property
    def problems(self) -> list[str]:
        """Uncaught exceptions, failed requests, and what the content security policy blocked."""
        logged = [event["entry"] for event in self._seen("Log.entryAdded") if event["entry"]["level"] == "error"]
        return [str(problem) for problem in [*logged, *self._seen("Runtime.exceptionThrown")]]

    def _seen(self, method: str) -> list[dict[str, Any]]:
        self.evaluate("0")  # Events are only read on the way to an answer.
        return [event["params"] for event in self._events if event.get("method") == method]

    def _receive(self) -> dict[str, Any]:
        while b"\0" not in self._unread:
            ready = select.select([self._answers], [], [], PATIENCE_SECONDS)[0]
            if not ready or not (block := os.read(self._answers.fileno(), 1 << 20)):
                raise BrowserError(f"Chromium does not answer\n{self._log.read_text(errors='replace')[-2000:]}")
            self._unread += block
        message, _, self._unread = self._unread.partition(b"\0")
        return dict(json.loads(message))


@contextmanager
def start() -> Iterator[Browser]:
    """Chromium and its profile are gone when the block ends."""
    program = shutil.which("chromium")
    if not program:
        raise BrowserError("chromium is not on the PATH: run scripts/setup test")
    # Chromium refuses to start its sandbox as root.
    flags = [*FLAGS, "--no-sandbox"] if os.geteuid() == 0 else FLAGS
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, Path(folder, "log").open("wb") as log:
        # It reads commands from descriptor 3, and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh"]
        with subprocess.Popen(
            [*shell, program, *flags, f"--user-data-dir={folder}/profile"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env={**os.environ, "TMPDIR": folder, "XDG_CONFIG_HOME": folder, "XDG_CACHE_HOME": folder},
            process_group=0,
        ) as process:
            try:
                yield Browser(process, Path(folder, "log"))
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
