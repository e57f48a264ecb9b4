"""Pieces of the results page."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from experiments.registry import Row
from krl_dynamics.report.cells import cell


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table, with numbers to three significant digits."""
    lines = [header, ["---"] * len(header), *([cell(value, 3) for value in row] for row in rows)]
    return "\n".join("| " + " | ".join(text.replace("|", r"\|") for text in line) + " |" for line in lines)


def select(rows: Iterable[Row], key: str, **wanted: object) -> np.ndarray:
    """The numbers under `key` in the rows that have the `wanted` values. None becomes NaN."""
    return np.array([row[key] for row in rows if all(row.get(name) == wanted[name] for name in wanted)], dtype=float)


def spread(values: Sequence[float], digits: int = 3) -> str:
    """The mean to `digits` significant digits, and the standard deviation to the same place."""
    mean = float(np.mean(values)) if len(values) else math.nan
    if not math.isfinite(mean) or mean == 0:
        return cell(mean)
    places = max(digits - 1 - math.floor(math.log10(abs(mean))), 0)
    return f"{mean:.{places}f}" + (f" ± {np.std(values, ddof=1):.{places}f}" if len(values) > 1 else "")


def image(stem: str, description: str) -> str:
    """A picture that an experiment's `figures` made."""
    return f"![{description}](images/{stem}.png)"
