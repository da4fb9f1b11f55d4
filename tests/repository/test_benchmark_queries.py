"""The benchmarks' Nexmark flows give DuckDB's answers, so that a change which breaks one shows before a long run."""

from collections.abc import Iterator

import duckdb
import pytest

from benches.harness.bench import Bench
from benches.nexmark import runs
from benches.nexmark.inputs import Inputs
from benches.nexmark.queries import QUERIES, WITH_JOINS
from tests.support import weir

# The joins on equalities alone, which are lookups over a file.
LOOKUPS = ["q3", "q8", "q20", "q23"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory: pytest.TempPathFactory) -> Inputs:
    return Inputs(Bench(weir.binary(), quick=True, data=tmp_path_factory.mktemp("nexmark")), runs.SAMPLE_ROWS)


@pytest.fixture(scope="module")
def db(inputs: Inputs) -> Iterator[duckdb.DuckDBPyConnection]:
    with runs.load(inputs, list(QUERIES)) as connection:
        yield connection


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_over_a_file_gives_duckdbs_answer(inputs: Inputs, db: duckdb.DuckDBPyConnection, name: str) -> None:
    flow = runs.Flow(name, inputs)
    assert flow.check(db) > 0
    if name in WITH_JOINS:
        assert flow.has_lookup() == (name in LOOKUPS)


@pytest.mark.parametrize("name", LOOKUPS)
def test_a_join_of_two_streams_gives_the_same(inputs: Inputs, db: duckdb.DuckDBPyConnection, name: str) -> None:
    flow = runs.Flow(name, inputs, unbounded=True)
    assert not flow.has_lookup()
    assert flow.check(db) > 0
