"""The paper's five problems whose domain model is a formula."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import sympy
import torch
from torch import Tensor

import krl_dynamics as krl
from experiments.datasets import oscillators, tables
from experiments.paper.problem import Problem

PEND, SPRING = ["2*p", "-3*sin(q)"], ["2*p", "-2*q"]
UTILITY, UTILITY_START = "a + b*(1 - exp(-ltv/100))", {"a": 0.0, "b": 1.0}


def weather(seed: int) -> Problem:
    """The reaction front, with the publishers' parameters for each profile. Each seed tests on its own fold."""
    table = tables.weather()
    table = replace(table, x=table.x.join(tables.weather_profiles(), on="location"))
    front = ["c0/(1 + (c0 - cx0)/cx0*exp(gk*depth))"]
    return formula_problem(table, seed, front, ["depth", "age"], ["depth"])


def radi(seed: int) -> Problem:
    """Decay at each nuclide's known rate, from a fitted starting level."""
    table = tables.radi()
    table = replace(table, x=table.x.assign(rate=np.log(2) / table.x["nuclide"].map(tables.HALF_LIVES)))
    start = {"start": {"value": 0.0, "per": "nuclide"}}
    return formula_problem(table, 0, ["start - rate*days"], ["days", "nuclide"], ["days"], start)


def pend(seed: int, formulas: Sequence[str] = PEND) -> Problem:
    """Each seed simulates its own swings."""
    return formula_problem(oscillators.pend(seed), 0, formulas, ["q", "p"], ["q", "p"])


def spring(seed: int, formulas: Sequence[str] = SPRING) -> Problem:
    """Like `pend`."""
    return formula_problem(oscillators.spring(seed), 0, formulas, ["q", "p"], ["q", "p"])


def loan(seed: int) -> Problem:
    """An exponential utility of the loan-to-value ratio as the logit of a default. Each seed has its own split."""
    table = tables.loan(seed + 1)
    return formula_problem(table, seed, [UTILITY], list(table.x), ["ltv"], UTILITY_START, "classification")


def simulated_loan(seed: int) -> Problem:
    """A small stand-in for `loan`, in which age matters too."""
    generator = np.random.default_rng(seed)
    x = pd.DataFrame({"ltv": generator.uniform(20, 95, 120), "age": generator.uniform(20, 60, 120)})
    failed = (x["ltv"] - x["age"] + generator.logistic(0, 10, len(x)) > 18).to_numpy(int)
    table = tables.Table(x, failed, tables.permuted(len(x), 80, 1))
    return formula_problem(table, 0, [UTILITY], list(x), ["ltv"], UTILITY_START, "classification")


def formula_problem(
    table: tables.Table,
    split: int,
    formulas: Sequence[str],
    features: Sequence[str],
    inputs: Sequence[str],
    parameters: Mapping | None = None,
    task: str = "regression",
) -> Problem:
    """A problem with one formula for each output. Any parameters are calibrated on its training rows."""
    x, y, x_test, y_test = table.split(split)

    def fitted(**options):
        estimator = krl.KRLClassifier if task == "classification" else krl.KRLRegressor
        knowledge = list(formulas) if len(formulas) > 1 else formulas[0]
        return estimator(knowledge, parameters=parameters, features=list(features), **options).fit(x, y)

    estimates = fitted(residual="none").parameters_ if parameters else {}
    expressions = [sympy.sympify(text) for text in formulas]
    constants = sorted({symbol.name for item in expressions for symbol in item.free_symbols} - set(inputs))
    function = sympy.lambdify([*inputs, *constants], expressions, [{"exp": torch.exp, "sin": torch.sin}])

    def constant(name: str, rows: pd.DataFrame) -> Sequence[float]:
        if name not in estimates:
            return rows[name].tolist()
        if groups := estimates[name].groups:
            return [groups[group].value for group in rows[parameters[name]["per"]]]
        return [estimates[name].value] * len(rows)

    def differentiable(rows: pd.DataFrame) -> Callable[[Tensor, Tensor], Tensor]:
        columns = [torch.tensor(constant(name, rows), dtype=torch.float64) for name in constants]
        return lambda at, values: torch.stack(function(*values.unbind(-1), *(column[at] for column in columns)), -1)

    def domain(rows: pd.DataFrame) -> np.ndarray:
        return differentiable(rows)(torch.arange(len(rows)), torch.tensor(rows[list(inputs)].to_numpy(float))).numpy()

    y_columns, y_test = (targets.reshape(len(targets), -1).astype(float) for targets in (y, y_test))
    return Problem(
        task, x, y_columns, x_test, y_test, features, inputs, domain,
        defaults=lambda seed: fitted(random_state=seed).predict(x_test),
        differentiable=differentiable,
    )  # fmt: skip
