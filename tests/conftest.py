"""Stops once, with one clear message, when there is no binary to test."""

import pytest

import weir


def pytest_configure() -> None:
    try:
        weir.binary()
    except RuntimeError as error:
        raise pytest.UsageError(str(error)) from error


def pytest_report_header() -> str:
    return f"weir: {weir.binary()}"
