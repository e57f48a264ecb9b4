"""The knowledge together with values for its parameters, some of which may differ from group to group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from krl_dynamics.base.parameter import Parameter
from krl_dynamics.residual.encoding import find
from krl_dynamics.tabular.knowledge import Knowledge
from krl_dynamics.tabular.rows import refuse_rows

_CHUNK = 500_000  # Derivatives held at a time.


class Chunk(NamedTuple):
    """Consecutive rows, ready for the knowledge."""

    rows: slice
    inputs: Any
    slots: list[np.ndarray]  # For each parameter, the position in `values`: one, or one for each row.


@dataclass(frozen=True, eq=False)
class Physics:
    """`values` holds one value for each parameter, then one for each group of each parameter in `groups`.

    A parameter's own value serves any group that training did not have.
    """

    knowledge: Knowledge
    parameters: Mapping[str, Parameter]
    groups: Mapping[str, Sequence[str]]
    values: np.ndarray

    @property
    def columns(self) -> list[str]:
        """The columns that it reads."""
        return list(dict.fromkeys([*self.knowledge.columns, *(str(self.parameters[name].per) for name in self.groups)]))

    @property
    def free(self) -> list[int]:
        """The positions of the parameters that are fitted."""
        return [i for i, parameter in enumerate(self.parameters.values()) if not parameter.fixed]

    def slots(self) -> list[tuple[str, str | None]]:
        """The parameter and the group that each of `values` belongs to."""
        grouped = [(name, group) for name, groups in self.groups.items() for group in groups]
        return [*((name, None) for name in self.parameters), *grouped]

    def unknowns(self) -> np.ndarray:
        """The positions in `values` that a fit changes."""
        fitted = [
            not self.parameters[name].fixed and (group is not None or name not in self.groups)
            for name, group in self.slots()
        ]
        return np.flatnonzero(fitted)

    def at(self, unknowns: np.ndarray) -> "Physics":
        """The same with other values in those positions."""
        values = self.values.copy()
        values[self.unknowns()] = unknowns
        return replace(self, values=values)

    def chunks(self, frame: pd.DataFrame) -> Iterator[Chunk]:
        """The rows, a bounded number at a time."""
        size = max(_CHUNK // (self.knowledge.outputs * max(len(self.parameters), 5)), 100)
        for start in range(0, len(frame), size):
            part = frame.iloc[start : start + size]
            slots, first = {name: np.array(i) for i, name in enumerate(self.parameters)}, len(self.parameters)
            for name, groups in self.groups.items():
                found = find(part[self.parameters[name].per], groups)
                slots[name], first = np.where(found < 0, slots[name], first + found), first + len(groups)
            yield Chunk(slice(start, start + len(part)), self.knowledge.prepare(part), list(slots.values()))

    def scores(self, chunk: Chunk) -> np.ndarray:
        """ρ, shape (rows, outputs)."""
        scores = self.knowledge.scores(chunk.inputs, [self.values[slot] for slot in chunk.slots])
        return np.broadcast_to(scores, (chunk.rows.stop - chunk.rows.start, self.knowledge.outputs))

    def slopes(self, chunk: Chunk) -> np.ndarray:
        """Its derivatives with respect to the fitted parameters, shape (rows, outputs, free)."""
        shape = (chunk.rows.stop - chunk.rows.start, self.knowledge.outputs, len(self.free))
        if not self.free:
            return np.zeros(shape)
        slopes = self.knowledge.slopes(chunk.inputs, [self.values[slot] for slot in chunk.slots], self.free)
        # Where ρ is finite and its slope is not, as for sqrt(k*x) at x = 0, the slope is 0/0 or 0·∞ and stands for 0.
        return np.broadcast_to(np.where(np.isfinite(slopes), slopes, 0.0), shape)

    def jacobian(self, chunk: Chunk, slopes: np.ndarray) -> Any:
        """An array shaped like `slopes` as a matrix (rows × outputs, unknowns), which is sparse if there are groups."""
        count, outputs, free = slopes.shape
        if not self.groups:
            return slopes.reshape(count * outputs, free)
        slots = np.stack([np.broadcast_to(chunk.slots[i], count) for i in self.free], axis=-1).repeat(outputs, axis=0)
        layout = (slopes.ravel(), slots.ravel(), np.arange(count * outputs + 1) * free)
        return sparse.csr_array(layout, shape=(count * outputs, len(self.values)))[:, self.unknowns()]

    def __call__(self, frame: pd.DataFrame, when: str = "") -> np.ndarray:
        """ρ for every row, shape (rows, outputs). It raises where that is not finite; `when` ends the remedy."""
        scores = np.concatenate([self.scores(chunk) for chunk in self.chunks(frame)])
        bad = ~np.isfinite(scores).all(axis=1)
        for name in self.knowledge.columns if bad.any() else ():
            problem = f"The formula needs the column {name!r}, which is empty"
            refuse_rows(bad & frame[name].isna().to_numpy(), frame.index, problem, "Fill in or remove those rows.")
        remedy = f"Look for a division by zero, a root or logarithm of a negative number, or an overflow{when}."
        refuse_rows(bad, frame.index, "The formula is not finite", remedy)
        return scores
