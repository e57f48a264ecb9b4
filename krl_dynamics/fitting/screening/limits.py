"""Readings at a limit: a sensor's, past which the system goes on, or the system's own top speed."""

from itertools import pairwise

import numpy as np

from krl_dynamics.fitting.data.record import Record
from krl_dynamics.fitting.data.windows import Windows
from krl_dynamics.physics.system import System

FEWEST_LEVELS = 12  # A channel with fewer is a switch or a coarse count, for which flat stretches are normal.
FEWEST_FLAT = 5  # Readings.
DEPTH = 0.04  # How far from a flat stretch its flank is followed, as a share of the channel's range.
REACH = 400  # And in readings, at most.


def at_limits(record: Record, system: System) -> tuple[np.ndarray, np.ndarray]:
    """A mask of clipped readings, shape (sample, channel), and one of samples at a speed limit, shape (sample,).

    No free run can be trusted across a speed limit, since the system itself may obey it.
    """
    clipped = np.column_stack([_flat_extremes(record, column) for column in record.y.T])
    limited = np.zeros(len(record.t), bool)
    for coordinate, velocity in zip(system.coordinates, system.velocities, strict=True):
        if velocity not in record.channels:
            continue
        channel = record.channels.index(velocity)
        speed = record.y[:, channel]
        clipped[:, channel] &= speed != 0  # That is rest.
        stuck = clipped[:, channel] | _round_peak(record, np.abs(speed))
        if coordinate in record.channels:
            obeyed = not _outruns(record, record.y[:, record.channels.index(coordinate)], speed, stuck)
        else:
            obeyed = not clipped[:, channel].any()
        limited |= stuck & obeyed
        clipped[:, channel] = stuck & (not obeyed)
    return clipped, limited


def _flat_extremes(record: Record, column: np.ndarray) -> np.ndarray:
    """The readings at the highest or the lowest value, if the signal runs into it at speed and stays there."""
    mask, levels = np.zeros(len(column), bool), np.unique(column[np.isfinite(column)])
    if len(levels) < FEWEST_LEVELS:
        return mask
    resolution = np.diff(levels).min()
    depth = max(DEPTH * np.ptp(levels), 4 * resolution)
    for limit in levels[[0, -1]]:
        sharp = blunt = 0
        for first, last in pairwise(record.edges):
            distance = np.abs(column[first:last] - limit)
            distance = distance[np.isfinite(distance)]
            flats = Windows.of([(0, len(distance))]).within(distance == 0)
            for begin, end in flats[(flats.sizes > 1) & (flats.first > 0)].pairs():
                flanks = [flank for flank in (distance[begin - 1 :: -1], distance[end:]) if len(flank)]
                # A smooth peak stays on one level only until it has moved by the sensor's resolution, so half as many
                # readings again to either side it is a few levels away.
                deep = any(flank[: (end - begin) // 2].max() > 9 * resolution for flank in flanks)
                if deep and all(_is_steep(flank, depth) for flank in flanks):
                    sharp += end - begin
                else:
                    blunt += end - begin
        if sharp >= max(FEWEST_FLAT, blunt / 2):
            mask |= column == limit
    return mask


def _is_steep(distance: np.ndarray, depth: float) -> bool:
    """Whether a flank falls away at a steady speed. A parabola would be four times as far after twice as long."""
    gone = distance[:REACH] - distance[0]
    steps = int(np.argmax(gone >= depth))
    if not steps:
        return bool(distance[0] >= 4 * depth)
    return bool(gone[min(2 * steps, len(gone) - 1)] < 2.8 * gone[steps])


def _round_peak(record: Record, speed: np.ndarray) -> np.ndarray:
    """The readings at the highest speed, if that is a round number and chance cannot explain it. One may be enough."""
    limit = np.nanmax(speed, initial=0)
    stuck, others = speed == limit, speed[(speed < limit) & (speed > 0)]
    stuck[record.edges[:-1]] = False  # A start is often chosen round.
    if not len(others):
        return np.zeros(len(speed), bool)
    unit = 10 ** (np.floor(np.log10(limit)) - 1)
    # Readings that come in steps, of a counter or of the last printed digit, land on round numbers now and then.
    stepped = len(np.unique(np.round(others / unit, 6))) < 0.9 * len(others)
    stepped |= _is_whole(100 * others / unit).mean() > 0.5
    plain = _is_whole(others / unit).mean() < 0.02 and stuck.sum() >= (3 if stepped else 1)
    return stuck & bool(plain and _is_whole(limit / unit))


def _is_whole(number: np.ndarray) -> np.ndarray:
    return np.abs(number - np.round(number)) < 1e-5


def _outruns(record: Record, position: np.ndarray, speed: np.ndarray, stuck: np.ndarray) -> bool:
    """Whether the position moves faster than its velocity reads while that is stuck, so that the sensor is at fault."""
    rows = np.flatnonzero(stuck[:-1] & (speed[:-1] == speed[1:]) & (record.gaps[:-1] > 0))
    rows = rows[np.isfinite(position[rows] + position[rows + 1])]
    read = speed[rows] * record.gaps[rows]
    return bool((position[rows + 1] - position[rows]) @ read > 1.02 * (read @ read))
