"""Makes a failure easier to read, by dropping rows for as long as it still fails."""

import time
from collections.abc import Callable
from dataclasses import replace

from .model import Pipeline

MAX_TRIES = 150
MAX_SECONDS = 15


def keep_lines(pipeline: Pipeline, kept: Callable[[int], bool]) -> Pipeline:
    """Keeps the lines of the main source that pass, numbering them from 0 across its files."""
    numbers = iter(range(line_count(pipeline)))
    files = [[line for line in file if kept(next(numbers))] for file in pipeline.source.files]
    return replace(pipeline, source=replace(pipeline.source, files=files))


def line_count(pipeline: Pipeline) -> int:
    return sum(map(len, pipeline.source.files))


def shrink(pipeline: Pipeline, failure: str, attempt: Callable[[Pipeline], str | None]) -> str:
    """The failure of the smallest data found. Tries without ever shorter runs of lines."""
    deadline = time.monotonic() + MAX_SECONDS
    start, size = 0, line_count(pipeline)
    for _ in range(MAX_TRIES):
        if start >= line_count(pipeline):
            start, size = 0, min(size // 2, line_count(pipeline))
        if size == 0 or time.monotonic() > deadline:
            break
        smaller = _without(pipeline, range(start, start + size))
        if found := attempt(smaller):
            pipeline, failure = smaller, found
        else:
            start += size
    return failure


def _without(pipeline: Pipeline, dropped: range) -> Pipeline:
    return keep_lines(pipeline, lambda number: number not in dropped)
