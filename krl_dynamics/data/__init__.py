"""Measured runs, and the one reader of users' tables."""

from krl_dynamics.data.columns import find_column, lines, numbers
from krl_dynamics.data.run import Run
from krl_dynamics.data.runs import read_runs
from krl_dynamics.data.table import read_table

__all__ = ["Run", "find_column", "lines", "numbers", "read_runs", "read_table"]
