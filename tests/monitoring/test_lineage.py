"""Diagrams, column lineage and run events. OpenLineage's own classes judge each event; they connect to nothing."""

import json
import re
from pathlib import Path
from typing import Any

import pytest
from openlineage.client import event_v2
from openlineage.client.facet_v2 import column_lineage_dataset, job_type_job, processing_engine_run, schema_dataset
from openlineage.client.serde import Serde

from tests.support import web, weir
from tests.support.paths import EXAMPLES

SALES = 'source file("sales.csv") { shop: string, item: string, amount: int, ok: bool, ts: timestamp }'
COUNT = 'source file("rows.csv") { n: int } | reduce rows = count(), total = sum(n)'
Json = dict[str, Any]


def facet(kind: Any, given: Json, **parts: Any) -> Any:
    plain = {name: value for name, value in given.items() if not name.startswith("_")}
    return kind(**(plain | parts), producer=given["_producer"])


def input_fields(fields: list[Json]) -> list[Any]:
    def field(given: Json) -> Any:
        ways = [column_lineage_dataset.Transformation(**way) for way in given["transformations"]]
        return column_lineage_dataset.InputField(**(given | {"transformations": ways}))

    return list(map(field, fields))


def dataset(kind: Any, given: Json) -> Any:
    schema = given["facets"]["schema"]
    columns = [schema_dataset.SchemaDatasetFacetFields(**field) for field in schema["fields"]]
    facets = {"schema": facet(schema_dataset.SchemaDatasetFacet, schema, fields=columns)}
    if lineage := given["facets"].get("columnLineage"):
        fields = {
            name: column_lineage_dataset.Fields(input_fields(field["inputFields"]))
            for name, field in lineage["fields"].items()
        }
        whole = input_fields(lineage["dataset"])
        facets["columnLineage"] = facet(
            column_lineage_dataset.ColumnLineageDatasetFacet, lineage, fields=fields, dataset=whole
        )
    return kind(**(given | {"facets": facets}))


def without_empties(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: without_empties(part) for name, part in value.items() if part not in ([], {})}
    return list(map(without_empties, value)) if isinstance(value, list) else value


def validated(text: str | bytes) -> Json:
    """Builds the event from the client's classes, which must then write the same, down to each schema's URL."""
    event: Json = json.loads(text)
    job_type = facet(job_type_job.JobTypeJobFacet, event["job"]["facets"]["jobType"])
    parts: Json = {
        "eventTime": event["eventTime"],
        "producer": event["producer"],
        "job": event_v2.Job(**(event["job"] | {"facets": {"jobType": job_type}})),
        "inputs": [dataset(event_v2.InputDataset, given) for given in event["inputs"]],
        "outputs": [dataset(event_v2.OutputDataset, given) for given in event["outputs"]],
    }
    if "run" in event:
        engine = facet(processing_engine_run.ProcessingEngineRunFacet, event["run"]["facets"]["processing_engine"])
        parts["run"] = event_v2.Run(event["run"]["runId"], {"processing_engine": engine})
        parts["eventType"] = event_v2.RunState(event["eventType"])
    built = (event_v2.RunEvent if "run" in event else event_v2.JobEvent)(**parts)
    assert without_empties(Serde.to_dict(built)) == without_empties(event)
    return event


def explain(flow: Path, form: str, env: weir.Variables = None) -> str:
    done = weir.command("explain", flow.name, "--format", form, cwd=flow.parent, env=env)
    assert done.code == 0, done.stderr
    return done.stdout


def document(folder: Path, text: str, env: weir.Variables = None) -> Json:
    return validated(explain(weir.write_flow(folder, text), "openlineage", env))


def origins(folder: Path, text: str) -> dict[str, set[str]]:
    """Of each column of the only output, and under `*` of its rows."""

    def short(fields: list[Json]) -> set[str]:
        return {
            f"{Path(field['name']).stem}.{field['field']} {way['subtype']}"
            for field in fields
            for way in field["transformations"]
        }

    (output,) = document(folder, text)["outputs"]
    lineage = output["facets"]["columnLineage"]
    columns = {name: short(field["inputFields"]) for name, field in lineage["fields"].items()}
    return columns | {"*": short(lineage["dataset"])}


def names(datasets: list[Json]) -> set[tuple[str, str]]:
    return {(given["namespace"], given["name"]) for given in datasets}


@pytest.mark.parametrize("flow", sorted(EXAMPLES.glob("*.flow")), ids=lambda flow: flow.stem)
def test_each_example(flow: Path) -> None:
    event = validated(explain(flow, "openlineage"))
    assert (event["job"]["namespace"], event["job"]["name"]) == ("weir", flow.stem)
    assert all(Path(name).is_file() for _, name in names(event["inputs"]))
    assert explain(flow, "mermaid").startswith("flowchart TD\n")


REFUNDS = 'let refunds = source file("refunds.csv") { item: string, paid: int, why: string, at: timestamp }'
TIMED_SIDES = f"{REFUNDS} | watermark at\n{SALES} | watermark ts"


@pytest.mark.parametrize("kind", ["", "left", "full"])
def test_a_join_follows_each_field_of_its_record(kind: str, tmp_path: Path) -> None:
    join = f"join {kind} refunds as r on item == r.item and r.at between ts and ts + 1h and r.paid < amount"
    compared = ["sales.item", "sales.ts", "sales.amount", "refunds.item", "refunds.at", "refunds.paid"]
    assert origins(tmp_path, f"{TIMED_SIDES} | {join} | select shop, why = r.why, kept = amount - r.paid") == {
        "shop": {"sales.shop IDENTITY"},
        "why": {"refunds.why IDENTITY"},
        "kept": {"sales.amount TRANSFORMATION", "refunds.paid TRANSFORMATION"},
        "*": {f"{column} JOIN" for column in compared},
    }


def test_the_key_of_a_full_join_comes_from_both_sides(tmp_path: Path) -> None:
    assert origins(tmp_path, f"{REFUNDS}\n{SALES} | join full refunds on item == refunds.item | select item, paid") == {
        "item": {"sales.item TRANSFORMATION", "refunds.item TRANSFORMATION"},
        "paid": {"refunds.paid IDENTITY"},
        "*": {"sales.item JOIN", "refunds.item JOIN"},
    }


def test_an_anti_join_takes_only_rows_from_its_other_side_and_keeps_the_first_ones_time(tmp_path: Path) -> None:
    stages = "join anti asof refunds on item == refunds.item | reorder | select shop"
    assert origins(tmp_path, f"{TIMED_SIDES} | {stages}") == {
        "shop": {"sales.shop IDENTITY"},
        "*": {"sales.item JOIN", "sales.ts JOIN", "refunds.item JOIN", "refunds.at JOIN", "sales.ts SORT"},
    }


def test_a_match(tmp_path: Path) -> None:
    pattern = """match (bad+ good) { bad: not ok, good: ok and amount > max(bad.amount) } => {
        n: count(bad), lost: sum(bad.amount), tried: first(bad.item), bought: good.item } with (within: 1h)"""
    assert origins(tmp_path, f"{SALES} | watermark ts | keyBy shop | {pattern}") == {
        "shop": {"sales.shop IDENTITY"},
        "n": set(),
        "lost": {"sales.amount AGGREGATION"},
        "tried": {"sales.item IDENTITY"},
        "bought": {"sales.item IDENTITY"},
        "*": {"sales.shop GROUP_BY", "sales.ts SORT", "sales.ok FILTER", "sales.amount FILTER"},
    }


@pytest.mark.parametrize("window", ["tumble(ts, 1h)", "hop(ts, 1h, every: 10m)", "session(ts, 1m)"])
def test_aggregates_in_windows(window: str, tmp_path: Path) -> None:
    stages = "reduce total = sum(amount * 2), n = count(), big = count() where amount > 9, kinds = count_distinct(item)"
    assert origins(tmp_path, f"{SALES} | filter ok | keyBy store = shop | window {window} | {stages}") == {
        "store": {"sales.shop IDENTITY"},
        "window_start": {"sales.ts TRANSFORMATION"},
        "window_end": {"sales.ts TRANSFORMATION"},
        "total": {"sales.amount AGGREGATION"},
        "n": set(),
        "big": {"sales.amount CONDITIONAL"},
        "kinds": {"sales.item AGGREGATION"},
        "*": {"sales.ok FILTER", "sales.shop GROUP_BY", "sales.ts WINDOW"},
    }


def test_joins_unions_and_rankings(tmp_path: Path) -> None:
    text = f"""
        let shops = source file("shops.csv") {{ id: string, city: string, open: bool }} | filter open
        let refunds = source file("refunds.csv") {{ shop: string, back: int }} | select shop, amount = -back
        {SALES} | select shop, amount | union refunds | join shops on shop == shops.id
        | topN 3 by amount | select city, rank"""
    order = {"sales.amount SORT", "refunds.back SORT"}
    assert origins(tmp_path, text) == {
        "city": {"shops.city IDENTITY"} | order,
        "rank": order,
        "*": {"sales.shop JOIN", "refunds.shop JOIN", "shops.id JOIN", "shops.open FILTER"},
    }


def test_a_fold_passes_values_from_one_column_to_the_next(tmp_path: Path) -> None:
    rules = "{ a: s.b, b: s.c, c: s.c + row.amount }"
    found = origins(tmp_path, f"{SALES} | fold {{ a: 0, b: 0, c: 0 }} (s, row) => {rules}")
    assert found == {name: {"sales.amount AGGREGATION"} for name in "abc"} | {"*": set()}


def test_rejects_may_quote_any_column(tmp_path: Path) -> None:
    text = 'source file("rows.csv") { n: int } | sink discard()\nrejects | select reason, raw'
    assert origins(tmp_path, text) == {"reason": set(), "raw": {"rows.n TRANSFORMATION"}, "*": set()}


def test_datasets_have_the_usual_names_and_no_secret(tmp_path: Path) -> None:
    text = """
        let a = source kafka("events", brokers: "k1:9092,k2:9092", format: json) { n: int }
        a | sink mysql("mysql://ann:secret1@db/shop", table: "t")
        a | sink postgres(concat("postgres://ann:", env("PASSWORD"), "@db:6432/shop"), table: "t")
        a | sink postgres("postgres://ann@db/shop?sslmode=require&schema=eu", table: "t")
        a | sink mysql(env("DB_URL"), table: "u")
        a | sink http("https://ann:secret2@hooks.example.com/secret3?key=secret4", headers: { "X-Key": "secret5" })
        a | sink file(concat(env("FOLDER"), "/out.jsonl"))"""
    env = {"PASSWORD": "secret6", "DB_URL": "mysql://ann:secret7@secret8/secret9", "FOLDER": "./secret10//x"}
    event = document(tmp_path, text, env)
    assert "secret" not in json.dumps(event)
    assert event["job"]["facets"]["jobType"]["processingType"] == "STREAMING"
    assert names(event["inputs"]) == {("kafka://k1:9092", "events")}
    assert names(event["outputs"]) == {
        ("mysql://db:3306", "shop.t"),
        ("postgres://db:6432", "shop.public.t"),
        ("postgres://db:5432", "shop.eu.t"),
        ('mysql://env("DB_URL")', "u"),
        ("https://hooks.example.com", "/"),
        ("file", 'env("FOLDER")/out.jsonl'),
    }


def test_a_lookup_is_an_input_whose_fields_are_chosen_by_the_key(tmp_path: Path) -> None:
    lookup = 'lookup s = mysql("mysql://ann@db/x", table: "shops", key: { id: upper(shop) }) { city: string, n: int }'
    assert origins(tmp_path, f"{SALES} | {lookup} | filter s.n > 0 | select item, city = s.city, s") == {
        "item": {"sales.item IDENTITY"},
        "city": {"x.city IDENTITY", "sales.shop JOIN"},
        "s": {"x.city TRANSFORMATION", "x.n TRANSFORMATION", "sales.shop JOIN"},
        "*": {"x.n FILTER", "sales.shop FILTER"},
    }


def test_lookups_have_the_usual_names_and_no_secret(tmp_path: Path) -> None:
    services = [
        'http(concat("https://ann:secret1@a.example.com/secret2/", k, "?key=secret3"), headers: { "X": "secret4" })',
        'http(concat("http://b.example.com:", 8080, "?key=", env("TOKEN"), "&k=", k))',
        'http(concat(env("API"), "/users/", k))',
        'postgres("postgres://ann:secret5@db/shop", table: "users", key: k)',
        'mysql(env("DB_URL"), table: "users", key: k)',
        'redis("redis://:secret6@cache/2", prefix: "user:", key: [k])',
        'redis("redis://:secret7@cache", key: concat("user:", k))',
    ]
    stages = "".join(f"\n| lookup a{number} = {service} {{ n: int }}" for number, service in enumerate(services))
    env = {"TOKEN": "secret8", "API": "https://secret9/secret10", "DB_URL": "mysql://ann:secret11@secret12/secret13"}
    event = document(tmp_path, f"source stdin() {{ k: string }}{stages}", env)
    assert "secret" not in json.dumps(event) + explain(tmp_path / "test.flow", "mermaid", env)
    assert names(event["inputs"]) == {
        ("weir", "stdin"),
        ("https://a.example.com", "/"),
        ("http://b.example.com:8080", "/"),
        ('https://env("API")', "/"),
        ("postgres://db:5432", "shop.public.users"),
        ('mysql://env("DB_URL")', "users"),
        ("redis://cache:6379", "2.user:"),
        ("redis://cache:6379", "/"),
    }


@pytest.mark.parametrize(
    ("stages", "of_v", "of_rows"),
    [
        ("drop shop | rename v = item", {"item IDENTITY"}, set()),
        ("sort by -amount | limit 3 | derive v = item", {"item IDENTITY"}, {"amount SORT"}),
        (
            "keyBy shop | reduce v = count(), t = sum(amount) | sort by t | limit 3",
            {"amount SORT"},
            {"shop GROUP_BY"},
        ),
        ("keyBy shop | window count(9) | reduce v = median(amount)", {"amount AGGREGATION"}, {"shop GROUP_BY"}),
        ("window tumble(ts, 1mo) | reduce v = collect(item)", {"item AGGREGATION"}, {"ts WINDOW"}),
        (
            "window tumble(ts, 1d) with (keep: latest) | reduce v = string_agg(item, ' ')",
            {"item AGGREGATION"},
            {"ts WINDOW", "ts FILTER"},
        ),
        ("running t = sum(amount), v = lag(item, 2) with (rows: 3)", {"item AGGREGATION"}, set()),
        ("running v = sum(amount), b = lag(item, 2) with (rows: 3)", {"amount AGGREGATION"}, set()),
        ("derive v = cast(item as map(string, int)) | unnest v", {"item TRANSFORMATION"}, set()),
        ("derive v = regexp_groups(item, '(?<a>.)').a", {"item TRANSFORMATION"}, set()),
    ],
)
def test_stages_and_functions(stages: str, of_v: set[str], of_rows: set[str], tmp_path: Path) -> None:
    assert origins(tmp_path, f"{SALES} | {stages} | select v") == {
        "v": {f"sales.{origin}" for origin in of_v},
        "*": {f"sales.{origin}" for origin in of_rows},
    }


def test_a_union_of_a_table_and_a_log(tmp_path: Path) -> None:
    text = f"{REFUNDS} | select item, paid\n{SALES} | keyBy item | reduce paid = sum(amount) | union refunds"
    assert origins(tmp_path, text) == {
        "item": {"sales.item IDENTITY", "refunds.item IDENTITY"},
        "paid": {"sales.amount AGGREGATION", "refunds.paid IDENTITY"},
        "*": {"sales.item GROUP_BY"},
    }


def test_a_variable_that_spells_a_word_of_the_format_does_not_break_it(tmp_path: Path) -> None:
    text = f'param n = env("N")\n{SALES} | filter shop == env("SHOP") | topN $n by amount'
    document(tmp_path, text, {"SHOP": "name", "N": "2"})


def test_the_diagram_follows_the_flow(tmp_path: Path) -> None:
    text = f"""let shops = source file("shops.csv") {{ id: string, city: string }}
        {SALES}
        | join shops on shop == shops.id
        | keyBy city | reduce n = count()"""
    chart = explain(weir.write_flow(tmp_path, text), "mermaid")
    lines = dict(re.findall(r"^  (s\d+)\W.*<br/>line (\d+)", chart, re.MULTILINE))
    arrows = {(lines[a], kind, lines[b]) for a, kind, b in re.findall(r"(s\d+) \S+\|(\w+)\| (s\d+)", chart)}
    assert arrows == {("1", "lookup", "3"), ("2", "log", "3"), ("3", "log", "4"), ("4", "table", "4")}
    assert "keyed by city" in chart


def test_the_diagram_keeps_text_as_text(tmp_path: Path) -> None:
    stage = """filter `a"]` == '<script>%%{init}%% --> #35; **b** $$x$$ &lt;'"""
    text = f'source stdin() {{ `a"]`: string }} | {stage} | sink mysql("mysql://ann:secret@db/shop", table: "t")'
    chart = explain(weir.write_flow(tmp_path, text), "mermaid")
    labels = re.findall(r'^  s\d+\(?\["((?:[\w ,.=()+/-]|#\d+;)*)<br/>line 1"\]\)?$', chart, re.MULTILINE)
    assert len(labels) == 3
    assert re.sub(r"#(\d+);", lambda entity: chr(int(entity[1])), labels[1]) == stage
    assert "secret" not in chart


def counting(folder: Path, rows: str = "n\n1\n2\n") -> Path:
    (folder / "rows.csv").write_text(rows)
    return weir.write_flow(folder, COUNT)


def test_a_run_posts_its_start_and_its_end(tmp_path: Path) -> None:
    flow = counting(tmp_path)
    with web.serve() as server:
        flags = weir.settings(f"lineage.url={server.url}", "lineage.token=t0ken", "lineage.namespace=shop")
        for _ in range(2):
            assert weir.succeed(flow, *flags).stderr == ""
    sent = {(r.path, r.headers["authorization"], r.headers["content-type"]) for r in server.requests}
    assert sent == {("/api/v1/lineage", "Bearer t0ken", "application/json")}
    events = [validated(request.body) for request in server.requests]
    assert [event["eventType"] for event in events] == ["START", "COMPLETE"] * 2
    ids = [event["run"]["runId"] for event in events]
    assert ids[0] == ids[1] != ids[2] == ids[3]
    assert (events[0]["job"]["namespace"], events[0]["job"]["name"]) == ("shop", "test")
    assert events[1]["outputs"] == validated(explain(flow, "openlineage"))["outputs"]


def test_a_failed_run_says_so(tmp_path: Path) -> None:
    with web.serve() as server:
        flags = weir.settings(f"lineage.url={server.url}/own/path", "lineage.job=totals")
        assert weir.run(counting(tmp_path, "n\nmany\n"), *flags).code == 1
    events = [(request.path, validated(request.body)) for request in server.requests]
    assert [(path, event["eventType"], event["job"]["name"]) for path, event in events] == [
        ("/own/path", "START", "totals"),
        ("/own/path", "FAIL", "totals"),
    ]


@pytest.mark.parametrize("answer", [web.Answer(b"who is secret1?", 401), web.Answer(status=503), None])
def test_an_endpoint_that_fails_is_only_warned_of(answer: web.Answer | None, tmp_path: Path) -> None:
    with web.serve(web.in_turn(answer)) as server:
        flags = weir.settings(f"lineage.url={server.url}/?key=secret2", "lineage.token=secret1")
        done = weir.succeed(counting(tmp_path), *flags)
    assert done.rows == [{"rows": 2, "total": 3}]
    assert re.findall(r"cannot post the (\w+) event", done.stderr) == ["START", "COMPLETE"]
    assert "secret" not in done.stderr


def test_an_endpoint_that_is_down_is_only_warned_of(tmp_path: Path) -> None:
    with web.dead_port() as port:
        done = weir.succeed(counting(tmp_path), "--set", f"lineage.url=http://127.0.0.1:{port}")
    assert done.rows == [{"rows": 2, "total": 3}]
    assert "cannot post the START event" in done.stderr


def test_an_empty_url_is_none_and_a_wrong_one_is_refused(tmp_path: Path) -> None:
    flow = counting(tmp_path)
    assert weir.succeed(flow, "--set", "lineage.url=").stderr == ""
    done = weir.run(flow, "--set", "lineage.url=nowhere")
    assert done.code == 2
    assert "--set lineage.url: expected a URL" in done.stderr
