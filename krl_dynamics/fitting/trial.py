"""A model part-way through a fit, and its simulation over windows."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch

from krl_dynamics.base.graph import Node, Weight
from krl_dynamics.base.threads import spread
from krl_dynamics.dynamics.equations import Equations
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting import lockstep, sweep
from krl_dynamics.fitting.record import Record
from krl_dynamics.fitting.relevance import WeightPrior
from krl_dynamics.fitting.slopes import kernel_for, ramped_rates
from krl_dynamics.fitting.windows import Windows
from krl_dynamics.simulation.job import steps_in

Result = TypeVar("Result")
Unknowns = tuple[tuple[int, ...], tuple[Weight, ...]]
CHUNK_NUMBERS = 400_000  # The size of the pieces in which a Jacobian is made and reduced.


@dataclass(frozen=True, eq=False)
class Pass:
    """What `sweep` gives for some windows."""

    windows: Windows
    seen: np.ndarray
    errors: np.ndarray
    jacobian: np.ndarray
    squares: np.ndarray
    local: np.ndarray


@dataclass(frozen=True, eq=False)
class Trial:
    """Values for a model's unknowns, with the record that they are fitted to.

    A window starts from a point of the system's chart: its coordinates and velocities, or a rates system's state.
    """

    model: Model  # Gives the structure alone, unless it holds the user's own module, which keeps its weights.
    record: Record
    theta: np.ndarray  # (runs, parameters)
    weights: dict[str, np.ndarray]
    dt: float
    sigma: np.ndarray  # (channel,) the size of the errors
    points: np.ndarray  # (sample, state) the chart's point as last fitted; NaN where it is not known
    floor: np.ndarray  # (channel,) their size on the shortest windows
    prior: WeightPrior
    length: float = 0.0  # The windows' length [s] when it was last fitted.
    formula: "Trial | None" = None  # What its network must not fall behind over a moment; see `Ladder`.

    @classmethod
    def of(cls, model: Model, record: Record, dt: float) -> "Trial":
        theta = np.tile(np.array(list(model.values.values())), (len(record.edges) - 1, 1))
        points = np.broadcast_to(np.nan, (len(record.t), len(model.system.state)))
        weights = {name: array.copy() for name, array in model.weights().items()}
        return cls(model, record, theta, weights, dt, record.spread, points, record.spread, WeightPrior.around(weights))

    def but(self, **changes: Any) -> "Trial":
        changed = replace(self, **changes)
        if "counts" in vars(self) and changed.dt == self.dt and changed.record.t is self.record.t:
            vars(changed)["counts"] = self.counts
        return changed

    @cached_property
    def counts(self) -> np.ndarray:
        """The steps from each sample to the next."""
        return steps_in(self.record.gaps, self.dt)

    @property
    def states(self) -> int:
        return len(self.model.system.state)

    def simulate(self, windows: Windows, starts: np.ndarray) -> Pass:
        """Run the windows from `starts`. `seen` holds the channels, then the chart's point."""
        parts = self.map(lambda part: part, windows, starts, None)
        arrays = ("seen", "errors", "jacobian", "squares", "local")
        return Pass(windows, *(np.concatenate([getattr(part, name) for part in parts]) for name in arrays))

    def map(
        self,
        reduce: Callable[[Pass], Result],
        windows: Windows,
        starts: np.ndarray,
        unknowns: Unknowns | None,
        scale: np.ndarray | None = None,
        emphasis: np.ndarray | None = None,
    ) -> list[Result]:
        """Sweep the windows in chunks over the cores, with derivatives unless `unknowns` is None, and reduce each.

        The chunks do not depend on the number of cores, and so neither does the result. Where parameters differ by
        run, a chunk holds one run.
        """
        equations, record, n = self.model.equations, self.record, self.states
        observed = [equations.signal(name) for name in record.channels] + ([] if unknowns else chart_point(equations))
        if not self.model.compilable:
            assert not any(unknowns or ()), "A module's weights are fitted by an Apprentice."
            stress = (1 if scale is None else scale) * (1 if emphasis is None else emphasis[windows.samples()])
            run = self.model, record, self.counts, self.theta, windows, starts, observed
            return [reduce(Pass(windows, *lockstep.sweep(*run, np.asarray(stress), unknowns is not None)))]
        kernels = [
            kernel_for(equations, nodes, unknowns)
            for nodes in (equations.mechanics.chart, ramped_rates(equations), observed)
        ]
        columns, channels = kernels[1].outputs // n - 1, len(record.channels)
        fixed: tuple = (
            tuple(kernel.address for kernel in kernels),
            tuple(kernel.pack(self.weights) for kernel in kernels),
            *(sweep.A, sweep.C, record.t, self.counts, record.inputs, record.y, record.periodic),
            np.ones(channels) if scale is None else scale,
        )
        runs, offsets = record.run_of[windows.first], windows.offsets
        factors = np.ones((1, channels)) if emphasis is None else emphasis
        total = int(offsets[-1])
        pieces = 1 if total < 600 else 2 * -(-total * channels * max(columns, 8) // (2 * CHUNK_NUMBERS))
        label = (offsets[:-1] + offsets[1:]) * pieces // (2 * total)
        if any(parameter.per_run for parameter in self.model.system.parameters.values()):
            label = label * len(record.edges) + runs
        edges = np.r_[0, np.flatnonzero(np.diff(label)) + 1, len(windows)]

        def one(part: slice) -> Result:
            some, rows = windows[part], offsets[part.stop] - offsets[part.start]
            outputs = (
                np.full((rows, len(observed)), np.nan),
                np.zeros((rows, channels)),
                np.zeros((rows * channels, columns)),
                np.zeros((len(some), channels)),
                np.zeros((len(some), n, columns + 1)),
            )
            given = some.first, some.last, np.array(starts[part], order="C"), self.theta[runs[part]], factors
            arguments: tuple = *fixed, *given, *outputs
            sweep.sweep(*arguments)
            with np.errstate(all="ignore"):
                return reduce(Pass(some, *outputs))

        shares = spread(lambda low, high: [one(slice(*edges[i : i + 2])) for i in range(low, high)], len(edges) - 1)
        return [result for share in shares for result in share]

    def arguments(self, samples: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The rows that a kernel from `kernel_for` takes, for states `x` at some samples."""
        record = self.record
        clock = np.column_stack([record.t[samples], np.full(len(samples), self.dt)])
        return np.hstack([x, clock, record.inputs[samples, 0], self.theta[record.run_of[samples]]])

    def evaluate(self, nodes: list[Node], samples: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The nodes' values, shape (samples, nodes)."""
        if not self.model.compilable:
            return lockstep.evaluate(self.model, nodes, self.arguments(samples, x)).numpy(force=True)
        kernel = kernel_for(self.model.equations, nodes, None)
        return kernel(self.arguments(samples, x), kernel.pack(self.weights))

    def states_at(self, samples: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The states for points of the chart."""
        return self.evaluate(self.model.equations.mechanics.chart, samples, points)

    def to_model(self) -> Model:
        """A frozen model with these values. A parameter that differs by run takes its mean."""
        model = copy.deepcopy(self.model)
        values = np.clip(self.theta.mean(axis=0), self.theta.min(axis=0), self.theta.max(axis=0))
        model.system = model.system.with_values(dict(zip(model.values, values, strict=True)))
        varying = zip(model.values, self.theta.T, strict=True)
        model.variation = {name: float(own.std(ddof=1)) for name, own in varying if np.ptp(own)}
        if model.compilable:
            model.residual.load_state_dict({name: torch.tensor(array) for name, array in self.weights.items()})
        model.hold, model.dt = self.record.hold, float(self.dt)
        model.noise = dict(zip(self.record.channels, self.sigma.tolist(), strict=True))
        known = self.points[np.isfinite(self.points).all(axis=1)]
        if len(known):
            names = [*chart_names(model), *model.system.inputs]
            columns = [*known.T, *self.record.inputs[:, 0].T]
            model.region = {name: (float(c.min()), float(c.max())) for name, c in zip(names, columns, strict=True)}
        return model.requires_grad_(False)


def chart_point(equations: Equations) -> list[Node]:
    """The inverse of the chart: the point for a state."""
    mechanics, n = equations.mechanics, len(equations.system.coordinates)
    return mechanics.x if mechanics.chart is mechanics.x else [*mechanics.x[:n], *mechanics.flow[:n]]


def chart_names(model: Model) -> tuple[str, ...]:
    """What the entries of a chart's point are."""
    mechanics, system = model.equations.mechanics, model.system
    return system.state if mechanics.chart is mechanics.x else (*system.coordinates, *system.velocities)
