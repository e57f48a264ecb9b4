"""`explain`: what a formula missed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from krl_dynamics.analysis.explaining.choices import Wanted
from krl_dynamics.analysis.explaining.result import Explanation
from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.threads import one_thread
from krl_dynamics.fitting.result import Fit


def explain(
    fit: Any,
    X: Any = None,
    y: Any = None,
    *,
    sample_weight: Any = None,
    terms: Wanted = None,
    library: bool = True,
    progress: Callable[[str], None] | None = None,
) -> Explanation:
    """Find the few terms that the formula lacks, add them, and fit it to the data again with no network.

    Args:
        fit: What `fit` returned, or a fitted `KRLRegressor` or `KRLClassifier`.
        X, y, sample_weight: For an estimator, its training rows, which it does not keep.
        terms: Further candidates, each a formula that gets a coefficient: a list, or a dict by name. Each is tried in
            every equation, unless it is a dict by coordinate, state or output, whose parts then share the coefficient.
        library: False tries `terms` alone.
        progress: Called with a few words as each stage begins.
    """
    say = progress or (lambda text: None)
    if not library and not terms:
        raise KRLError("With library=False there is nothing to try. Give some terms, such as terms=['sin(2*q)'].")
    if isinstance(fit, Fit):
        from krl_dynamics.analysis.explaining.motion import explain_motion

        if any(given is not None for given in (X, y, sample_weight)):
            raise KRLError("A Fit holds its own runs, so explain takes no X or y with it. Name candidates as terms=.")
        with one_thread(), np.errstate(all="ignore"):
            return explain_motion(fit, terms, library, say)

    from krl_dynamics.analysis.explaining.table import explain_table  # Only a table is worth scikit-learn's import.
    from krl_dynamics.tabular.estimator import KRLEstimator

    if not isinstance(fit, KRLEstimator):
        raise KRLError(
            f"explain refits the terms on the data, which a {type(fit).__name__} does not hold. "
            "Pass what krl.fit returned, or a fitted KRLRegressor with its X and y."
        )
    return explain_table(fit, X, y, sample_weight, terms, library, say)
