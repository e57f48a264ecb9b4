"""Sentences on what the screening left out."""

import numpy as np

from krl_dynamics.fitting.data.record import Record
from krl_dynamics.fitting.data.windows import Windows

LISTED = 10  # Stretches.


def on_readings(record: Record, mask: np.ndarray, one: str, many: str) -> list[str]:
    """A note for each channel under a mask of shape (sample, channel), with the reason for one reading or many."""
    return [
        f"Left out 1 reading of {name} {one}, at {_first(record, column)}."
        if column.sum() == 1
        else f"Left out {column.sum():,} readings of {name} {many}, the first at {_first(record, column)}."
        for name, column in zip(record.channels, mask.T, strict=True)
        if column.any()
    ]


def on_speed_limit(record: Record, mask: np.ndarray) -> list[str]:
    if not mask.any():
        return []
    what = "1 sample at a speed limit," if mask.sum() == 1 else f"{mask.sum():,} samples at a speed limit, the first"
    return [f"Left out {what} at {_first(record, mask)}. The model does not know of the limit."]


def on_handling(record: Record, mask: np.ndarray) -> list[str]:
    stretches = Windows(record.edges[:-1], record.edges[1:]).within(mask).pairs()
    if not stretches:
        return []
    spans = [f"{record.t[a]:.6g} to {record.t[b - 1]:.6g} s{_run(record, a)}" for a, b in stretches[:LISTED]]
    more = f" and {len(stretches) - LISTED:,} more" if len(stretches) > LISTED else ""
    return [
        f"Left out t = {', '.join(spans)}{more}: something that the log does not record, such as a hand, seems to "
        "move or hold the system there."
    ]


def _first(record: Record, mask: np.ndarray) -> str:
    sample = int(mask.argmax())
    return f"t = {record.t[sample]:.6g} s{_run(record, sample)}"


def _run(record: Record, sample: int) -> str:
    return f" of run {record.run_of[sample] + 1}" if len(record.edges) > 2 else ""
