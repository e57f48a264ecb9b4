"""Rows side by side in vector lanes. To the driver, each block of rows is one system, laid out as [entry][lane]."""

import numpy as np


def interleaved(rows: np.ndarray, lanes: int, padding: float | None = None) -> np.ndarray:
    """A copy of (rows, ..., entries) as (blocks, ..., entries × lanes). Spare lanes repeat the last row by default."""
    if lanes == 1:
        return rows.copy()
    blocks = -(-len(rows) // lanes)
    whole = np.empty((blocks * lanes, *rows.shape[1:]))
    whole[: len(rows)], whole[len(rows) :] = rows, rows[-1] if padding is None else padding
    apart = np.moveaxis(whole.reshape(blocks, lanes, *rows.shape[1:]), 1, -1)
    return np.ascontiguousarray(apart).reshape(blocks, *rows.shape[1:-1], rows.shape[-1] * lanes)


def separated(blocks: np.ndarray, lanes: int, rows: int) -> np.ndarray:
    """The inverse of `interleaved`, except that one row which all shared gets the sum over its lanes."""
    if lanes == 1:
        return blocks
    apart = np.moveaxis(blocks.reshape(*blocks.shape[:-1], blocks.shape[-1] // lanes, lanes), -1, 1)
    whole = apart.copy().reshape(len(blocks) * lanes, *apart.shape[2:])
    return whole.sum(0, keepdims=True) if rows == 1 else whole[:rows]
