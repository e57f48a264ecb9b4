"""A system's events in the fitter's sweep.

A piece of time in which a condition is met is done again, by the sampled step that locates events and lets contacts
rest. Few pieces are, so their Jacobians are differences: exact ones would make that large graph many times larger.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from krl_dynamics.base.graph.node import substitute
from krl_dynamics.base.jit import jit
from krl_dynamics.dynamics.equations import Equations, Field
from krl_dynamics.fitting.shooting.kernels import STEP, Unknowns, kernel_for, program_for, ramped_rates
from krl_dynamics.simulation.compiled.kernel import Kernel, call
from krl_dynamics.simulation.resets import EARLY, Resets
from krl_dynamics.simulation.sensitivities import hold, padded
from krl_dynamics.simulation.stepping.primitives import start_of

NUDGE = 1e-7  # Of a variable's size.
STIFF_STEPS = 16  # Explicit steps in the place of each implicit one.


class Events(NamedTuple):
    """What the sweep needs. The step is compiled only once a sweep has `met` an event, since most limits never are."""

    guard_address: int
    guard_weights: np.ndarray
    contacts: np.ndarray  # (event,) bool
    met: np.ndarray  # (1,) bool
    step_address: int
    step_weights: np.ndarray
    repeats: int  # Of the grid's number of steps.
    free: np.ndarray  # The free parameters' positions.
    sizes: np.ndarray  # (free,) their sizes
    directions: np.ndarray  # (weight, packed) what a unit of each fitted weight adds to `step_weights`

    @property
    def unready(self) -> bool:
        """Whether a sweep has needed the step, and has failed for want of it."""
        return bool(self.met[0]) and not self.step_address


def events_for(
    equations: Equations, weights: Mapping[str, np.ndarray], theta: np.ndarray, unknowns: Unknowns | None, stiff: bool
) -> Events | None:
    """The events of a model with some weights and parameters (runs, parameters), or None if it has none."""
    if not equations.events:
        return None
    resets, (free, fitted) = equations.once("resets", lambda: _resets(equations)), unknowns or ((), ())
    early = equations.once("guards", lambda: substitute(resets.guards, {equations.t: equations.t - EARLY * STEP}))
    guards, met = kernel_for(equations, early, None), equations.once("event met", lambda: np.zeros(1, bool))
    contacts = np.array([event.push is not None for event in equations.events])
    given = np.abs([parameter.value for parameter in equations.system.parameters.values()])
    sizes = np.maximum(np.abs(theta).max(axis=0), np.where(given, given, 1e-3))[list(free)]
    address, packed, directions = 0, np.zeros(0), np.zeros((0, 0))
    if met[0]:
        step = equations.once("step with events", lambda: _step(equations, resets))
        address, packed = step.address, step.pack(weights)
        names = tuple(weight.name for weight in fitted)
        directions = equations.once(("directions", names), lambda: _directions(step, weights, names))
    repeats = STIFF_STEPS if stiff else 1
    checks = guards.address, guards.pack(weights), contacts, met
    return Events(*checks, address, packed, repeats, np.array(free, np.int64), sizes, directions)


def _resets(equations: Equations) -> Resets:
    field = Field(equations.t, equations.x, equations.u, equations.theta, ramped_rates(equations))
    field.events = equations.events
    return Resets(field, equations.u, STEP)


def _step(equations: Equations, resets: Resets) -> Kernel:
    return Kernel(program_for(equations, resets.step(equations.t, equations.x, STEP)))


def _directions(kernel: Kernel, weights: Mapping[str, np.ndarray], names: tuple[str, ...]) -> np.ndarray:
    """Packing is linear, so each row is a packed unit vector."""
    zeros = {name: np.zeros_like(array) for name, array in weights.items()}
    units = [{name: row.reshape(zeros[name].shape)} for name in names for row in np.eye(zeros[name].size)]
    return np.array([kernel.pack(zeros | unit) for unit in units]).reshape(len(units), len(kernel.pack(zeros)))


@jit
def eventful(
    events: Events,
    given: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    t: float,
    duration: float,
    inputs: np.ndarray,
) -> bool:
    """Whether a condition changed its sign between two states, or a contact touched."""
    n, guards = len(before), np.zeros((2, len(events.contacts)))
    for end in range(2):
        given[:n] = after if end else before
        hold(start_of(given), n, t, end * duration, inputs)
        call(events.guard_address, given, events.guard_weights, guards[end])
    for k in range(len(events.contacts)):
        if guards[0, k] * guards[1, k] <= 0 or (events.contacts[k] and guards[0, k] < 0):
            return True
    return False


@jit
def redo(
    events: Events,
    given: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    n: int,
    columns: int,
    t: float,
    duration: float,
    steps: int,
    inputs: np.ndarray,
) -> None:
    """Fill `after` with the end of the piece from `before`. Each holds the state and then its slopes."""
    count, width, first = steps * events.repeats, padded(columns), n + 2 + inputs.shape[1]
    x, slopes = after[:n], after[n : n * (width + 1)]
    events.met[0] = True
    if not events.step_address:
        x[:] = np.nan
        return
    _flow(events.step_address, events.step_weights, given, before[:n], x, t, duration, count, inputs)
    slopes[:] = 0.0
    moved, total, earlier = np.zeros(n), slopes.reshape(n, width), before[n : n * (width + 1)].reshape(n, width)
    for c in range(columns):
        start, values, weights, nudge = before[:n].copy(), given.copy(), events.step_weights, NUDGE
        if c < n:
            nudge *= max(abs(start[c]), abs(x[c]), np.abs(before[:n]).max() * 1e-3) or 1.0
            start[c] += nudge
        elif c < n + len(events.free):
            nudge *= events.sizes[c - n]
            values[first + events.free[c - n]] += nudge
        else:
            weights = weights + nudge * events.directions[c - n - len(events.free)]
        _flow(events.step_address, weights, values, start, moved, t, duration, count, inputs)
        for i in range(n):
            partial = (moved[i] - x[i]) / nudge
            if c < n:
                for k in range(columns):
                    total[i, k] += partial * earlier[c, k]
            else:
                total[i, c] += partial


@jit
def _flow(
    address: int,
    weights: np.ndarray,
    given: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    t: float,
    duration: float,
    steps: int,
    inputs: np.ndarray,
) -> None:
    """Each step holds the inputs at their values in its middle."""
    n, h = len(start), duration / steps
    end[:] = start
    for step in range(steps):
        given[:n] = end
        hold(start_of(given), n, t, (step + 0.5) * h, inputs)
        given[n], given[n + 1] = t + step * h, h
        call(address, given, weights, end)
