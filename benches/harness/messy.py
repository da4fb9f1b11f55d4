"""The sales events as JSON that gives a reader no fixed shape to lean on."""

from itertools import permutations
from pathlib import Path

from benches.harness import events
from benches.harness.bench import Bench, once

DESCRIPTION = (
    "Each row has its six fields in a random order, with 0 to 2 spaces around colons and commas. A tenth of the "
    "users and products are spelled with a `\\u` escape, and an unused field nests objects, a list, escaped quotes "
    "and a second `user_id`."
)
# Each field's value, as SQL for its JSON text.
VALUES = {
    "user_id": r"""if(hash(h, 1) % 10 = 0, '"\u0075', '"u') || user_id[2:] || '"'""",
    "category": """'"' || category || '"'""",
    "product": r"""if(hash(h, 2) % 10 = 0, '"\u0073', '"s') || product[2:] || '"'""",
    "amount": "amount",
    "ts": """strftime(ts, '"%Y-%m-%dT%H:%M:%S.%g"')""",
    "extra": r"""'{"tags": [' || h % 1000 || ', null, {"user_id": "x"}], "note": "a \"b\" }\n'
                 || repeat('é', (h % 7)::int) || '"}'""",
}


def file(bench: Bench, name: str) -> Path:
    """Has the same rows as `events.file`."""
    plain = events.file(bench, name, "parquet")
    return once(bench.data / f"messy-{name}.jsonl", lambda path: _write(plain, path))


def _write(plain: Path, path: Path) -> None:
    def spaces(salt: str) -> str:
        return f"repeat(' ', (hash(h::varchar || '{salt}') % 3)::int)"

    fields = [f"""'"{name}"' || {spaces(name)} || ':' || gap || {value}""" for name, value in VALUES.items()]
    orders = ["".join(order) for order in permutations("123456")]
    shuffled = ", ".join(f"fields[turn[{place}]::int]" for place in range(1, 7))
    with events.connect() as db:
        db.sql(f"""copy (
            select '{{' || concat_ws(',' || gap, {shuffled}) || '}}' from (
              select [{", ".join(fields)}] as fields, gap, {orders}[1 + (h % {len(orders)})::int] as turn from (
                select *, hash(file_row_number) as h, {spaces("gap")} as gap
                from read_parquet('{plain}', file_row_number=true)))
            ) to '{path}' (format csv, header false, quote '', escape '', delimiter '\t')""")
