"""Setting up a simulation from a few words: inputs as formulas, and starts from a log or at one energy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.analysis.track import with_values
from krl_dynamics.base.errors import KRLError, check_choice, listing
from krl_dynamics.base.formula import parse_formula
from krl_dynamics.base.graph import Program, evaluate, variable
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model

MAX_ROWS = 10_000
INPUT_TOLERANCE = 1e-5  # Of an input's largest value.
MAX_INPUT_SAMPLES = 500_000


def values_of(text: str, where: str) -> np.ndarray:
    """One number such as "pi/2", a list "1, 2, 3", or a range "first:last:count"."""

    def number(part: str) -> float:
        return evaluate(parse_formula(part, (), where), {}).value

    if ":" not in text:
        listed = np.array([number(part) for part in text.split(",")])
        return listed.reshape(()) if len(listed) == 1 else listed
    parts = [number(part) for part in text.split(":")]
    if len(parts) != 3 or not parts[2].is_integer() or not 1 <= parts[2] <= MAX_ROWS:
        raise KRLError(f"In {where}, write a range as first:last:count, with a whole count from 1 to {MAX_ROWS:,}.")
    values = np.linspace(parts[0], parts[1], int(parts[2]))
    return np.where(np.abs(values) < 1e-15 * np.abs(values).max(), 0, values)  # A range through zero meets it exactly.


def inputs_over(
    model: Model, t: np.ndarray, formulas: Mapping[str, str], run: Run | None = None
) -> tuple[np.ndarray, np.ndarray, str]:
    """Times that include `t`, the inputs at them, shape (time, input), and the hold to use.

    An input is a formula in `t`, or a channel of a run whose times are `t`, or else zero.
    """
    system, now = model.system, variable("t")
    for name in formulas:
        check_choice("input", name, system.inputs)
    logged = [name for name in system.inputs if run is not None and name in run]
    parsed = [parse_formula(formulas.get(name, "0"), ["t"], f"the input {name}") for name in system.inputs]
    function = Program([now], [evaluate(expression, {"t": now}) for expression in parsed])
    varying = now in function.nodes
    if run is None or not logged:
        t = _resolved(function, t) if varying else t
        return t, function(t), "linear" if varying else "zero"
    if varying or formulas.keys() & logged:
        raise KRLError(f"The log gives {listing(logged)}. Beside that, --input can only hold another input constant.")
    from krl_dynamics.fitting.states import inputs_of  # Here, so that a rollout does not wait for the fitter.

    return t, function(t) + inputs_of(model, run), model.hold


def _resolved(function: Program, t: np.ndarray) -> np.ndarray:
    """The times `t` and as many more as a linear hold needs to follow the inputs, jumps included."""
    span = t[-1] - t[0]
    probes = t[0] + span * (np.arange(100_000) * 0.6180339887498949 % 1)  # Uneven, so that no period can hide.
    probes.sort()
    while len(t) <= MAX_INPUT_SAMPLES:
        at = np.r_[probes, t[:-1] + 0.45 * np.diff(t)]
        known, wanted = function(t), function(at)
        for times, values in ((t, known), (at, wanted)):
            if len(bad := times[~np.isfinite(values).all(-1)]):
                raise KRLError(f"An input's formula is not finite at t = {bad.min():.6g} s. Guard it with where().")
        held = np.column_stack([np.interp(at, t, column) for column in known.T])
        off = (np.abs(held - wanted) > INPUT_TOLERANCE * np.abs(wanted).max(0)).any(-1)
        split = np.unique(np.searchsorted(t, at[off], side="right").clip(1, len(t) - 1))
        split = split[t[split] - t[split - 1] > 1e-10 * span]
        if not len(split):
            return t
        t = np.insert(t, split, (t[split - 1] + t[split]) / 2)
    raise KRLError(f"The inputs vary too fast to follow with {MAX_INPUT_SAMPLES:,} samples. Simulate a shorter time.")


def logged_start(model: Model, run: Run, parameters: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The coordinates and velocities, or the states, that a run's first measurements point to."""
    from krl_dynamics.fitting.predict import predict

    system = model.system
    opening = run[:100]
    prediction = predict(with_values(model, {name: value.mean() for name, value in parameters.items()}), opening)
    if not np.isfinite(prediction.x[0]).all():
        raise KRLError("The log's first row has no measurement to start from. Trim it with --between, or give --start.")
    names = [*system.coordinates, *system.velocities] if system.mechanical else system.state
    return {name: prediction[name][0] for name in names}


def state_at_energy(model: Model, energy: float, adjust: str, /, **values: Any) -> Tensor:
    """As `model.state(**values)`, with the variable `adjust` raised from its value until the energy is `energy`."""
    system = model.system
    check_choice("variable to adjust", adjust, [*system.state, *system.velocities])
    model.state(**values)  # Checks the names and the shapes.
    given = {adjust: 0.0, **values}
    least, *others = np.broadcast_arrays(*(np.asarray(value, dtype=float) for value in given.values()))

    @torch.no_grad()
    def excess(*columns: np.ndarray) -> np.ndarray:
        named = dict(zip(given, np.broadcast_arrays(*columns), strict=True))
        u = np.stack([named.get(name, 0 * named[adjust]) for name in system.inputs], -1) if system.inputs else None
        parameters = {name: value for name, value in named.items() if name in system.parameters}
        return model.energy(model.state(**named), named.get("t", 0.0), u, parameters).numpy() - energy

    from scipy.optimize.elementwise import bracket_root, find_root  # Here, so that a plain start does not wait for it.

    bracket = bracket_root(excess, least, least + 1e-3, xmin=least, args=tuple(others), maxiter=60)
    root = find_root(excess, bracket.bracket, args=tuple(others))
    if len(failed := np.flatnonzero(~root.success)):
        raise KRLError(
            f"No value of {adjust} gives the energy {energy:g} in row {failed[0]}, which starts with "
            f"{np.ravel(excess(least, *others))[failed[0]] + energy:.6g}. Change the start or the energy."
        )
    return model.state(**{**given, adjust: root.x})
