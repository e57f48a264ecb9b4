"""One fit from start to end, keeping the best model so far at every point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from krl_dynamics.base.errors import FitError
from krl_dynamics.fitting.candidates import candidates_for
from krl_dynamics.fitting.ladder import GROWTH
from krl_dynamics.fitting.objective import correlation_lengths
from krl_dynamics.fitting.preparation import Preparation
from krl_dynamics.fitting.search import TOLERANCE, Contender
from krl_dynamics.fitting.starts import is_hidden
from krl_dynamics.fitting.trial import Trial
from krl_dynamics.fitting.windows import CHOOSE
from krl_dynamics.residual.selection import simplest_adequate


@dataclass(frozen=True)
class Settings:
    """The user's choices, checked."""

    residual: str
    choose_hold: bool
    hidden: tuple[int, ...]
    sees: Sequence[str] | None
    horizon: float | None
    seed: int
    starts: int | None
    n_jobs: int | None
    baseline: bool


class Course:
    """The stages of a fit. Whenever one is cut short, the attributes hold the best that has been reached.

    Attributes:
        scored: The models to score, none of which has seen the test samples, by their names in `Fit.scores`.
        final: The formula and the hybrid as they should be returned.
    """

    def __init__(self, plan: Preparation, settings: Settings, progress: Callable[[str], None]) -> None:
        self.plan, self.settings, self.progress = plan, settings, progress
        self.search = plan.search(settings.n_jobs)
        self.scored: dict[str, Trial] = {}
        self.final: dict[str, Trial] = {}
        self.compared: dict[str, Contender] = {}
        self.horizon = settings.horizon or np.inf
        work = self.search.ladder.ranges.sizes.sum() * plan.given.states
        # Small logs and unmeasured states have the most false minima, and the former are also cheap to fit again.
        self.starts = settings.starts or int(np.clip((24_000 if is_hidden(plan.given) else 6_000) // work, 1, 12))

    def run(self) -> None:
        rungs = self.calibrate()
        self.add_residual(rungs)
        if self.settings.baseline and self.settings.residual != "none":
            self.progress("Fitting a network alone, for comparison")
            alone = self.search.hybrid(rungs, None, self.settings.hidden, min(self.starts, 2), self.settings.seed)
            if alone is not None:
                self.scored["network"] = alone.trial
        self.progress("Fitting the chosen model to all the data")
        physics = self.refit(self.scored["formula"])
        hybrid = physics if self.scored["hybrid"] is self.scored["formula"] else self.refit(self.scored["hybrid"])
        self.final = {"formula": physics, "hybrid": hybrid}

    def keep(self, **trials: Trial) -> None:
        self.scored, self.final = self.scored | trials, self.final | trials

    def calibrate(self) -> list[Trial]:
        """Fit the formula alone, and settle the horizon and the hold."""
        plan, settings = self.plan, self.settings
        self.progress("Calibrating the formula")
        opening = self.search.opening(plan.given)
        self.keep(formula=opening, hybrid=opening)
        if settings.horizon is not None:
            self.search = replace(self.search, longest=max(settings.horizon, opening.length))
        rungs = self.search.physics(opening, plan.given, max(self.starts, 3), settings.seed)
        self.keep(formula=rungs[-1], hybrid=rungs[-1])
        limit = min(plan.longest, self.search.ladder.predictable(rungs[-1], plan.longest))
        self.horizon = settings.horizon or max(limit, opening.length)
        self.search = replace(self.search, exam=plan.exam(CHOOSE, self.horizon))
        physics = self.search.judge(rungs[-1])
        if self.has_holds_to_choose():
            self.progress("Choosing what the input does between samples")
            physics = self.search.best_hold(physics)
            rungs = [rung.but(record=physics.trial.record) for rung in rungs[:-1]] + [physics.trial]
        self.compared["none"] = physics
        self.keep(formula=physics.trial, hybrid=physics.trial)
        return rungs

    def has_holds_to_choose(self) -> bool:
        return self.settings.choose_hold and bool(np.ptp(self.plan.given.record.inputs[:, 0], axis=0).any())

    def add_residual(self, rungs: list[Trial]) -> None:
        settings, physics = self.settings, self.compared["none"]
        automatic = settings.residual == "auto"
        if automatic and self.search.exam is None:
            return
        eligible = [physics] if automatic else []
        for candidate in candidates_for(
            physics.trial.model.system, physics.trial.record, settings.residual, settings.sees
        ):
            if eligible and self.leaves_only_noise(self.scored["hybrid"]):
                break
            self.progress(f"Fitting a residual: {candidate}")
            contender = self.search.hybrid(rungs, candidate, settings.hidden, self.starts, settings.seed)
            if contender is not None:
                self.compared[str(candidate)] = contender
                eligible.append(contender)
                chosen = eligible[simplest_adequate([item.losses for item in eligible])]
                self.keep(hybrid=chosen.trial)
        if settings.residual not in ("auto", "none") and not eligible:
            raise FitError(f"The {settings.residual!r} residual diverged from every start. Try residual='auto'.")
        # The formula's own error may have hidden the difference between the holds.
        if (
            self.has_holds_to_choose()
            and (hybrid := self.search.judge(self.scored["hybrid"])).error < physics.error / 2
        ):
            self.keep(hybrid=self.search.best_hold(hybrid).trial)

    def leaves_only_noise(self, trial: Trial) -> bool:
        """Whether the errors are white, so that no freer model could be told from this one."""
        ladder = self.search.ladder
        windows = ladder.windows(trial, trial.length)
        if (
            windows.sizes.sum() < 400
            or trial.length < min(self.horizon, ladder.ranges.durations(trial.record).max()) / 2
        ):
            return False
        errors = trial.simulate(windows, ladder.starts(trial, windows)).errors
        return bool((correlation_lengths(errors, np.isfinite(trial.record.y[windows.samples()])) < 1.02).all())

    def refit(self, trial: Trial) -> Trial:
        """Go on from a trial with all the samples, and with longer windows if only the held-out blocks cut them short."""
        ladder, reached = self.plan.everything, self.search.ladder.ranges.durations(trial.record).max()
        last = self.search.longest if trial.length > 0.99 * reached else trial.length
        few = 8 if ladder.ranges.sizes.sum() > 200_000 else 25
        try:
            trial = [*ladder.climb(trial, trial.length, min(last, GROWTH**2 * trial.length), few, TOLERANCE)][-1]
            return ladder.stage(trial, trial.length, few, TOLERANCE if trial.weights else 1e-7)
        except FitError:
            return trial
