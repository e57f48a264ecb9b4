"""The figures of a table model's report."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from krl_dynamics.base.errors import DataError
from krl_dynamics.report import plots
from krl_dynamics.residual.encoding import is_quantity, labels, numbers
from krl_dynamics.tabular.comparison import Comparison
from krl_dynamics.tabular.estimator import KRLEstimator
from krl_dynamics.tabular.regressor import KRLRegressor
from krl_dynamics.tabular.residual.losses import probabilities

MAX_POINTS = 2000
_DOTS = {"s": 9, "alpha": 0.55, "linewidths": 0}


def errors(comparison: Comparison, output: int, name: str) -> Figure:
    """Each model's held-out errors against its predictions."""
    made, grid = plots.figure(1, len(comparison.predictions), (9, 3.1), sharex=True, sharey=True, squeeze=False)
    shown = slice(None, None, -(-len(comparison.rows) // MAX_POINTS))
    for axes, (model, predicted) in zip(grid[0], comparison.predictions.items(), strict=True):
        guess = predicted[shown, output]
        axes.axhline(0, color=plots.MUTED, linewidth=0.8)
        axes.scatter(guess, comparison.targets[shown, output] - guess, color=plots.COLORS[model], **_DOTS)
        axes.set(title=model, xlabel=f"predicted {_short(name)}")
    grid[0, 0].set_ylabel("measured − predicted")
    return made


def reliability(comparison: Comparison) -> Figure:
    """How often a class turned out right, against the chance that each model gave it."""
    made, axes = plots.figure(size=(6, 4.2))
    columns = slice(1, None) if comparison.targets.shape[1] == 2 else slice(None)
    for model, logits in comparison.predictions.items():
        chance, happened = probabilities(logits)[:, columns].ravel(), comparison.targets[:, columns].ravel()
        bins = np.array_split(np.argsort(chance), int(np.clip(len(chance) // 40, 2, 10)))
        axes.plot(
            [chance[b].mean() for b in bins], [happened[b].mean() for b in bins], marker="o", **plots.style(model)
        )
    axes.axline((0.5, 0.5), slope=1, color=plots.MUTED, linewidth=0.8)
    axes.set(xlabel="predicted chance", ylabel="share that happened")
    plots.legend(made)
    return made


def curve(model: KRLEstimator, frame: pd.DataFrame, targets: Sequence[str], level: float) -> Figure | None:
    """The data, the formula and the hybrid with its interval; None unless the model reads a single number."""
    read = model.fitted_.region.columns
    if not isinstance(model, KRLRegressor) or len(read) != 1 or frame[read[0]].dtype.kind not in "iuf":
        return None
    name, sample = read[0], _sample(frame)
    low, high = sample[name].min(), sample[name].max()
    # The formula may fail just past the data, as a root does below zero.
    for before, after in ((0.1, 0.1), (0, 0.1), (0.1, 0), (0, 0)):
        grid = pd.DataFrame({name: np.linspace(low - before * (high - low), high + after * (high - low), 400)})
        with suppress(DataError):
            lines = {"formula": model.predict_physics(grid)} if model.knowledge is not None else {}
            break
    else:
        return None
    if model.residual_kept_:
        lines["hybrid" if lines else "network"] = model.predict(grid)
    made, panels = plots.figure(len(targets), size=(9, 1 + 2.8 * len(targets)), sharex=True, squeeze=False)
    for output, (axes, target) in enumerate(zip(panels[:, 0], targets, strict=True)):
        with suppress(DataError):  # Too few rows for an interval.
            ends = [end.reshape(len(grid), -1)[:, output] for end in model.predict_interval(grid, level)]
            label = f"{100 * level:g}% interval"
            axes.fill_between(grid[name], *ends, color=plots.COLORS["hybrid"], alpha=0.13, linewidth=0, label=label)
        axes.scatter(sample[name], sample[target], color=plots.INK, label="measured", **_DOTS)
        for role, values in lines.items():
            axes.plot(grid[name], values.reshape(len(grid), -1)[:, output], **plots.style(role))
        axes.set_ylabel(_short(target))
    panels[-1, 0].set_xlabel(_short(name))
    plots.legend(made)
    return made


def residuals(model: KRLEstimator, frame: pd.DataFrame, output: int, target: str) -> Figure:
    """The residual, and for a quantity what the formula missed, against the three columns that explain most of it."""
    sample = _sample(frame)
    added = model.predict_residual(sample).reshape(len(sample), -1)[:, output]
    explained = {name: _explained(sample[name], added) for name in model.features_}
    names = sorted(explained, key=lambda name: -explained[name])[:3]
    made, grid = plots.figure(1, len(names), (9, 3.3), sharey=True, squeeze=False)
    for axes, name in zip(grid[0], names, strict=True):
        at = sample[name].to_numpy() if sample[name].dtype.kind == "M" else _positions(sample[name])
        if isinstance(model, KRLRegressor):
            missed = numbers(sample[target]) - model.predict_physics(sample).reshape(len(sample), -1)[:, output]
            axes.scatter(at, missed, color=plots.COLORS["formula"], label="measured − formula", **_DOTS)
        axes.scatter(at, added, color=plots.COLORS["hybrid"], label="residual", **_DOTS)
        axes.set_xlabel(_short(name))
        if not is_quantity(sample[name]) and len(levels := np.unique(labels(sample[name]))) <= 12:
            axes.set_xticks(range(len(levels)), [_short(level, 14) for level in levels], rotation=40, ha="right")
        elif sample[name].dtype.kind == "M":
            axes.tick_params(axis="x", rotation=40)
    classes = getattr(model, "classes_", None)
    grid[0, 0].set_ylabel(_short(target if classes is None else f"logit of {classes[int(len(classes) == 2)]}"))
    plots.legend(made)
    return made


def _sample(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.sample(min(len(frame), MAX_POINTS), random_state=0)


def _positions(column: pd.Series) -> np.ndarray:
    if is_quantity(column):
        return numbers(column)
    return np.unique(labels(column), return_inverse=True)[1] + np.random.default_rng(0).uniform(
        -0.25, 0.25, len(column)
    )


def _explained(column: pd.Series, values: np.ndarray) -> float:
    """The variance of `values` between a column's categories, or its tenths."""
    groups = (
        np.nan_to_num(np.ceil(10 * pd.Series(numbers(column)).rank(pct=True)))
        if is_quantity(column)
        else labels(column)
    )
    return float(pd.Series(values).groupby(groups).transform("mean").var())


def _short(text: str, most: int = 40) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
