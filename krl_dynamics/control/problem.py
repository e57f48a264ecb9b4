"""A task bound to a model: its formulas as graph nodes, and its limits as arrays."""

import itertools
import math
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from krl_dynamics.base.arrays import to_numpy
from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.formula import names_in, parse_formula
from krl_dynamics.base.graph import Node, Program, apply, evaluate, variable, variables
from krl_dynamics.base.graph.formulas import wrap
from krl_dynamics.base.graph.node import substitute
from krl_dynamics.control.compiled import LANES, Compiled
from krl_dynamics.control.states import state_of
from krl_dynamics.control.task import Distribution, Task
from krl_dynamics.control.tasks import load_task
from krl_dynamics.dynamics.model import Model
from krl_dynamics.simulation.compiled.steps import explicit_step

TaskSource = Task | str | os.PathLike[str]


class Problem:
    """Nodes are in the equations' `t`, `x`, `u` and `theta`, and in `references`.

    Attributes:
        low, high, rest, reach: By input: its limits, its value nearest to zero, and its greatest change in a step.
        levels: Shape (actions, input): the discrete actions, or None.
        start: The distribution of each state or velocity that an episode's start names.
        parameters: The distribution of each of the system's parameters.
    """

    def __init__(self, model: Model, task: TaskSource) -> None:
        model = getattr(model, "model", model)  # A fit stands for its model.
        if not isinstance(model, Model):
            raise KRLError(f"Expected a Model, such as fit.model or krl.load(path); got {type(model).__name__}.")
        self.model, self.task = model, load_task(task)
        self.equations, self.system, task = model.equations, model.system, self.task
        self._check_names()
        self.theta = np.array(list(model.values.values()))
        self.low, self.high = np.array([task.limits[name] for name in self.system.inputs]).T.copy()
        self.rest = np.clip(0.0, self.low, self.high)
        self.reach = np.array([task.rate_limits.get(name, math.inf) * task.dt for name in self.system.inputs])
        choices = [task.actions.get(name, task.limits[name][:1]) for name in self.system.inputs]
        self.levels = np.array(list(itertools.product(*choices))) if task.actions else None
        self.angles = np.array([name in self.system.angles for name in self.system.state])

        self.references = variables("reference", len(task.reference))
        self.scheduled = [
            evaluate(parse_formula(text, ["t"], f"the reference {name}"), {"t": self.equations.t})
            for name, text in task.reference.items()
        ]
        self.cost = self.formula(task.cost, "the cost")
        self.terminal_cost = self.formula(task.terminal_cost or "0", "the terminal cost")
        self.termination = self.formula(task.termination or "0", "the termination")
        self._termination_cost = self.formula(task.termination_cost or "0", "the termination cost")
        self.observed = task.observations or (*self._usual_observations(), *task.reference)
        self.observations = [self.formula(text, "an observation") for text in self.observed]
        for name in task.noise:
            sensed = [name for text in self.observed for name in (text, *sorted(names_in(parse_formula(text))))]
            check_choice("noisy observation or variable", name, dict.fromkeys(sensed))
        self.start = task.start or self._usual_start()
        self.parameters = [self._parameter(name) for name in self.system.parameters]

    def formula(self, text: str, where: str, extra: Mapping[str, Node] | None = None) -> Node:
        """The node of a formula in the system's names, `energy` and the references."""
        scope = dict(zip(self.task.reference, self.references, strict=True))
        if self.equations.energy is not None and "energy" not in self.equations.names:
            scope.setdefault("energy", self.equations.energy)
        return self.equations.formula(text, where, {**scope, **(extra or {})})

    def ending(self, left: Node, worst: Node) -> Node:
        """What it costs to terminate with that many steps left, where a step may cost as much as `worst`."""
        return self._termination_cost if self.task.termination_cost else apply("max", self.cost, worst) * left

    def at(self, nodes: Sequence[Node], t: Node, x: Sequence[Node], u: Sequence[Node]) -> list[Node]:
        """The nodes at a time, state and input, with the task's own references."""
        return self.equations.at(substitute(nodes, dict(zip(self.references, self.scheduled, strict=True))), t, x, u)

    def compile(self, name: Hashable, build: Callable[[], Any], lanes: int = LANES) -> Compiled:
        """The program that `build` gives the inputs and outputs of, compiled once for this task and structure."""
        return Compiled(self.model, (name, repr(self.task), *self.start), build, lanes)

    def evaluator(self, nodes: Sequence[Node]) -> Compiled:
        """The nodes as a function of (x, t, u, theta), with the task's own references."""
        eq = self.equations
        return Compiled(
            self.model,
            (tuple(nodes), tuple(self.scheduled)),
            lambda: ([*eq.x, eq.t, *eq.u, *eq.theta], self.at(nodes, eq.t, eq.x, eq.u)),
        )

    def advance(self, x: np.ndarray, t: Any, u: np.ndarray, substeps: int, steps: int = 1) -> np.ndarray:
        """The states, shape (rows, state), some control periods later under held inputs."""
        h, n = self.task.dt * steps / substeps, x.shape[-1]
        return self._substep(x, t, u, self.theta, h, times=substeps, carried=n + 1)[:, :n]

    def states(self, names: Sequence[str]) -> Compiled:
        """The state as a function of (those states or velocities, t, u, theta)."""
        eq, values = self.equations, variables("named", len(names))
        return Compiled(
            self.model,
            ("states", *names),
            lambda: ([*values, eq.t, *eq.u, *eq.theta], state_of(eq, dict(zip(names, values, strict=True)))),
        )

    def reference_at(self, t: np.ndarray) -> np.ndarray:
        """The task's references, shape (time, reference)."""
        return self._schedule(t)

    def nearest(self, u: np.ndarray) -> int:
        """The number of the discrete action that is nearest to an input."""
        return int(np.abs(self.levels - u).sum(-1).argmin())

    def offset(self, x: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """x − origin, shape (..., state), with each angle the short way round."""
        gap = x - origin
        return gap - math.tau * self.angles * np.round(gap / math.tau)

    def __reduce__(self) -> tuple[Any, ...]:
        return Problem, (self.model, self.task)  # Nodes and machine code cannot be copied, but can be made again.

    @cached_property
    def _schedule(self) -> Program:
        return Program([self.equations.t], self.scheduled)

    @cached_property
    def _substep(self) -> Compiled:
        eq, h = self.equations, variable("h")
        return Compiled(
            self.model,
            "substep",
            lambda: ([*eq.x, eq.t, *eq.u, *eq.theta, h], [*explicit_step(eq, eq.t, eq.x, eq.u, h), eq.t + h]),
        )

    def _check_names(self) -> None:
        system, task = self.system, self.task
        if not system.inputs:
            raise KRLError(f"The system {system.name!r} has no inputs to control. List some, and use them in a force.")
        for name in (*task.limits, *task.rate_limits):
            check_choice("input", name, system.inputs)
        for name in system.inputs:
            if name not in task.limits:
                raise KRLError(f"The task has no limits for the input {name!r}. Give some; (0, 0) holds it at zero.")
        for name in task.start:
            check_choice("start variable", name, [*system.state, *system.velocities])
        for name in task.randomize:
            check_choice("parameter", name, system.parameters)
        for name in task.reference:
            if name in self.equations.names:
                raise KRLError(f"The reference {name!r} has the name of one of the system's variables. Rename it.")

    @property
    def motion(self) -> tuple[str, ...]:
        """The names that settle the state: coordinates and velocities, or the state's own."""
        return (*self.system.coordinates, *self.system.velocities) if self.system.mechanical else self.system.state

    def _usual_observations(self) -> list[str]:
        angles = self.system.angles
        return [
            text for name in self.motion for text in ((f"cos({name})", f"sin({name})") if name in angles else [name])
        ]

    def _usual_start(self) -> dict[str, Distribution]:
        """Any angle, the middle half of what a fit saw of the other positions, and a gentle speed."""
        start = {}
        for name in self.motion:
            low, high = self.model.region.get(name, (-2.0, 2.0))
            middle, half = (low + high) / 2, (high - low) / 4
            if name in self.system.angles:
                middle, half = 0.0, math.pi
            elif name in self.system.velocities:
                middle, half = 0.0, min(half, 1.0)
            start[name] = Distribution(middle - half, 2 * half)
        return start

    def _parameter(self, name: str) -> Distribution:
        parameter = self.system.parameters[name]
        drawn = self.task.randomize.get(name, Distribution(parameter.value))
        if drawn.offset < parameter.min or drawn.offset + drawn.scale * (not drawn.normal) > parameter.max:
            raise KRLError(
                f"The task draws {name!r} beyond its bounds [{parameter.min:g}, {parameter.max:g}]. Narrow the range."
            )
        return drawn._replace(low=parameter.min, high=parameter.max)


def difference(problem: Problem, x: Sequence[Node], origin: Sequence[Node]) -> list[Node]:
    """x − origin, with each angle the short way round. Entries past the state's are plain."""
    periodic = itertools.chain(problem.angles, itertools.repeat(False))
    return [wrap(a - b) if angle else a - b for a, b, angle in zip(x, origin, periodic, strict=False)]


def checked_vector(value: Any, what: str, names: Sequence[str]) -> np.ndarray:
    """A user's state, input or reading: shape (names,), and finite."""
    array = to_numpy(value, what)
    if array.size != len(names) or array.ndim > 1:
        raise KRLError(f"Expected {what} to hold {list(names)}, shape ({len(names)},); got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise KRLError(f"Expected finite numbers for {what}; got {array}. Check where it comes from.")
    return array.reshape(-1)
