"""How much of some terms a formula's own parameters could supply."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from krl_dynamics.base.terms import Term
from krl_dynamics.fitting.attribution import Attribution
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.unknowns import Layout
from krl_dynamics.fitting.widening import widened


@dataclass(frozen=True, eq=False)
class Overlap:
    """Common missing forces are two to five times as large as the part of them that the parameters cannot supply.

    Terms that are far larger all but cancel against a parameter or each other, as a bias does against the offset of a
    small swing. They are a way to draw a curve, and would leave the parameter with no meaning.
    """

    gross: np.ndarray  # (terms,) each one's squared size as a force
    net: np.ndarray  # (numbers, terms) what is left of each beside the parameters

    @classmethod
    @np.errstate(over="ignore")  # A root's slope is unbounded where its state runs out.
    def of(cls, trial: Trial, terms: Sequence[Term]) -> "Overlap":
        """For a trial whose formula has none of the terms."""
        wide = widened(trial, trial.model.system, terms)
        layout = Layout(wide)
        own, added = np.split(Attribution.of(wide, layout).directions, [layout.physical - len(terms)], axis=1)
        own = own / (np.linalg.norm(own, axis=0) + 1e-300)
        return cls(np.sum(added**2, axis=0), added - own @ np.linalg.lstsq(own, added, rcond=1e-8)[0])

    def cancelling(self, chosen: Sequence[int], step: np.ndarray) -> float:
        """That ratio for some of the terms, whose coefficients are the last entries of `step`."""
        sizes, rows = step[len(step) - len(chosen) :], list(chosen)
        return float(np.sqrt(sizes**2 @ self.gross[rows] / (np.sum((self.net[:, rows] @ sizes) ** 2) + 1e-300)))
