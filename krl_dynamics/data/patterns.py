"""Column names with a * in them, which pick out runs that stand side by side."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile

import pandas as pd

from krl_dynamics.data.columns import folded
from krl_dynamics.data.units import split_header


def pattern_matches(frame: pd.DataFrame, pattern: str) -> dict[str, str]:
    """The columns that a name with one * matches, with or without their units, by what the * stands for."""
    if pattern.count("*") != 1:
        return {}
    head, tail = folded(pattern).split("*")
    for spelling in (lambda name: folded(split_header(name)[0]), folded):
        found = {
            text[len(head) : len(text) - len(tail)]: name
            for name in frame.columns
            if (text := spelling(name)).startswith(head) and text.endswith(tail) and len(text) >= len(head + tail)
        }
        if found:
            return found
    return {}


def pattern_for(names: list[str]) -> str | None:
    """The pattern that matches all these names, if they differ only in the label of a run."""
    words = [re.findall(r"\d+|[^\W\d]+|.", name) for name in names]
    head = "".join(_shared_start(words))
    tail = "".join(_shared_start([parts[::-1] for parts in words])[::-1])
    labelled = any(re.search(r"\d", name[len(head) : len(name) - len(tail)]) for name in names)
    return f"{head}*{tail}" if labelled and (head or tail) else None


def beside(frame: pd.DataFrame, clock: str, clocks: Collection[str]) -> dict[str, str]:
    """The columns of the run that `clock` belongs to, by their names without their units and the run's label."""
    names = list(takewhile(lambda name: name not in clocks, frame.columns[frame.columns.get_loc(clock) + 1 :]))
    bare = [split_header(name)[0] for name in [clock, *names]]
    ending = "".join(_shared_start([name[::-1] for name in bare]))[::-1]
    ending = re.sub(r"^[^\W\d_]+", "", ending)  # Not the last letters that two words happen to share.
    opening = "".join(_shared_start(bare))
    opening = opening[: max(opening.rfind(mark) for mark in " :._") + 1]
    short = [name.removesuffix(ending).removeprefix(opening).strip(" _") or name for name in bare]
    return dict(zip(short[1:], names, strict=True))


def _shared_start(names: Sequence[Sequence[str]]) -> list[str]:
    return [same[0] for same in takewhile(lambda parts: len(set(parts)) == 1, zip(*names, strict=False))]
