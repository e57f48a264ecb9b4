"""A trial's free parameters and weights as one vector."""

import numpy as np

from krl_dynamics.base.graph import Weight
from krl_dynamics.fitting.trial import Trial

# At a gain of zero the damping's shape has no effect, and a viscous term in the formula leaves the gain no reason to
# grow. So it is held above zero on the first windows.
FIRST_GAIN = 0.03


class Layout:
    """The shared unknowns: free parameters, with one entry for each run where they are per run, then the weights."""

    def __init__(self, trial: Trial) -> None:
        parameters = list(trial.model.system.parameters.values())
        free = tuple(i for i, p in enumerate(parameters) if not p.fixed and p.min < p.max)
        weights = tuple(Weight(name, tuple(w.shape)) for name, w in trial.model.residual.named_parameters())
        self.unknowns = free, weights
        runs = len(trial.theta)
        self.owner = np.array([i for i in free for _ in range(runs if parameters[i].per_run else 1)], dtype=int)
        self.physical = len(self.owner)
        sizes = [int(np.prod(weight.shape)) for weight in weights]
        edges = self.physical + np.cumsum([0, *sizes])
        self.slices = {weight.name: slice(*edges[i : i + 2]) for i, weight in enumerate(weights)}
        self.size = int(edges[-1])
        # For each run, the unknown behind each of a sweep's columns after the start's.
        per_run = np.array([parameters[i].per_run for i in free], dtype=int)
        first = np.searchsorted(self.owner, free)
        self.columns = np.array([np.r_[first + run * per_run, self.physical : self.size] for run in range(runs)], int)
        self.lower, self.upper = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        self.lower[: self.physical] = [parameters[i].min for i in self.owner]
        self.upper[: self.physical] = [parameters[i].max for i in self.owner]
        if "gain" in self.slices:
            self.lower[self.slices["gain"]] = 0 if trial.length else FIRST_GAIN
        self.initial = np.array([parameters[i].value for i in self.owner])

    def vector(self, trial: Trial, weights: dict[str, np.ndarray] | None = None) -> np.ndarray:
        free = self.unknowns[0]
        result = np.empty(self.size)
        result[self.columns[:, : len(free)]] = trial.theta[:, free]
        for name, place in self.slices.items():
            result[place] = (weights or trial.weights)[name].ravel()
        return result

    def assign(self, trial: Trial, vector: np.ndarray) -> Trial:
        free = self.unknowns[0]
        theta = trial.theta.copy()
        theta[:, free] = vector[self.columns[:, : len(free)]]
        weights = {name: vector[place].reshape(trial.weights[name].shape) for name, place in self.slices.items()}
        return trial.but(theta=theta, weights={**trial.weights, **weights})
