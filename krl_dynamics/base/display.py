"""Results as tables and figures. `report/` draws them; it lies above them, so it is loaded by name at the call."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from krl_dynamics.base.arrays import to_numpy

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def renderer(name: str) -> Callable[..., Any]:
    """The function that "module.function" names in `krl_dynamics.report`."""
    module, function = name.rsplit(".", 1)
    return getattr(import_module(f"krl_dynamics.report.{module}"), function)


class Plottable:
    """A result with `plot()`."""

    _figure: ClassVar[str]  # The `renderer` that takes the result, and then the arguments of `plot`.

    def plot(self, *arguments: Any, **options: Any) -> "Figure":
        """The result as a Matplotlib figure. A notebook shows it, and its `savefig` writes it to a file."""
        return renderer(self._figure)(self, *arguments, **options)


def frame_of(t: Any, signals: Mapping[str, Any]) -> "pd.DataFrame":
    """Signals of shape (..., time) with a row for each time. A batch's runs follow each other, numbered in `run #`."""
    import pandas as pd  # Here, so that a rollout does not wait for it.

    arrays = np.broadcast_arrays(*(to_numpy(values, name) for name, values in {"t": t, **signals}.items()))
    runs = {"run #": 1 + np.arange(arrays[0].size) // arrays[0].shape[-1]} if arrays[0].ndim > 1 else {}
    return pd.DataFrame(runs | {name: array.flatten() for name, array in zip({"t": t, **signals}, arrays, strict=True)})
