"""A linear ARX model: the usual black box of system identification."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from experiments.datasets.trajectories import Benchmark
from krl_dynamics import Run

ORDERS = (1, 2, 3, 4, 6)


def fitted(benchmark: Benchmark, inputs: Sequence[str]) -> Callable[[Run], dict[str, np.ndarray]]:
    """A predictor for `Benchmark.score`, of the order whose free runs follow the training runs best."""
    names, outputs = [*benchmark.outputs, *inputs], len(benchmark.outputs)
    dt = float(np.median(np.diff(benchmark.train[0].t)))
    tables = [_resampled(run, names, dt)[1] for run in benchmark.train]
    predictors = []
    for order in ORDERS:
        rows = [(table, k) for table in tables for k in range(order, len(table))]
        design = np.array([_regressors(table, k, order, outputs) for table, k in rows])
        weights = np.linalg.lstsq(design, np.array([table[k, :outputs] for table, k in rows]))[0]
        predictors.append(partial(_free_run, names=names, dt=dt, order=order, weights=weights))
    training = replace(benchmark, tests={"train": benchmark.train})
    with np.errstate(all="ignore"):
        return min(predictors, key=lambda predict: np.nan_to_num(training.score(predict)["train"], nan=np.inf))


def _resampled(run: Run, names: Sequence[str], dt: float) -> tuple[np.ndarray, np.ndarray]:
    t = np.arange(run.t[0], run.t[-1] + dt / 2, dt)
    return t, np.column_stack([np.interp(t, run.t, run[name]) for name in names])


def _regressors(table: np.ndarray, k: int, order: int, outputs: int) -> np.ndarray:
    return np.r_[table[k - order : k].ravel(), table[k, outputs:], 1.0]


def _free_run(run: Run, names: Sequence[str], dt: float, order: int, weights: np.ndarray) -> dict[str, np.ndarray]:
    (t, table), outputs = _resampled(run, names, dt), weights.shape[1]
    for k in np.flatnonzero(np.isnan(table[:, 0])):
        table[k, :outputs] = _regressors(table, k, order, outputs) @ weights if k >= order else table[k - 1, :outputs]
    return {name: np.interp(run.t, t, column) for name, column in zip(names[:outputs], table.T, strict=False)}
