"""Choosing a network to go beside the best candidate, and how much of it to keep."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.fitting.selection.averaging import blended, merged
from krl_dynamics.fitting.selection.candidates import Candidate, Network
from krl_dynamics.fitting.selection.contest import DECISIVE, Contest, each
from krl_dynamics.fitting.selection.extensions import Extensions
from krl_dynamics.fitting.selection.judge import VETO, Judged
from krl_dynamics.fitting.shooting.estimator import ROUND
from krl_dynamics.fitting.shooting.initial_states import is_hidden
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.residual.selection import WORTHWHILE, averaging_weights, simplest_adequate, typical_error

VARIED = 4  # Times as many restarts where they differ much, which halves the error of their mean.


@dataclass(eq=False)
class Learner:
    """Adds one of some networks to what was a contest's best candidate when it was made."""

    contest: Contest
    starts: int
    seed: int
    average: bool  # Whether the starts may be averaged into one wider network.

    def __post_init__(self) -> None:
        contest, extensions = self.contest, self.contest.extensions
        self.extensions = replace(extensions, estimator=extensions.estimator.by(contest.judge.reactive))
        self.base, self.start = contest.best, contest.best.by(contest.judge.reactive)
        # Whether the starts differ much, as they do in what they make of an unmeasured state.
        driven = bool(self.start.iterate.record.varied.any()) and not contest.judge.reactive
        self.varies = self.starts > 1 and self.average and driven and is_hidden(self.start.iterate)
        # Where a share of zero lies. An unmeasured state keeps its meaning only between a fit and its start.
        self.origin = self.start if is_hidden(self.start.iterate) else self.base

    def optional(self, networks: list[Network]) -> None:
        """The best one, in the share that the evidence supports."""
        contest, base = self.contest, self.base
        if not (found := self._best_of(networks)) or not self._odds(found[1]):
            return
        network, chosen = found[0], self._estimated(found[1])
        if self._fades_badly(chosen):
            self.extensions = replace(self.extensions, frozen=True)
            if (held := self._judged(network)) is None:
                return
            chosen = self._estimated(held)
        if contest.admissible(chosen) and contest.corroborated(chosen, base) and (share := self._share(chosen)):
            contest.best = chosen
            contest.best = self._final(chosen, network, share) or base

    def named(self, networks: list[Network]) -> list[str]:
        """The best one, set to zero if it is worse than the formula. Returns any note on that."""
        contest, name = self.contest, networks[0][0]
        if not (found := self._best_of(networks)):
            raise FitError(f"The {name!r} residual diverged. Try residual='auto', or check the columns.")
        network, chosen = found[0], self._estimated(found[1])
        if contest.admissible(chosen):
            contest.best = chosen
            contest.best = self._final(chosen, network, 1.0) or chosen
            return []
        self.origin = self.base
        contest.best = _with(silent := self._share_of(chosen, 0.0), silent.iterate)
        return [f"The {name!r} residual predicts worse than the formula, so it is set to zero."]

    def _best_of(self, networks: list[Network]) -> tuple[Network, Judged] | None:
        """The most constrained one that the best does not clearly beat."""
        contest, judge = self.contest, self.contest.judge
        found: list[tuple[Network, Judged]] = []
        for network in networks:
            contest.progress(f"Fitting a residual: {network[0]}")
            if judged := self._judged(network):
                found.append((network, judged))
                if judged.white and contest.improves(judged, self.base):
                    break
        # Over the whole log, each must keep up with the more constrained ones and with the best on the folds.
        best = min([self.base, *(judged for _, judged in found)], key=lambda own: typical_error(judge.losses(own)))
        wholes = np.minimum.accumulate([min(contest.formula.whole, best.whole), *(own.whole for _, own in found)])
        found = [item for item, least in zip(found, wholes, strict=False) if item[1].whole <= VETO * least] or found
        found = [item for item in found if self._odds(item[1])] or found
        return found[simplest_adequate([judge.losses(judged) for _, judged in found])] if found else None

    def _judged(self, network: Network) -> Judged | None:
        """A network's evidence, from the better of two starts where they differ much; None if it diverges."""
        seeds = range(self.seed, self.seed + 1 + self.varies)
        found = filter(None, (self.extensions.network(self.start.candidate, *network, seed) for seed in seeds))
        try:
            if candidate := min(found, key=lambda own: own.iterate.misfit, default=None):
                self.contest.compared[str(candidate)] = judged = self.contest.judge(candidate)
                return judged
        except FitError:
            pass
        return None

    def _estimated(self, judged: Judged) -> Judged:
        if self.varies:  # The starts' consensus is one of output error.
            return judged
        judged = self.contest.compared[str(judged.candidate)] = self.contest.judge.estimated(judged.candidate, judged)
        return judged

    def _fades_badly(self, hybrid: Judged) -> bool:
        """Whether a network has drawn the parameters to values that predict badly where it fades.

        Values that leave only the sensors' noise are taken for the true ones, unless a sign has been reversed.
        """
        contest = self.contest
        if not hybrid.iterate.model.features:
            return False
        bare = hybrid.iterate.moved_to(self.base.iterate.model)
        if (bare.theta * self.base.iterate.theta < 0)[:, np.array([*bare.model.values.values()]) != 0].any():
            return True
        return not hybrid.exact and contest.judge.whole(bare) > VETO * contest.formula.whole

    def _odds(self, hybrid: Judged) -> float:
        """The chance that its gain is real."""
        return float(averaging_weights([self.contest.judge.losses(own) for own in (self.base, hybrid)])[1])

    def _share(self, hybrid: Judged) -> float:
        """How far to go from the base to the hybrid. A gain that is in doubt gets no more than its odds.

        The two are weighed as forecasts are, by their inverse squared errors, unless the gain is decisive.
        """
        odds, gain = self._odds(hybrid), self.contest.gain(hybrid, self.base)
        if self.base.iterate.model.features:  # Two networks cannot be mixed.
            return float(odds == 1)
        share = min(odds, 1.0 if gain > DECISIVE else 1 / (1 + gain**-2))
        # Fits that give an unmeasured state different meanings cannot be averaged, and an exact one need not be.
        # Refits remember their folds, so a small gain is no ground for taking all.
        return float(share > 0.5 and gain > VETO) if self.varies or hybrid.exact else share

    def _final(self, chosen: Judged, network: Network, share: float) -> Judged | None:
        """That share of the mean over further starts, or else of the first; None if both are vetoed."""
        contest, first = self.contest, chosen.iterate
        starts, options = self.starts * (VARIED if self.varies else 1), [first]
        if starts > 1 and first.model.features:
            contest.progress("Fitting the chosen network from further starts")
            jobs = [
                (self.extensions, self.start.candidate, network, self.seed + self.varies + i) for i in range(1, starts)
            ]
            members = each(contest.n_jobs, partial(_started, filtering=first.filtered), jobs)
            estimator = contest.judge.estimator.by(first.filtered)
            options.insert(0, merged([first, *filter(None, members)], estimator, self.average))
        chosen = self._share_of(chosen, share) if share < 1 else chosen
        allowed = VETO if share == 1 else WORTHWHILE  # A mean of two that is worse than both is no mean of like things.
        for iterate in options if contest.admissible(chosen) else ():
            final = _with(chosen, blended(self.origin.iterate, iterate, share) if share < 1 else iterate)
            if contest.judge.whole(final.iterate) <= min(VETO * contest.formula.whole, allowed * self.base.whole):
                return final
        return None

    def _share_of(self, chosen: Judged, share: float) -> Judged:
        refits = [blended(one, other, share) for one, other in zip(self.origin.refits, chosen.refits, strict=True)]
        mixed = replace(chosen.candidate, iterate=blended(self.origin.iterate, chosen.iterate, share))
        judged = self.contest.compared[f"{chosen.candidate} at {share:.0%}"] = self.contest.judge(mixed, refits)
        return judged


def _with(judged: Judged, iterate: Iterate) -> Judged:
    """The evidence for one start, as that for the model made of it. Its parameters are free again from here on."""
    other = judged.other if iterate is judged.iterate else None
    noise = iterate.noise if iterate.filtered else judged.by(False).iterate.noise
    return replace(
        judged,
        candidate=replace(judged.candidate, iterate=iterate.but(frozen=False, noise=noise)),
        refits=[refit.but(frozen=False) for refit in judged.refits],
        other=other and _with(other, other.iterate),
    )


def _started(extensions: Extensions, base: Candidate, network: Network, seed: int, filtering: bool) -> Iterate | None:
    candidate = extensions.network(base, *network, seed)
    try:
        if candidate and filtering and not candidate.iterate.filtered:
            return extensions.estimator.by(True).fit(candidate.iterate, None, 2 * ROUND)
    except FitError:
        return None
    return candidate.iterate if candidate else None
