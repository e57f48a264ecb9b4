"""What an exporter writes: one step of a model as a graph program, with the numbers that it reads."""

import warnings
from collections.abc import Sequence

import numpy as np

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Node, Program, constant, depends_on
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.compiled.steps import explicit_step
from krl_dynamics.simulation.request import checked_positive

MAX_SUBSTEPS = 64


class Step:
    """`substeps` equal steps of RK4 over `dt` [s], with the input held."""

    model: Model
    weights: dict[str, np.ndarray]
    dt: float
    substeps: int
    after: list[Node]  # The next state.
    timed: bool  # Whether that depends on the time, which is then a third input.

    def __init__(self, model: Model, dt: float | None, substeps: int) -> None:
        if not isinstance(model, Model):
            hint = " For a fit, export fit.model." if hasattr(model, "model") else ""
            raise KRLError(f"Cannot export a {type(model).__name__}, only a dynamics Model.{hint}")
        if not model.compilable:
            own = model.residual.get_submodule(model.blueprint.parts[-1].name)
            raise KRLError(
                f"Cannot export the residual {type(own).__name__}: it is your own nn.Module. "
                "Fit a built-in network in its place, such as residual='force'."
            )
        if dt is None and model.dt is None:
            raise KRLError("This model was not fitted, so it has no step of its own. Give dt, in seconds.")
        if not isinstance(substeps, int | np.integer) or not 1 <= substeps <= MAX_SUBSTEPS:
            raise KRLError(f"substeps must be a whole number from 1 to {MAX_SUBSTEPS}; got {substeps!r}.")
        self.model, self.weights, self.substeps = model, model.weights(), int(substeps)
        self.dt = checked_positive("dt", model.dt if dt is None else dt)
        for name, array in self.weights.items():
            if not np.isfinite(array).all():
                raise KRLError(f"Cannot export: the weights {name!r} are not finite. Fit the model again.")
        h, equations = self.dt / self.substeps, model.equations
        if model.dt is not None and h > 1.001 * model.dt:
            warnings.warn(
                f"The model was fitted with steps of {model.dt:.3g} s, and may be less accurate with {h:.3g} s. "
                f"{np.ceil(self.dt / model.dt - 1e-3):.0f} substeps would match the fit.",
                stacklevel=3,
            )
        self.after = equations.x
        for i in range(self.substeps):
            self.after = explicit_step(equations, equations.t + i * h, self.after, equations.u, constant(h))
        self.timed = depends_on(self.after, [equations.t])

    def program(self, outputs: Sequence[Node]) -> Program:
        """The outputs as a program of t, x, u and the parameters."""
        equations = self.model.equations
        return Program([equations.t, *equations.x, *equations.u, *equations.theta], outputs)

    def description(self) -> list[str]:
        """Lines for whoever opens the file. They hold users' text as it is."""
        system, count = self.model.system, f"{self.substeps} equal steps" if self.substeps > 1 else "one step"
        return [
            f"System: {system.name}",
            f"Residual: {self.model.structure}",
            f"Step: {self.dt!r} s, as {count} of Runge-Kutta 4 (the 3/8 rule) with the input held",
            f"State x: {', '.join(system.state)}",
            f"Inputs u: {', '.join(system.inputs) or 'none'}",
            *(["Time t: at the start of the step, in seconds"] if self.timed else []),
        ]
