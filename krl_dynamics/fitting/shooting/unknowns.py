"""An iterate's free parameters and weights as one vector."""

import numpy as np

from krl_dynamics.base.graph import Weight
from krl_dynamics.fitting.shooting.iterate import Iterate, groups_of


class Layout:
    """The shared unknowns: free parameters, with one entry for each run where they are per run, then the weights."""

    def __init__(self, iterate: Iterate) -> None:
        parameters, adapting = list(iterate.model.system.parameters.values()), iterate.adapting
        wanted = [name in adapting if adapting else not iterate.frozen for name in iterate.model.system.parameters]
        free = tuple(i for i, p in enumerate(parameters) if wanted[i] and not p.fixed and p.min < p.max)
        self.groups = [] if adapting else groups_of(iterate.model)
        weights = tuple(Weight(group.name, iterate.weights[group.name].shape) for group in self.groups)
        self.unknowns = free, weights
        runs = len(iterate.theta)
        self.owner = np.array([i for i in free for _ in range(runs if parameters[i].per_run else 1)], dtype=int)
        self.names = [list(iterate.model.system.parameters)[i] for i in self.owner]
        self.physical = len(self.owner)
        edges = self.physical + np.cumsum([0, *(iterate.weights[weight.name].size for weight in weights)])
        self.slices = {weight.name: slice(*edges[i : i + 2]) for i, weight in enumerate(weights)}
        self.size = int(edges[-1])
        # For each run, the unknown behind each of a sweep's columns after the start's.
        per_run = np.array([parameters[i].per_run for i in free], dtype=int)
        first = np.searchsorted(self.owner, free)
        self.columns = np.array([np.r_[first + run * per_run, self.physical : self.size] for run in range(runs)], int)
        self.lower, self.upper = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        self.lower[: self.physical] = [parameters[i].min for i in self.owner]
        self.upper[: self.physical] = [parameters[i].max for i in self.owner]
        for group in self.groups:
            self.lower[self.slices[group.name]] = group.floor if iterate.length else group.first_floor
        self.initial = np.array([parameters[i].value for i in self.owner])

    def vector(self, iterate: Iterate, weights: dict[str, np.ndarray] | None = None) -> np.ndarray:
        free = self.unknowns[0]
        result = np.empty(self.size)
        result[self.columns[:, : len(free)]] = iterate.theta[:, free]
        for name, place in self.slices.items():
            result[place] = (weights or iterate.weights)[name].ravel()
        return result

    def assign(self, iterate: Iterate, vector: np.ndarray) -> Iterate:
        free = self.unknowns[0]
        theta = iterate.theta.copy()
        theta[:, free] = vector[self.columns[:, : len(free)]]
        weights = {name: vector[place].reshape(iterate.weights[name].shape) for name, place in self.slices.items()}
        return iterate.but(theta=theta, **{"weights": iterate.weights | weights} if weights else {})
