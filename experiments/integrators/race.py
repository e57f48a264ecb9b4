"""Choosing each side's best setting, and timing the sides in turns."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from experiments.registry import Row

Solve = Callable[[], Any]


def seconds(solve: Solve) -> float:
    """The processor time of one call."""
    start = time.process_time()
    solve()
    return time.process_time() - start


def first_within(settings: Iterable[Solve], error: Callable[[Any], float], target: float) -> Solve | None:
    """The first of some solvers, given from the cheapest on, whose result is within the target."""
    return next((solve for solve in settings if error(solve()) <= target), None)


def quickest(solvers: Iterable[Solve | None]) -> Solve | None:
    """The fastest of those that are there."""
    found = [solve for solve in solvers if solve is not None]
    return min(found, key=lambda solve: min(seconds(solve), seconds(solve)), default=None)


def race(solvers: Mapping[str, Solve | None], error: float, patience: float) -> Row:
    """The least time of each side that has a solver. They take turns, so that a slow spell falls on all alike."""
    sides = {name: solve for name, solve in solvers.items() if solve is not None}
    turns = [{name: seconds(solve) for name, solve in sides.items()}]
    while sum(sum(turn.values()) for turn in turns) < patience:
        turns.append({name: min(seconds(solve), seconds(solve)) for name, solve in sides.items()})
    return {"error": error, "seconds": {name: min(turn[name] for turn in turns) for name in sides}}
