"""Stands before the S3 server on loopback, and gives it the habits of other stores."""

import hmac
import http.client
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

KEY, SECRET = "weir", "weir-secret"
CONDITIONS = ("if-match", "if-none-match")


@dataclass(frozen=True)
class Request:
    method: str
    # With the query.
    path: str
    # By lowercase name.
    headers: dict[str, str]
    body: bytes

    @property
    def puts_manifest(self) -> bool:
        return self.method == "PUT" and self.path.endswith("/checkpoint")

    @property
    def is_conditional_put(self) -> bool:
        return self.method == "PUT" and any(name in self.headers for name in CONDITIONS)

    def without_conditions(self) -> "Request":
        """Conditions are signed, so the request is signed anew, with the keys that `scripts/services/s3.sh` sets."""
        if not self.is_conditional_put:
            return self
        signed = {name: self.headers[name] for name in ("host", "x-amz-content-sha256", "x-amz-date")}
        names, moment = ";".join(signed), signed["x-amz-date"]
        scope = [moment[:8], "us-east-1", "s3", "aws4_request"]
        lines = [f"{name}:{text}" for name, text in signed.items()]
        canonical = "\n".join([self.method, self.path, "", *lines, "", names, signed["x-amz-content-sha256"]])
        summary = "\n".join(["AWS4-HMAC-SHA256", moment, "/".join(scope), sha256(canonical.encode()).hexdigest()])
        signature = f"AWS4{SECRET}".encode()
        for part in [*scope, summary]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        proof = f"Credential={KEY}/{'/'.join(scope)}, SignedHeaders={names}, Signature={signature.hex()}"
        return replace(self, headers=signed | {"authorization": f"AWS4-HMAC-SHA256 {proof}"})


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


def refusal(status: int, code: str) -> Response:
    return Response(status, f"<Error><Code>{code}</Code></Error>".encode())


Forward = Callable[[Request], Response]
# Answers a request, usually by forwarding it to the server. None hangs up without an answer.
Habit = Callable[[Request, Forward], Response | None]


class OneWriteASecond:
    """Refuses a put that comes within a second of the last one to its key, as Cloudflare R2 does."""

    def __init__(self) -> None:
        self.written_at: dict[str, float] = {}

    def __call__(self, request: Request, forward: Forward) -> Response:
        if request.method == "PUT":
            if time.monotonic() - self.written_at.get(request.path, -1) < 1:
                return refusal(429, "TooManyRequests")
            self.written_at[request.path] = time.monotonic()
        return forward(request)


@contextmanager
def proxy(endpoint: str, habit: Habit) -> Iterator[str]:
    """Gives the endpoint to use instead."""

    def forward(request: Request) -> Response:
        # The `Host` header is passed on as it came, since it is signed.
        connection = http.client.HTTPConnection(urlsplit(endpoint).netloc, timeout=60)
        try:
            connection.request(request.method, request.path, request.body, request.headers)
            answer = connection.getresponse()
            headers = {name: text for name, text in answer.getheaders() if name.lower() != "transfer-encoding"}
            return Response(answer.status, answer.read(), headers)
        finally:
            connection.close()

    class Handler(BaseHTTPRequestHandler):
        def serve(self) -> None:
            headers = {name.lower(): text for name, text in self.headers.items()}
            body = self.rfile.read(int(headers.get("content-length", 0)))
            response = habit(Request(self.command, self.path, headers, body), forward)
            if response is None:
                return
            with suppress(ConnectionError):
                self.send_response_only(response.status)
                for name, text in response.headers.items():
                    self.send_header(name, text)
                self.end_headers()
                self.wfile.write(response.body)

        do_GET = do_PUT = do_POST = do_DELETE = serve  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
