"""A second opinion for a prediction: the formula with a few terms, where that fits the data as well as the hybrid."""

from dataclasses import replace

from threadpoolctl import threadpool_limits

from krl_dynamics.base.errors import FitError
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.ladder import misfit
from krl_dynamics.fitting.library import library
from krl_dynamics.fitting.result import Evidence
from krl_dynamics.fitting.term_search import TermSearch
from krl_dynamics.fitting.widening import moved_to
from krl_dynamics.fitting.windows import cut, thinned

SAMPLES = 8_000
AS_WELL = 1.3  # A network also follows some of the noise, so its errors on the fitted data are the smaller.


def rival_of(evidence: Evidence) -> Model | None:
    """The rival, which is looked for once; None if there is none."""
    if "rival" not in evidence.cache:
        with threadpool_limits(1):
            evidence.cache["rival"] = _search(evidence)
    return evidence.cache["rival"]


def _search(evidence: Evidence) -> Model | None:
    trial, ladder, system = evidence.trial, evidence.ladder, evidence.trial.model.system
    share = SAMPLES / ladder.ranges.sizes.sum()
    if share < 1 and not any(parameter.per_run for parameter in system.parameters.values()):
        length = ladder.ranges.durations(trial.record).sum() * share / 6
        ladder = replace(ladder, ranges=thinned(cut(trial.record, ladder.ranges, length, trial.states), SAMPLES))
    bare = moved_to(trial, Model(system))
    try:
        best = TermSearch(bare, library(bare), ladder, lambda text: None).run(evidence.horizon)
        hybrid = ladder.objective(trial, best.trial.length).trial
    except FitError:
        return None
    return best.trial.to_model() if best.terms and misfit(best.trial) < AS_WELL * misfit(hybrid) else None
