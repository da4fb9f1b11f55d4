"""What each keyed stage makes of one group's rows.

Rows come in arrival order, or in key order from a table, so "first of equals" is the tie rule for both.
"""

from . import model as m
from .aggregates import summarize
from .expressions import evaluate
from .syntax import Assignments, Row


def results(operator: m.Operator, key: Row, bounds: Row, rows: list[Row]) -> list[Row]:
    """The group's final rows. `bounds` holds its window columns, if it has a window."""
    match operator:
        case m.Reduce(aggregates):
            return [key | bounds | summarize(aggregates, rows)]
        case m.CustomReduce(updates):
            state = rows[0]
            for row in rows[1:]:
                state = _step(updates, "a", state, "b", row)
            return [state | bounds]
        case m.Fold():
            return [key | _fold_states(operator, rows)[-1]]
        case m.Best(by, smallest, ties_last):
            return [ranked(rows[::-1] if ties_last else rows, (m.SortTerm(by, smallest),))[0] | bounds]
        case m.Dedup(last):
            return [rows[-1 if last else 0] | bounds]
        case m.TopN(n, terms, ties_all):
            in_order = ranked(rows, terms)
            scores = [[evaluate(term.by, row) for term in terms] for row in in_order]
            kept = [row for i, row in enumerate(in_order) if i < n or (ties_all and scores[i] == scores[n - 1])]
            return [row | bounds | {"rank": rank} for rank, row in enumerate(kept, 1)]
    raise TypeError(operator)


def each_row(operator: m.Operator, rows: list[Row], time: str) -> list[Row | None]:
    """What each input row gives, for the stages that make a log."""
    match operator:
        case m.Dedup():
            return [None if i else row for i, row in enumerate(rows)]
        case m.Fold():
            return [row | state for row, state in zip(rows, _fold_states(operator, rows), strict=True)]
        case m.Running(aggregates, None, last):
            return [row | summarize(aggregates, rows[: i + 1], last) for i, row in enumerate(rows)]
        case m.Running(aggregates, over):
            return [
                row | summarize(aggregates, [r for r in rows[: i + 1] if r[time] > row[time] - over])
                for i, row in enumerate(rows)
            ]
    raise TypeError(operator)


def _step(updates: Assignments, state_name: str, state: Row, row_name: str, row: Row) -> Row:
    scope = {f"{state_name}.{name}": value for name, value in state.items()}
    scope |= {f"{row_name}.{name}": value for name, value in row.items()}
    return state | {name: evaluate(expr, scope) for name, expr in updates.items()}


def _fold_states(fold: m.Fold, rows: list[Row]) -> list[Row]:
    states = [fold.start]
    for row in rows:
        states.append(_step(fold.updates, "s", states[-1], "row", row))
    return states[1:]


def ranked(rows: list[Row], terms: tuple[m.SortTerm, ...]) -> list[Row]:
    """Best first and nulls last: one stable sort for each term, from the last."""
    for term in reversed(terms):
        scored = [(evaluate(term.by, row), row) for row in rows]
        known = sorted((pair for pair in scored if pair[0] is not None), key=lambda p: p[0], reverse=not term.ascending)
        rows = [row for _, row in known] + [row for score, row in scored if score is None]
    return rows
