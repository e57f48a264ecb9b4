"""One measured run: times, and what was recorded at them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import DataError, listing, suggestion


class Run:
    """One continuous recording. It copies what it is given.

    Args:
        t: Shape (time,) [s], in order. It need not be even or start at zero. Rows at one time are replicates.
        channels: An array of shape (time,) for each state, `_dot`, output or input; NaN where it was not measured.
            A single number is a constant.
        name: What messages and plots call it.
        units: The unit of each channel for which one is known.
        notes: Sentences on what the reader did to get it, for a summary.
        start: The states or velocities that are known exactly at the first time, by name.
    """

    def __init__(
        self,
        t: Any,
        channels: Mapping[str, Any],
        name: str = "",
        units: Mapping[str, str] | None = None,
        notes: Iterable[str] = (),
        *,
        start: Mapping[str, float] | None = None,
    ) -> None:
        self.name = str(name)
        self.t = self._times(t)
        if not hasattr(channels, "items") or not len(channels):
            raise DataError(f"Expected at least one named channel{self._place}, such as {{'q': angle}}.")
        self.channels = {key: self._channel(key, values) for key, values in channels.items()}
        self.units = dict(units or {})
        for key in self.units.keys() - self.channels.keys():
            raise DataError(f"There is a unit for {key!r}, but no such channel. {suggestion(key, self.channels)}")
        self.notes = (notes,) if isinstance(notes, str) else tuple(notes)
        self.start = self._start({} if start is None else start)

    def __len__(self) -> int:
        return len(self.t)

    def __contains__(self, key: object) -> bool:
        return key in self.channels

    def __getitem__(self, key: str | slice) -> Any:
        """A channel by its name, or the shorter run that a slice of samples makes."""
        if isinstance(key, slice):
            channels = {name: values[key] for name, values in self.channels.items()}
            start = self.start if 0 in range(len(self))[key][:1] else None
            return Run(self.t[key], channels, self.name, self.units, self.notes, start=start)
        if not isinstance(key, str):
            raise DataError(f"Index a run by a channel's name or a slice of samples, such as run[:100], not {key!r}.")
        if key not in self.channels:
            raise DataError(f"There is no channel {key!r}{self._place}. {suggestion(key, self.channels)}")
        return self.channels[key]

    def __repr__(self) -> str:
        name = f"{self.name!r}, " if self.name else ""
        return f"Run({name}{len(self):,} samples over {self.t[-1] - self.t[0]:.4g} s: {listing(self.channels)})"

    @property
    def _place(self) -> str:
        return f" in run {self.name!r}" if self.name else " in the run"

    def _vector(self, values: Any, what: str) -> np.ndarray:
        array = np.array(to_numpy(values, what + self._place))
        if array.ndim == 2 and array.shape[1] == 1:
            return array[:, 0]
        if array.ndim > 1:
            raise DataError(f"Expected shape (time,) for {what}{self._place}, not {array.shape}. Give one column.")
        return array

    def _times(self, values: Any) -> np.ndarray:
        t = np.atleast_1d(self._vector(values, "the times"))
        if not len(t):
            raise DataError(f"There are no samples{self._place}. Give at least one.")
        if len(bad := np.flatnonzero(~np.isfinite(t))):
            raise DataError(f"The time of sample {bad[0]}{self._place} is {t[bad[0]]}. Leave out samples with no time.")
        if len(bad := np.flatnonzero(np.diff(t) < 0)):
            i = bad[0]
            raise DataError(
                f"Times must increase{self._place}, but sample {i + 1} at {t[i + 1]} follows {t[i]}. "
                "Make a run for each start of the clock, or let read_runs do it."
            )
        return t

    def _start(self, given: Any) -> dict[str, float]:
        if not isinstance(given, Mapping):
            raise DataError(f"start{self._place} must give values by name, such as {{'A': 10}}; got {given!r}.")
        values = {name: to_numpy(value, f"the start of {name!r}") for name, value in given.items()}
        for name, value in values.items():
            if value.ndim or not np.isfinite(value):
                raise DataError(f"The start of {name!r}{self._place} must be one finite number; got {given[name]!r}.")
        return {name: float(value) for name, value in values.items()}

    def _channel(self, key: str, values: Any) -> np.ndarray:
        if not isinstance(key, str):
            raise DataError(f"A channel's name must be text, such as 'q', not {key!r}.")
        array = self._vector(values, f"channel {key!r}")
        if array.ndim == 0:
            array = np.full(len(self), array)
        if len(array) != len(self):
            raise DataError(
                f"Channel {key!r}{self._place} has {len(array):,} values for {len(self):,} times. "
                "Give one for each time, with NaN where it was not measured."
            )
        if len(bad := np.flatnonzero(np.isinf(array))):
            raise DataError(
                f"Channel {key!r}{self._place} is infinite at sample {bad[0]}. Mark it as missing with NaN."
            )
        return array
