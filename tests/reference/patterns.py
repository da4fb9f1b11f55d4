"""The patterns of `match`, and their flow text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Step:
    name: str


@dataclass(frozen=True)
class Sequence:
    parts: tuple[Pattern, ...]


@dataclass(frozen=True)
class Alternatives:
    parts: tuple[Pattern, ...]


@dataclass(frozen=True)
class Repeat:
    body: Pattern
    least: int
    most: int | None
    lazy: bool = False


Pattern: TypeAlias = Step | Sequence | Alternatives | Repeat

ALTERNATIVES, SEQUENCE, REPEAT, STEP = range(4)
SIGNS = {(0, 1): "?", (0, None): "*", (1, None): "+"}


def step_names(pattern: Pattern) -> list[str]:
    if isinstance(pattern, Step):
        return [pattern.name]
    parts = (pattern.body,) if isinstance(pattern, Repeat) else pattern.parts
    return sorted({name for part in parts for name in step_names(part)})


def can_be_empty(pattern: Pattern) -> bool:
    match pattern:
        case Sequence(parts):
            return all(map(can_be_empty, parts))
        case Alternatives(parts):
            return any(map(can_be_empty, parts))
        case Repeat(body, least):
            return least == 0 or can_be_empty(body)
    return False


def render_pattern(pattern: Pattern, at_least: int = ALTERNATIVES) -> str:
    """The text of `pattern`, in brackets if it binds more loosely than `at_least`."""
    match pattern:
        case Step(name):
            level, text = STEP, name
        case Sequence(parts):
            level, text = SEQUENCE, " ".join(render_pattern(part, REPEAT) for part in parts)
        case Alternatives(parts):
            level, text = ALTERNATIVES, " | ".join(render_pattern(part, SEQUENCE) for part in parts)
        case Repeat(body, least, most, lazy):
            counts = f"{{{least}}}" if least == most else f"{{{least or ''},{most or ''}}}"
            level, text = REPEAT, render_pattern(body, STEP) + SIGNS.get((least, most), counts) + "?" * lazy
    return text if level >= at_least else f"({text})"
