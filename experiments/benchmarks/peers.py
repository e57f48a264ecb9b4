"""PySINDy and a plain neural ODE. Each gives a `Model`, so that the same estimator of the start scores all methods.

Neither can estimate a hidden state, so their state is the outputs and the outputs' smoothed derivatives.
"""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import sympy
import torch
from scipy.signal import savgol_filter
from torchdiffeq import odeint

import krl_dynamics as krl
from experiments.datasets.trajectories import Benchmark

SMOOTHING, THRESHOLDS = (7, 21, 61), (0.0003, 0.003, 0.03)
HIDDEN, WINDOW, BATCH, LEARNING_RATE = (32, 32), 32, 128, 0.01
BUDGET = 20.0  # For training a neural ODE [CPU-s].


def scores(benchmark: Benchmark, model: krl.Model) -> dict[str, float]:
    """The free-run RMSE on each test; infinite where the model diverges."""

    def score(name: str) -> float:
        alone = replace(benchmark, tests={name: benchmark.tests[name]})
        try:
            return alone.score(partial(krl.predict, model, warmup=benchmark.warmup))[name]
        except krl.RolloutError:
            return math.inf

    return {name: score(name) for name in benchmark.tests}


def sindy(benchmark: Benchmark, library: Sequence[str]) -> tuple[krl.Model, float]:
    """STLSQ's accelerations at the setting with the least free-run training error, and PySINDy's CPU time [s]."""
    import pysindy

    names, dt = _variables(benchmark), _step(benchmark.train[0])
    terms = sympy.lambdify(sympy.symbols(names), [sympy.sympify(term) for term in library])
    # With the coefficients as parameters, every setting shares one compiled model.
    symbols = [[f"c{i}_{j}" for j in range(len(library))] for i in range(len(benchmark.outputs))]
    sums = [" + ".join(f"{c}*({term})" for c, term in zip(row, library, strict=True)) for row in symbols]
    forces, found, began = dict(zip(benchmark.outputs, sums, strict=True)), [], time.process_time()
    for window in SMOOTHING:
        smoother = {"window_length": window, "polyorder": 5}
        columns, targets = [], []
        for run in benchmark.train:
            q = _columns(run, benchmark.outputs)
            v, a = (pysindy.SmoothedFiniteDifference(order=6, d=d, smoother_kws=smoother)(q, dt) for d in (1, 2))
            values = np.column_stack([q, v, *(run[name] for name in _inputs(benchmark))])
            columns.append(np.column_stack(np.broadcast_arrays(*terms(*values.T)))[window:-window])
            targets.append(a[window:-window])
        x, y = np.concatenate(columns), np.concatenate(targets)
        x_size, y_size = (np.sqrt(np.mean(array**2, axis=0)) for array in (x, y))
        for threshold in THRESHOLDS:
            with warnings.catch_warnings(action="ignore"):
                optimizer = pysindy.STLSQ(threshold=threshold, alpha=1e-6).fit(x / x_size, y / y_size)
            found.append(optimizer.coef_ * y_size[:, None] / x_size)
    seconds, models = time.process_time() - began, []
    for coefficients, hold in product(found, ("zero", "cubic") if _inputs(benchmark) else ("zero",)):
        values = dict(zip(np.ravel(symbols).tolist(), coefficients.ravel().tolist(), strict=True))
        model = krl.Model(_masses(benchmark, forces=forces, parameters=values))
        model.hold, model.dt = hold, dt / 2
        models.append(model)
    training = replace(benchmark, tests={"train": benchmark.train})
    return min(models, key=lambda model: scores(training, model)["train"]), seconds


def neural_ode(benchmark: Benchmark, stride: int, budget: float) -> tuple[krl.Model, float]:
    """A network's accelerations after `budget` CPU-seconds of Adam on random windows, and the time taken [s].

    Args:
        stride: A step of RK4 spans this many samples.
    """
    n, dt = len(benchmark.outputs), _step(benchmark.train[0])
    smooth = partial(savgol_filter, window_length=2 * stride + 5, polyorder=5, delta=dt, axis=0)
    rows, accelerations, firsts, offset = [], [], [], 0
    for run in benchmark.train:
        q = _columns(run, benchmark.outputs)
        rows.append(np.column_stack([smooth(q), smooth(q, deriv=1), *(run[name] for name in _inputs(benchmark))]))
        accelerations.append(smooth(q, deriv=2))
        firsts.append(offset + np.arange(len(run) - (WINDOW + 1) * stride))
        offset += len(run)
    model = krl.Model(_masses(benchmark), "force", HIDDEN, sees=_variables(benchmark))
    model.hold, model.dt, network = "linear", dt * stride, model.residual.force
    network.scale_to(np.concatenate(rows), np.concatenate(accelerations).std(axis=0))
    data, starts, generator = torch.tensor(np.concatenate(rows)), np.concatenate(firsts), np.random.default_rng(0)
    t = model.dt * torch.arange(WINDOW + 1, dtype=torch.float64)

    def rate(u: torch.Tensor, now: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        index, share = divmod(now.item() / model.dt, 1)
        between = torch.lerp(u[int(index)], u[int(index) + 1], share)
        return torch.cat([x[:, n:], network(torch.cat([x, between], -1))], -1)

    optimizer, spent = torch.optim.Adam(network.parameters()), 0.0
    began = time.process_time()
    while spent < budget:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 + math.cos(math.pi * spent / budget)) / 2
        windows = data[generator.choice(starts, BATCH) + stride * np.arange(WINDOW + 2)[:, None]]
        x = odeint(partial(rate, windows[..., 2 * n :]), windows[0, :, : 2 * n], t, method="rk4")
        optimizer.zero_grad()
        # Under the logarithm the gradient's size does not depend on the unit, nor fade as the error falls.
        (x[..., :n] - windows[:-1, :, :n]).square().mean().log().backward()
        optimizer.step()
        spent = time.process_time() - began
    return model, spent


def _masses(benchmark: Benchmark, **fields: object) -> krl.System:
    """A unit mass for each output, with no physics."""
    momenta = [f"p_{name}" for name in benchmark.outputs]
    kinetic = " + ".join(f"{p}**2/2" for p in momenta)
    return krl.System(
        coordinates=benchmark.outputs, momenta=momenta, inputs=_inputs(benchmark), hamiltonian=kinetic, **fields
    )


def _inputs(benchmark: Benchmark) -> list[str]:
    return [name for name in benchmark.train[0].channels if name not in benchmark.outputs]


def _variables(benchmark: Benchmark) -> list[str]:
    return [*benchmark.outputs, *(f"{name}_dot" for name in benchmark.outputs), *_inputs(benchmark)]


def _columns(run: krl.Run, names: Sequence[str]) -> np.ndarray:
    return np.column_stack([run[name] for name in names])


def _step(run: krl.Run) -> float:
    return float(np.median(np.diff(run.t)))
