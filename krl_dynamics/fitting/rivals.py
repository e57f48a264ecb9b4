"""Where the parameters would lie if the formula had the terms that it may lack.

A parameter takes up whatever part of a missing force looks like its own effect: viscous friction does most of the work
of quadratic drag. No data can show that part, but the rest of the force shows what it was a part of.
"""

from dataclasses import dataclass

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.fitting.ladder import Ladder
from krl_dynamics.fitting.library import library
from krl_dynamics.fitting.overlap import Overlap
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.fitting.widening import survey_of

PRICE = 7.0  # In χ²: before the data are seen, a common term is missing about one time in 30.
LEFTOVER_SHAPES = 8.0  # A force that no few terms describe is as uncertain as this many independent numbers.
USUAL_CANCELLING, MOST_CANCELLING = 8.0, 16.0  # See `Overlap`.


@dataclass(frozen=True, eq=False)
class Rivals:
    """The mean step from each physical unknown to its value in rival formulas, and the variance about that mean."""

    step: np.ndarray
    variance: np.ndarray
    close: bool = False  # Whether the best of them fits about as well as the hybrid does.
    distrust: float = 1.0  # The share of the step that may be wrong, since the missing force may only resemble them.

    @classmethod
    def of(cls, trial: Trial, ladder: Ladder, fitted: float) -> "Rivals":
        """Rivals count by how well they fit. `fitted` is the χ² that the network has gained by following the noise."""
        layout, terms = Layout(trial), library(trial)
        count, none = layout.physical, cls(np.zeros(layout.physical), np.zeros(layout.physical))
        if not trial.model.compilable:
            return none
        try:
            survey = survey_of(trial, ladder, trial.model.system, terms)
        except FitError:
            return none
        subsets = survey.subsets(PRICE)
        if not np.isfinite([subset.misfit for subset in subsets]).all():
            return none
        overlap = Overlap.of(trial, terms)
        values = layout.vector(trial)[:count]
        steps, variances, misfits, prices, lengths = [], [], [], [], []
        for subset in subsets:
            (step, variance), chosen = survey.solve(subset.chosen), list(subset.chosen)
            cancelling = overlap.cancelling(chosen, step)
            if cancelling <= MOST_CANCELLING:
                steps.append(np.clip(values + step[:count], layout.lower[:count], layout.upper[:count]) - values)
                variances.append(np.maximum(variance[:count], 1e-300))
                # A rival that needs a parameter beyond its bound fits that much worse.
                misfits.append(subset.misfit + np.max((step[:count] - steps[-1]) ** 2 / variances[-1]))
                prices.append(subset.price + (cancelling / USUAL_CANCELLING) ** 2)
                lengths.append(len(chosen))
        leftover = max(min(misfits) - survey.count - fitted, 0)
        noise = 1 + leftover / LEFTOVER_SHAPES
        scores = np.array(misfits) / noise + prices
        chances = np.exp((scores.min() - scores) / 2)
        mean = np.average(steps, axis=0, weights=chances)
        squares = (steps - mean) ** 2 + noise * np.array(variances)
        # An unlikely rival in which a parameter is all but free would swamp the mean, and leave a 95% interval alone.
        most = np.quantile(squares, 0.95, axis=0, weights=chances, method="inverted_cdf")
        variance = np.average(np.minimum(squares, most), axis=0, weights=chances)
        # The less of its shape the data show, and the more terms it takes to draw it, the more else it could be.
        best = int(scores.argmin())
        blur = np.sqrt((leftover + PRICE) / max(misfits[0] - misfits[best], PRICE))
        distrust = float(np.clip(2 * lengths[best] * blur, 0.05, 0.6))
        return cls(mean, variance, leftover < 0.15 * survey.count, distrust)
