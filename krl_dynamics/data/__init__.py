"""Measured runs, and the one reader of users' tables."""

from typing import Any


def lines(frame: Any) -> Any:
    """The line of the file on which each row of a table from `read_table` stands."""
    from krl_dynamics.data import columns  # Here, so that using a Run does not wait for pandas.

    return columns.lines(frame)
