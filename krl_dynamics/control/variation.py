"""How an environment's model differs from one episode to the next."""

from collections.abc import Sequence

import numpy as np

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Node, depends_on
from krl_dynamics.control.planning.curvature import clip
from krl_dynamics.control.problem import Problem, mentioned
from krl_dynamics.control.task import Distribution, Task
from krl_dynamics.simulation.sampled import depth

FAR = 5.0  # Standard deviations. The record of past inputs covers a dead time that is drawn this far out.


def with_noise_of_fit(problem: Problem) -> Task:
    """The task, with the process and sensor noise that a fit found wherever the task gives none."""
    model, task = problem.model, problem.task
    if model.posterior is None:
        raise KRLError(
            "uncertainty=True needs a fitted model, and this one holds no posterior. Use fit.model, or give the task "
            "randomize and process_noise."
        )
    sensed = {name for text in problem.observed if text not in task.noise for name in mentioned(text)}
    noise = {name: float(size) for name, size in model.sensor_noise.items() if name in sensed}
    gusts = {name: float(size) for name, size in model.process_noise.items() if size}
    return task.replace(noise=noise | task.noise, process_noise=gusts | task.process_noise)


class Variation:
    """The parameters of an episode: as the task draws them, and the others from a fit's posterior if asked.

    Attributes:
        draws: What to draw for `parameters`.
        factor: Shape (parameter, rank): F, where F·Fᵀ is the covariance that is added.
        durations: The dead times [s], or None if they vary.
        depth: How many periods back the longest of them reaches.
    """

    def __init__(self, problem: Problem, posterior: bool) -> None:
        model, self.own, names = problem.model, problem.parameters, list(problem.system.parameters)
        covariance = np.diag([model.variation.get(name, 0.0) ** 2 * posterior for name in names])
        if posterior and model.posterior:
            places = [names.index(name) for name in model.posterior.names]
            covariance[np.ix_(places, places)] += model.posterior.covariance
        sizes = np.sqrt(np.diag(covariance)) * [name not in problem.task.randomize for name in names]
        free = np.flatnonzero(sizes)
        levels, axes = np.linalg.eigh(covariance[np.ix_(free, free)] / np.outer(sizes[free], sizes[free]))
        self.factor = np.zeros((len(names), len(free)))
        self.factor[free] = sizes[free, None] * axes * np.sqrt(np.maximum(levels, 0))
        self.draws = [*self.own, *[Distribution(0.0, 1.0, normal=True)] * len(free)]

        offset, scale, normal, low, high = np.reshape(self.own, (-1, 5)).T
        ends = offset + np.array([-FAR * (normal * scale + sizes), np.where(normal, FAR, 1) * scale + FAR * sizes])
        eq = problem.equations
        varying = [eq.theta[i] for i, name in enumerate(names) if sizes[i] or name in problem.task.randomize]
        fixed = not depends_on([delay.duration for delay in eq.delays], varying)
        self.durations = problem.dead_times.tolist() if fixed else None
        self.depth = problem.depth if fixed else depth(eq, np.clip(ends, low, high), problem.task.dt)

    def parameters(self, drawn: Sequence[Node]) -> list[Node]:
        """The parameters, from a value for each of `draws`."""
        theta, normals = list(drawn[: len(self.own)]), np.array(drawn[len(self.own) :])
        for i in np.flatnonzero(self.factor.any(1)):
            bounds = max(self.own[i].low, -1e300), min(self.own[i].high, 1e300)
            theta[i] = clip(theta[i] + self.factor[i] @ normals, *bounds)
        return theta
