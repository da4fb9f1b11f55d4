"""The fixtures that several folders share, and one clear message when there is no binary to test."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import weir
from tests.support.flink import Cluster
from tests.support.kafka import Broker, Topic
from tests.support.services import service


def pytest_configure() -> None:
    # An example's Python function runs in the `python3` of the PATH, and ours is the one that has pyarrow.
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    try:
        weir.binary()
    except RuntimeError as error:
        raise pytest.UsageError(str(error)) from error


def pytest_report_header() -> str:
    return f"weir: {weir.binary()}"


@pytest.fixture(scope="module")
def broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    folder = tmp_path_factory.mktemp("kafka")
    with service("kafka", folder) as address:
        yield Broker(address, folder)


@pytest.fixture
def topic(broker: Broker) -> Topic:
    return broker.topic()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    folder = tmp_path_factory.mktemp("flink")
    with service("flink", folder) as url:
        yield Cluster(url, folder)
