"""A linear system with dead time on its inputs: its poles and responses, and its forms without dead time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag, expm

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.threads import one_thread
from krl_dynamics.simulation.request import checked_positive

PADE_ORDER = 4  # Its phase is within a degree of the dead time's up to 4.3 rad, past where any loop crosses over.
MAX_PADE_ORDER = 10
MAX_PAST_INPUTS = 2_000


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """δx' = A·δx + B·δu and δy = C·δx + D·δu; or with `dt`, the next δx, with the input held.

    The columns of B and D are the inputs, and then each of `delays`.
    """

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    delays: tuple[tuple[int, float], ...]  # The index of an input, and how long ago it was given [s].
    name: str  # The system's.
    point: dict[str, float]  # The model's states and inputs where it was linearised,
    drift: np.ndarray  # and the rates of those states there, which are zero at rest.
    notes: tuple[str, ...] = ()
    dt: float | None = None  # [s]

    @property
    def poles(self) -> np.ndarray:
        """The eigenvalues of A, by increasing size."""
        poles = np.linalg.eigvals(self.A).astype(complex)
        return poles[np.lexsort((-poles.imag, np.abs(poles)))]

    @one_thread()
    def frequency_response(self, omega: Any) -> np.ndarray:
        """The complex gain at angular frequencies [rad/s], shape (omega, output, input); NaN on a pole."""
        omega = np.asarray(omega, float)
        gains = np.full((len(omega), *self.D.shape), np.nan, complex)
        for i, s in enumerate(1j * omega if self.dt is None else np.exp(1j * omega * self.dt)):
            if np.linalg.slogdet(matrix := s * np.eye(len(self.A)) - self.A).sign:
                gains[i] = self.C @ np.linalg.solve(matrix, self.B) + self.D
        sources, lengths = self._columns()
        return gains * np.exp(-1j * np.outer(omega, lengths))[:, None] @ sources

    @one_thread()
    def step_response(self, t: Any) -> np.ndarray:
        """The outputs at times [s] after a unit step of each input, shape (time, output, input)."""
        if self.dt is not None:
            raise KRLError("The step response is that of the continuous system. Ask for it before sampling.")
        sources, lengths = self._columns()
        response = np.zeros((len(t), *self.D.shape))
        for length in set(lengths):
            columns = lengths == length
            for i in np.flatnonzero(np.asarray(t) >= length):
                response[i][:, columns] = (self.C @ self._held(t[i] - length)[1] + self.D)[:, columns]
        return response @ sources

    def rational(self, order: int = PADE_ORDER) -> "LinearSystem":
        """The system with each dead time replaced by its Padé approximant, whose states follow the others."""
        check_pade_order(order)
        if not self.delays:
            return self
        count, picks = len(self.inputs), self._columns()[0]
        blocks = [pade(length, order) for _, length in self.delays]
        A, B, C, D = (block_diag(*matrices) for matrices in zip(*blocks, strict=True))
        names = pade_names(self.inputs, self.delays, order)
        seen = np.block([[np.zeros((count, len(A))), picks[:count]], [C, D @ picks[count:]]])
        return self._behind(np.hstack([A, B @ picks[count:]]), self.B @ seen, seen, names)

    def sampled(self, dt: float) -> "LinearSystem":
        """The exact discrete system for inputs held over `dt` [s]. Past inputs, latest first, follow the states."""
        dt, count = checked_positive("dt", dt), len(self.inputs)
        columns = [*((i, 0.0) for i in range(count)), *((i, round(length / dt, 9)) for i, length in self.delays)]
        depths = [max(math.ceil(periods) for source, periods in columns if source == i) for i in range(count)]
        if sum(depths) > MAX_PAST_INPUTS:
            raise KRLError(
                f"The dead time takes {sum(depths):,} past inputs, and the limit is {MAX_PAST_INPUTS:,}. Lengthen dt."
            )
        past = [(i, age) for i in range(count) for age in range(1, depths[i] + 1)]
        known = [*past, *((i, 0) for i in range(count))]
        pick = dict(zip(known, np.eye(len(known)), strict=True))
        A, whole = self._held(dt)
        B, seen = np.zeros((len(A), len(known))), np.zeros((len(columns), len(known)))
        for j, (i, periods) in enumerate(columns):  # The older of two inputs acts first, for the period's fraction.
            late = self._held((1 - periods % 1) * dt)[1][:, j]
            seen[j] = pick[i, math.ceil(periods)]
            B += np.outer(late, pick[i, math.floor(periods)]) + np.outer(whole[:, j] - late, seen[j])
        shift = np.reshape([pick[i, age - 1] for i, age in past], (len(past), len(known)))
        return replace(self, A=A, dt=dt)._behind(shift, B, seen, [f"{self.inputs[i]}[k-{age}]" for i, age in past])

    def _behind(self, own: np.ndarray, drive: np.ndarray, seen: np.ndarray, names: Sequence[str]) -> "LinearSystem":
        """This system behind a filter that stands for its dead times.

        Each matrix has a column for each of the filter's states, which have these `names`, and then for each input.

        Args:
            own: The filter's [A B].
            drive: What it adds to our states' equations.
            seen: What it gives for each column of D.
        """
        table = np.block([[self.A, drive], [np.zeros((len(own), len(self.A))), own], [self.C, self.D @ seen]])
        size = len(self.A) + len(own)
        (A, B), (C, D) = (np.hsplit(rows, [size]) for rows in np.vsplit(table, [size]))
        return replace(self, A=A, B=B, C=C, D=D, states=(*self.states, *names), delays=())

    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        """For each column of B, its input as a row of the identity, and its dead time."""
        count = len(self.inputs)
        sources = [*range(count), *(source for source, _ in self.delays)]
        return np.eye(count)[sources], np.array([0.0] * count + [length for _, length in self.delays])

    def _held(self, duration: float) -> tuple[np.ndarray, np.ndarray]:
        """e^(A·duration), and the state that each column of B builds up in that time."""
        table = expm(duration * np.pad(np.hstack([self.A, self.B]), ((0, self.B.shape[1]), (0, 0))))[: len(self.A)]
        return table[:, : len(self.A)], table[:, len(self.A) :]


def check_pade_order(order: Any) -> None:
    """Raise unless it is a whole number within the limit."""
    if not isinstance(order, int | np.integer) or not 1 <= order <= MAX_PADE_ORDER:
        raise KRLError(f"pade must be a whole number from 1 to {MAX_PADE_ORDER}; got {order!r}.")


def pade(length: float, order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A, B, C and D of the Padé approximant of e^(−s·length). Every state equals the input while that is steady.

    It cuts short the continued fraction, whose ladder stays well conditioned where polynomials do not:

        e^(−s) = 1 − 2/(1 + 2/s + 1/(6/s + 1/(10/s + …)))
    """
    if not length:
        return np.zeros((0, 0)), np.zeros((0, 1)), np.zeros((1, 0)), np.ones((1, 1))
    first, change = np.eye(order, 1), np.eye(order)
    change[:, 0] = 2  # In the ladder itself only the first state follows a steady input, at half of its value.
    ladder = first @ first.T + np.eye(order, k=1) - np.eye(order, k=-1)
    A = np.linalg.solve(ladder, -np.diag(4 * np.arange(order) + 2) @ np.linalg.inv(change))
    B = np.linalg.solve(ladder, first)
    return change @ A / length, change @ B / length, -2 * A[:1], 1 - 2 * B[:1]


def pade_names(inputs: Sequence[str], delays: Sequence[tuple[int, float]], order: int) -> list[str]:
    """The names of the states of each dead time's approximant."""
    lasting = [inputs[source] for source, length in delays if length]
    return [f"{name}_pade[{j * order + k}]" for j, name in enumerate(lasting) for k in range(order)]
