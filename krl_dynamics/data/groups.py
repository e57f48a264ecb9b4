"""Headers of two levels, in which the upper cells are merged over several columns or down over both rows."""

import re
from itertools import accumulate

from krl_dynamics.data.units import split_header


def under_groups(names: list[str], upper: list[str], wordy: bool) -> list[str] | None:
    """The names with what the row above adds to them, or None if it adds nothing, as a title does.

    It names the columns that have no name, tells apart those that repeat, and may give a group of them its unit.

    Args:
        wordy: Whether that row is free of numbers, and so is no setting with its value.
    """
    upper = (upper + [""] * len(names))[: len(names)]
    leads = list(accumulate((i if above else 0 for i, above in enumerate(upper)), max))
    tiered = wordy and any(upper[1:])
    # Where a lone column's name stands in the upper row, every name in the lower one belongs to a group.
    merged_down = tiered and any(above and not name for name, above in zip(names, upper, strict=True))
    joined = []
    for i, (name, lead) in enumerate(zip(names, leads, strict=True)):
        unit = split_header(upper[lead])[1]
        if not name:
            joined.append(upper[i] if tiered else "")
        elif names.count(name) > 1:
            joined.append(f"{upper[lead]} {name}".strip())
        elif tiered and unit and not split_header(name)[1] and (merged_down or _alike(name, names[lead])):
            joined.append(f"{name} ({unit.text})")
        else:
            joined.append(name)
    repeats, left = (len(list(filter(None, some))) - len(set(filter(None, some))) for some in (names, joined))
    return joined if joined != names and (left < repeats or not repeats) else None


def _alike(name: str, first: str) -> bool:
    """Whether two names are members of one series: Trial 1 and Trial 2, or x and y."""
    return re.sub(r"\d+|\b[xyzXYZ]\b", "#", name) == re.sub(r"\d+|\b[xyzXYZ]\b", "#", first)
