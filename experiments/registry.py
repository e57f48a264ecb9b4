"""The experiments, and what each must offer."""

from importlib import import_module
from typing import Any, Protocol

Row = dict[str, Any]

# Modules of this package, in the order of the results page.
EXPERIMENTS: list[str] = [
    "encoder_picture",
    "benchmarks",
    "measured_rigs",
    "memory",
    "plants",
    "random_rigs",
    "learned_functions",
    "robots",
    "table1",
    "figure3",
    "figure4",
    "data_needed",
    "uncertainty",
    "explanation",
    "tables",
    "table_peers",
    "table_coverage",
    "routes",
    "control_plants",
    "control_peer",
    "control_gymnasium",
    "control_mujoco",
    "control_swing_up",
    "control_sb3",
    "integrators",
    "speed",
    "fit_speed",
    "control_speed",
    "controller_in_c",
    "latency",
]


class Experiment(Protocol):
    """A module that measures something.

    It may also have:
        figures(rows): Matplotlib figures by file stem, saved in `docs/images`. Results whose keys start with "_"
            reach this function, and are then dropped: they are the place for long arrays.
        TIMED = True: jobs run one at a time, and may use every core. Otherwise each has one thread.
    """

    TITLE: str

    def jobs(self, quick: bool) -> list[Row]:
        """Its independent pieces of work, as JSON data. When `quick`, a few small ones that need no real data."""

    def run(self, job: Row, quick: bool) -> Row:
        """The results of one job, as JSON data or arrays. NaN and infinity come back as None."""

    def render(self, rows: list[Row]) -> str:
        """Its section of the results page as Markdown, from each job merged with its results."""


def experiment(name: str) -> Experiment:
    """The experiment of that name."""
    return import_module(f"experiments.{name}")
