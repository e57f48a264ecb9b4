"""Users' numbers, in whatever container they come, as NumPy float64."""

from typing import Any

import numpy as np

from krl_dynamics.base.errors import DataError


def to_numpy(value: Any, what: str) -> np.ndarray:
    """`value` as a float64 array of the same shape, which may share its memory.

    It takes numbers, lists, NumPy arrays, torch tensors and pandas objects. None, masked and missing items become NaN.

    Args:
        what: Its name for messages, such as "the start state".
    """
    try:
        if hasattr(value, "detach"):  # A tensor; asking by type would import torch.
            value = value.detach().cpu()
            value = (value if value.is_complex() else value.double()).numpy()
        array = np.asarray(value)
        if array.dtype.kind in "cmM" or value is None:
            kind = (
                "nothing" if value is None else "complex numbers" if array.dtype.kind == "c" else "dates or durations"
            )
            raise TypeError(f"it holds {kind}")
        if array.dtype.kind == "O" and hasattr(value, "isna"):
            array = np.where(value.isna(), np.nan, array)
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise DataError(f"Expected real numbers in rows of equal length for {what}: {str(error)[:160]}.") from None
    return np.where(value.mask, np.nan, array) if np.ma.is_masked(value) else array
