"""A filter's model or sensors, linearised along its unknowns."""

import numpy as np

from krl_dynamics.base.graph import Node, variables
from krl_dynamics.base.graph.derivatives import directional
from krl_dynamics.control.compiled import Compiled


class Jacobian:
    """By central differences, which add nothing to compile; or exactly, with one direction in each lane.

    Args:
        compiled: Its first `n` inputs are the state. It feeds its first `carried` outputs back if it is repeated.
        count: How many of its outputs are wanted. If it is repeated, they are the state.
        places, sizes: Each unknown's place among its inputs, from the state on, and its usual size.
    """

    def __init__(
        self, compiled: Compiled, n: int, count: int, carried: int, places: np.ndarray, sizes: np.ndarray, exact: bool
    ) -> None:
        self._n, self._count, self._carried, self._places, self._sizes = n, count, carried, places, sizes
        self._compiled, self._exact, program = compiled, exact, compiled.program

        def with_tangents() -> tuple[list[Node], list[Node]]:
            direction = variables("direction", len(places))
            tangents = directional(program.outputs[:count], [program.inputs[i] for i in places], direction)
            return [*direction[:n], *program.inputs, *direction[n:]], [*tangents, *program.outputs]

        if exact:
            self._compiled = Compiled(compiled.model, ("tangents", compiled.key, *places.tolist()), with_tangents)
            self._directions = np.split(np.eye(len(places)), [n], axis=1)

    def __call__(self, point: np.ndarray, times: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The outputs, shape (count,), and their slopes, shape (count, unknown), at all of the program's inputs."""
        count, carried = self._count, self._carried
        if not self._exact:
            values, slopes = self._compiled.slopes(point, self._places, self._sizes, times, carried)
            return values[:count], slopes[:count]
        first, others = self._directions
        rows = self._compiled(first, point, others, times=times, carried=carried and self._n + carried)
        return rows[0, count : 2 * count], rows[:, :count].T.copy()
