"""Every method of the paper's Table 1. Each that learns tries three settings, and the held-out rows pick one."""

from collections.abc import Callable, Iterable

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from xgboost import XGBRegressor

from experiments.paper import networks
from experiments.paper.problem import Problem, Trial


def _ridge(trial: Trial) -> Iterable[np.ndarray]:
    for strength in (0.01, 1.0, 100.0):
        yield (
            Ridge(strength).fit(trial.features[trial.train], trial.y[trial.train]).predict(trial.features[trial.judged])
        )


def _logistic(trial: Trial) -> Iterable[np.ndarray]:
    x, y = trial.features[trial.train], trial.y[trial.train]
    varies = np.ptp(y, axis=0) > 0
    for strength in (0.01, 1.0, 100.0):
        model = OneVsRestClassifier(LogisticRegression(C=1 / strength, max_iter=1000)).fit(x, y[:, varies].squeeze())
        chances = np.tile(y[0], (len(trial.judged), 1))
        chances[:, varies] = model.predict_proba(trial.features[trial.judged])[:, -varies.sum() :]
        yield chances


def _boosted(trial: Trial) -> Iterable[np.ndarray]:
    objective = "reg:logistic" if trial.problem.task == "classification" else "reg:squarederror"
    train, held_out = ((trial.features[rows], trial.y[rows]) for rows in (trial.train, trial.held_out))
    for depth in (2, 4, 6):
        model = XGBRegressor(
            objective=objective, max_depth=depth, learning_rate=0.1, n_jobs=1, random_state=trial.seed,
            n_estimators=networks.EPOCHS, early_stopping_rounds=networks.PATIENCE,
        )  # fmt: skip
        yield model.fit(*train, eval_set=[held_out], verbose=False).predict(trial.features[trial.judged])


def _forest_on_discrepancy(trial: Trial) -> Iterable[np.ndarray]:
    known = trial.problem.expected(trial.domain)
    for leaf in (1, 5, 20):
        forest = RandomForestRegressor(min_samples_leaf=leaf, random_state=trial.seed)
        forest.fit(trial.features[trial.train], (trial.y - known[: len(trial.y)])[trial.train].squeeze())
        yield known[trial.judged] + forest.predict(trial.features[trial.judged]).reshape(len(trial.judged), -1)


CLASSICAL: dict[str, Callable[[Trial], Iterable[np.ndarray]]] = {
    "Ridge": _ridge,
    "XGBoost": _boosted,
    "LR": _logistic,
    "RF-D": _forest_on_discrepancy,
}
NEURAL = {
    "NN": networks.Plain,
    "ResNet": networks.Skipping,
    "LfD": networks.Demonstrated,
    "N+D": networks.NetworkFirst,
    "D+N": networks.DomainFirst,
    "D-Cons": networks.Constrained,
    "KRL": networks.Residual,
}


def predict(method: str, problem: Problem, seed: int, epochs: int = networks.EPOCHS) -> np.ndarray:
    """A method's predictions for the test rows. "DOM" is the domain model, and "defaults" this package's estimator."""
    if method == "DOM":
        return problem.expected(problem.domain(problem.x_test))
    if method == "defaults":
        return problem.defaults(seed)
    trial = Trial(problem, seed)
    if method in NEURAL:
        return trial.choose(NEURAL[method](trial).candidates(epochs))
    return trial.choose(np.stack([item.reshape(len(trial.judged), -1) for item in CLASSICAL[method](trial)]))
