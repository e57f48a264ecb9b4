"""The candidates of one fit so far, and the rule by which one takes the place of another."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from krl_dynamics.base import workers
from krl_dynamics.base.errors import FitError
from krl_dynamics.base.threads import one_thread
from krl_dynamics.fitting.selection.candidates import Candidate
from krl_dynamics.fitting.selection.extensions import Extensions
from krl_dynamics.fitting.selection.judge import VETO, Judge, Judged
from krl_dynamics.fitting.shooting.unknowns import Layout
from krl_dynamics.residual.selection import clearly_better, steadily_better, typical_error

DECISIVE = 1.5  # A ratio of errors, both held out and over the whole log, that leaves no doubt.


@dataclass(eq=False)
class Contest:
    """Whenever a stage of the selection is cut short, `best` is the best that has been reached."""

    judge: Judge
    extensions: Extensions
    formula: Judged
    best: Judged
    progress: Callable[[str], None]
    n_jobs: int | None = None
    compared: dict[str, Judged] = field(default_factory=dict)  # All that were cross-validated, by name.

    def entered(self, candidate: Candidate | None) -> Judged | None:
        """A candidate's evidence, noted among those compared."""
        try:
            judged = self.judge.estimated(candidate) if candidate else None
        except FitError:
            return None
        if judged and self.compared.get(str(candidate)) is not self.best:
            self.compared[str(candidate)] = judged
        return judged

    def admitted(self, candidate: Candidate | None) -> Judged | None:
        """Likewise, but None if it is vetoed."""
        judged = self.entered(candidate)
        return judged if judged and self.admissible(judged) and (judged.exact or not self.reverses(judged)) else None

    def reverses(self, judged: Judged) -> bool:
        """Whether a parameter has gone to the far side of zero, on whose sign the user and the formula's fit agree.

        What was added then cancels it, as a drag does a friction that pushes, and does so only within the data.
        """
        given, old = self.formula.iterate.model.values, self.formula.iterate.theta
        new = judged.iterate.theta[:, [list(judged.iterate.model.values).index(name) for name in given]]
        return bool(((old * list(given.values()) > 0) & (new / old < -1)).any())

    def with_terms(self, base: Judged, kind: str = "terms") -> Judged | None:
        """The base with the fewer of the terms that are found, unless all of them predict better."""
        options = self.extensions.terms(base.by(self.judge.feedback).candidate, kind)
        found = [*filter(None, map(self.admitted, options))]
        return self.judge.least(found) if found else None

    def admissible(self, judged: Judged) -> bool:
        """Whether its free runs, held out and over the whole log, leave it no worse than the formula."""
        held_out = typical_error(judged.free_runs) <= typical_error(self.formula.free_runs)
        return held_out and judged.whole <= VETO * self.formula.whole

    def improves(self, new: Judged, old: Judged, rule: Callable[..., bool] = steadily_better) -> bool:
        """Whether one is better by a rule of `residual.selection`, or decisively.

        The folds of a decay or a sweep are different regimes, and a poor model is right by chance in one of them.
        """
        return rule(self.judge.losses(new), self.judge.losses(old)) or self.gain(new, old) > DECISIVE

    def gain(self, new: Judged, old: Judged) -> float:
        """The old error over the new: held out or over the whole log, whichever is less."""
        return min(typical_error(self.judge.losses(old)) / typical_error(self.judge.losses(new)), old.whole / new.whole)

    def corroborated(self, new: Judged, old: Judged) -> bool:
        """Whether its held-out innovations are smaller too, by however little, with either estimator.

        A few long runs can gain by a model that draws the disturbances. The filter puts those down to process noise.
        """
        if new.exact:
            return True
        if new.iterate.model.features and old.by(True).white and old.disturbed:  # They leave a network little to do.
            return self._beyond_chance(new.by(True), old.by(True))
        pairs = [(new.by(filtering), old.by(filtering)) for filtering in (False, True)]
        return not new.disturbed or any(
            typical_error(one.innovations) < typical_error(other.innovations) for one, other in pairs
        )

    def _beyond_chance(self, new: Judged, old: Judged) -> bool:
        """Whether its innovations are clearly smaller than its further unknowns could make them by following the noise.

        That is Akaike's allowance, which is needed because each refit remembers its fold.
        """
        allowance = (Layout(new.iterate).size - Layout(old.iterate).size) / self.judge.estimator.readings(new.iterate)
        return clearly_better(new.innovations, old.innovations, 1 + max(allowance, 0))

    def choose(self, judged: Judged) -> None:
        self.best = self.compared[str(judged.candidate)] = judged
        if str(judged.candidate) == str(self.formula.candidate):
            self.formula = judged


def each(n_jobs: int | None, work: Callable, jobs: list[tuple]) -> list:
    """A function's result for each tuple of arguments, with the libraries held to one thread."""
    return workers.each(_single_threaded, [(work, *job) for job in jobs], n_jobs)


def _single_threaded(work: Callable, *arguments: object) -> object:
    with one_thread(), np.errstate(all="ignore"):
        return work(*arguments)
