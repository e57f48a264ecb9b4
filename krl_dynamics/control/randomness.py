"""Random numbers inside compiled loops. Each stream is one 64-bit counter, so a batch can hold one for each row."""

import math

import numpy as np

from krl_dynamics.base.jit import jit


def stream(generator: np.random.Generator) -> np.uint64:
    """The counter that starts a stream."""
    return generator.integers(2**64, dtype=np.uint64)


@jit
def uniform(streams: np.ndarray, row: int) -> float:
    """The row's next draw from [0, 1), by SplitMix64."""
    streams[row] += np.uint64(0x9E3779B97F4A7C15)
    bits = streams[row]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@jit
def draw(streams: np.ndarray, row: int, table: np.ndarray, i: int) -> float:
    """The row's next draw from `table[i]`, which holds the fields of a `Distribution`."""
    if table[i, 1] == 0:
        return table[i, 0]
    value = uniform(streams, row)
    if table[i, 2]:
        value = math.sqrt(-2 * math.log(1 - value)) * math.cos(math.tau * uniform(streams, row))
    return min(max(table[i, 0] + table[i, 1] * value, table[i, 3]), table[i, 4])
