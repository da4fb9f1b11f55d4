"""The process in which weir calls a user's function. It needs only the standard library until it has found pyarrow.

weir sends messages on standard input, and the worker replies on standard output, after `GREETING`. A message is two
lengths, a JSON header and a body. The first one says what to load, and each later one holds the arguments of a call, as
an Arrow IPC stream. `protocol.rs` lists the replies.
"""

import faulthandler
import inspect
import json
import linecache
import os
import select
import signal
import struct
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

GREETING = b"\0weir worker\0"
LENGTHS = struct.Struct("<QQ")
# The names of weir's own scripts start with this, so that their frames can be left out of tracebacks.
OWN_SCRIPTS = "<weir"


class FatalError(Exception):
    """A failure for which no row is to blame. Its arguments are a message and a hint."""


class Channel:
    """The pipes to weir. It takes them away from the standard streams, so that user code cannot disturb them."""

    def __init__(self) -> None:
        self.requests = os.fdopen(os.dup(0), "rb")
        self.replies = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.replies.write(GREETING)
        self.replies.flush()

    def receive(self) -> tuple[Any, bytes]:
        lengths = self.requests.read(LENGTHS.size)
        if len(lengths) < LENGTHS.size:
            os._exit(0)
        header_length, body_length = LENGTHS.unpack(lengths)
        return json.loads(self.requests.read(header_length)), self.requests.read(body_length)

    def send(self, kind: str, body: Any = b"", **fields: object) -> None:
        # An exception's text may have lone surrogates, which UTF-8 cannot hold.
        header = json.dumps({"kind": kind, **fields}, ensure_ascii=False).encode(errors="replace")
        self.replies.write(LENGTHS.pack(len(header), len(body)) + header)
        self.replies.write(body)
        self.replies.flush()


def start_watchdog(channel: Channel) -> None:
    """Forks a process that kills this process group once weir's end of the pipe is closed, however weir has ended.

    A thread would not do, since code that hangs may never let go of the interpreter's lock.
    """
    if os.fork() != 0:
        return
    try:
        # weir waits for the ends of these pipes, so only the worker may hold them.
        for descriptor in (1, 2, channel.replies.fileno()):
            os.close(descriptor)
        hangup = select.poll()
        hangup.register(channel.requests, select.POLLHUP)
        hangup.poll()
        os.killpg(0, signal.SIGKILL)
    finally:
        os._exit(0)


def run_source(module: ModuleType, source: bytes, file: str) -> None:
    # Tracebacks take their lines from this cache, and never check an entry without a time against the disk.
    lines = [line.decode(errors="replace") for line in source.splitlines(keepends=True)]
    linecache.cache[file] = (len(source), None, lines, file)
    exec(compile(source, file, "exec", dont_inherit=True), module.__dict__)


def installation_hint(package: str) -> str:
    return f"install {package} for {sys.executable}, or name another interpreter with `--set python=PATH`"


def load_calls(source: str) -> ModuleType:
    """Loads `calls.py`, and with it pyarrow."""
    module = ModuleType("weir_calls")
    try:
        run_source(module, source.encode(), f"{OWN_SCRIPTS} calls>")
    except ImportError as error:
        raise FatalError(f"needs `pyarrow`, which cannot be imported: {error}", installation_hint("pyarrow")) from None
    return module


def missing_module(error: ImportError) -> tuple[str, str]:
    """The message and the hint for an import that has failed in the user's code."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"needs the module `{error.name}`, which is not installed", installation_hint("its package")
    return "failed in an import", "correct the import, or the version of its package"


def load_function(file: Path, source: bytes, name: str, parameters: int) -> Callable[..., object]:
    """Runs the `source` that weir has read from `file`, whatever the file holds by now."""
    sys.path.insert(0, str(file.parent))
    module = ModuleType(f"weir_{file.stem}" if file.stem in sys.modules else file.stem)
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    try:
        run_source(module, source, str(file))
    except ImportError as error:
        raise FatalError(*missing_module(error)) from error
    except BaseException as error:
        raise FatalError(f"cannot be loaded, since {file.name} failed on import", "correct the file") from error

    function: Callable[..., object] | None = getattr(module, name, None)
    if not callable(function):
        defined = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        hint = f"it defines {', '.join(defined)}" if defined else f"define it there, with `def {name}(…):`"
        raise FatalError(f"cannot be loaded, since {file.name} has no function `{name}`", hint)
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(parameters))
    except TypeError as error:
        message = f"is declared with {parameters} parameter(s), which `{name}` in {file.name} does not take: {error}"
        raise FatalError(message, "give both the same parameters, in the same order") from None
    except ValueError:
        # A function that is written in C may have no signature to check.
        pass
    return function


def user_traceback(error: BaseException | None) -> str:
    if error is None:
        return ""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(OWN_SCRIPTS):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def serve(channel: Channel, file: Path) -> None:
    setup, source = channel.receive()
    calls = load_calls(setup["calls"])
    channel.send("working")

    function = load_function(file, source, setup["function"], setup["parameters"])
    caller = calls.Caller(function, file.parent, setup, lambda: channel.send("working"))
    channel.send("ready")

    while True:
        _, arguments = channel.receive()
        try:
            results, failures = caller.call(arguments)
        except calls.UnusableFunctionError as error:
            raise FatalError(*error.args) from error.__cause__
        except ImportError as error:
            raise FatalError(*missing_module(error)) from error
        except MemoryError as error:
            raise FatalError("ran out of memory", "lower `batch.rows` or `threads`") from error
        channel.send("results", results, failures=failures)


def main() -> None:
    channel = Channel()
    # A service manager sends these to every process of the service. weir still needs the worker for its orderly stop.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: None)
    start_watchdog(channel)

    # These print the stack after a crash, and when weir asks where a worker hangs.
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    sys.dont_write_bytecode = True
    try:
        serve(channel, Path(sys.argv.pop()))
    except FatalError as error:
        message, hint = error.args
        channel.send("fault", message=message, hint=hint, traceback=user_traceback(error.__cause__))


if __name__ == "__main__":
    main()
