"""A model's graph programs, ready to run: machine code, or torch for a residual that is the user's own module."""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch

from krl_dynamics.base.graph import Node, Program
from krl_dynamics.base.jit import jit
from krl_dynamics.dynamics import torch_backend
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.compiled.kernel import Kernel, map_rows

LANES = 16  # The rows that a wide program computes at once.
NUDGE = 1e-5  # Of an input's size; about the cube root of round-off, which suits a central difference.
JUMP = 1e3

_POINTER = ctypes.POINTER(ctypes.c_double)
_SIGNATURE = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _POINTER)


class Compiled:
    """A program with a model's weights. A Numba loop runs it with `call(self.address, inputs, self.weights, outputs)`.

    Args:
        key: All that the program depends on, beside the model's equations. Equal keys share their machine code.
        build: Makes the inputs and the outputs.
    """

    def __init__(
        self,
        model: Model,
        key: Hashable,
        build: Callable[[], tuple[Sequence[Node], Sequence[Node | float]]],
        lanes: int = LANES,
    ) -> None:
        once = model.equations.once
        program = once(("control", key), lambda: Program(*build()))
        self.model, self.key, self.program = model, key, program
        self.lanes, self.inputs, self.outputs = lanes, len(program.inputs), program.width
        self._failures: list[BaseException] = []
        if model.compilable:
            self._kernel = once(("control kernel", key, lanes), lambda: Kernel(program, lanes=lanes))
            self.address, self.weights = self._kernel.address, self._kernel.pack(model.weights())
        else:
            self._callback = _SIGNATURE(_on_torch(program, model, lanes, self._failures))
            self.address, self.weights = ctypes.cast(self._callback, ctypes.c_void_p).value or 0, np.zeros(1)

    def __call__(self, *columns: np.ndarray | float, times: int = 1, carried: int = 0) -> np.ndarray:
        """The outputs, shape (rows, outputs), of inputs that stand side by side: numbers, (count,) or (rows, count).

        With `times`, the program repeats, and its first `carried` outputs become its first inputs.
        """
        shapes: list[Any] = [getattr(column, "shape", ()) for column in columns]
        rows, start = np.empty((max(shape[0] if len(shape) == 2 else 1 for shape in shapes), self.inputs)), 0
        for column, shape in zip(columns, shapes, strict=True):
            end = start + (shape[-1] if shape else 1)
            rows[:, start:end], start = column, end
        result = np.empty((len(rows), self.outputs))
        map_rows(self.address, self.weights, self.lanes, times, carried, rows, result)
        self.check()
        return result

    def slopes(
        self, point: np.ndarray, places: np.ndarray, sizes: np.ndarray, times: int = 1, carried: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The outputs at one point, and their slopes along some inputs, shape (outputs, places).

        Central differences fill the lanes that one point leaves idle, and unlike exact slopes add nothing to compile.

        Args:
            sizes: The usual size of each of those inputs.
        """
        result = _differences(
            self.address, self.weights, self.lanes, self.outputs, times, carried, point, places, sizes
        )
        self.check()
        return result

    def check(self) -> None:
        """Raise what the user's module raised inside a compiled loop, which no exception can cross."""
        if self._failures:
            error = self._failures[0]
            self._failures.clear()
            raise error


@jit
def _differences(
    address: int,
    weights: np.ndarray,
    lanes: int,
    outputs: int,
    times: int,
    carried: int,
    point: np.ndarray,
    places: np.ndarray,
    sizes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    rows, slopes = np.empty((1 + 2 * len(places), len(point))), np.empty((outputs, len(places)))
    for row in range(len(rows)):
        for i in range(len(point)):
            rows[row, i] = point[i]
    for j, place in enumerate(places):
        rows[1 + 2 * j, place] += NUDGE * sizes[j]
        rows[2 + 2 * j, place] -= NUDGE * sizes[j]
    got = np.empty((len(rows), outputs))
    map_rows(address, weights, lanes, times, carried, rows, got)
    for j, place in enumerate(places):
        for i in range(outputs):
            slopes[i, j] = _across(got[2 + 2 * j, i], got[0, i], got[1 + 2 * j, i]) / (
                rows[1 + 2 * j, place] - rows[2 + 2 * j, place]
            )
    return got[0], slopes


@jit
def _across(behind: float, here: float, ahead: float) -> float:
    """ahead − behind; but where a jump, such as a wrapped angle's, lies on one side, twice the other side's change."""
    first, second = here - behind, ahead - here
    if abs(first) > JUMP * abs(second) > 0 or abs(second) > JUMP * abs(first) > 0:
        return 2 * (first if abs(first) < abs(second) else second)
    return ahead - behind


def _on_torch(program: Program, model: Model, lanes: int, failures: list[BaseException]) -> Callable[..., None]:
    def run(inputs: "ctypes._Pointer[ctypes.c_double]", _: object, outputs: "ctypes._Pointer[ctypes.c_double]") -> None:
        try:
            rows = torch.tensor(np.ctypeslib.as_array(inputs, (len(program.inputs), lanes)).T)
            with torch.no_grad():
                result = torch_backend.run(program, [rows[:, :0], rows], model.residual)
            np.ctypeslib.as_array(outputs, (program.width, lanes))[:] = result.numpy().T
        except BaseException as error:
            failures.append(error)

    return run
