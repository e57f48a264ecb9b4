"""The user's own module, or a network too large for Levenberg–Marquardt, in the place of a fitted small network.

The student is taught the small network's residual, and then polished on free-run error. The physical parameters
stay as the small network's fit left them, and so do their standard errors.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from krl_dynamics.base.errors import KRLError
from krl_dynamics.base.graph import Node
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.data.windows import Windows, thinned
from krl_dynamics.fitting.selection.candidates import scaled
from krl_dynamics.fitting.selection.judge import Judge
from krl_dynamics.fitting.shooting import lockstep
from krl_dynamics.fitting.shooting.chart import state_of_point
from krl_dynamics.fitting.shooting.estimator import Estimator
from krl_dynamics.fitting.shooting.iterate import FREE, STARTS_ALONE, Iterate
from krl_dynamics.residual.training import Training, train

SMALL, MOST_WEIGHTS = (8,), 600
POINTS, LESSONS = 1500, 600  # States at which the residual is taught, and steps of L-BFGS.
SCATTER = 0.15  # In standard deviations. A third of those states lie off the fitted motion, where new runs will go.
STEPS, SAMPLES, POLISHES = 40, 6_000, 24  # Steps in a window, samples in all windows, and steps of L-BFGS.


@dataclass(frozen=True, eq=False)
class Student:
    """What the user asked for."""

    wanted: Model
    module: nn.Module | None
    seed: int

    @classmethod
    def of(cls, wanted: Model, module: nn.Module | None, seed: int) -> "Student | None":
        """None if the model can be fitted directly. A module that cannot be trained is refused before the work."""
        if module is None:
            return None if teacher_layers(wanted) == wanted.hidden else cls(wanted, None, seed)
        with torch.no_grad():
            copy.deepcopy(wanted).eval()(0.0, np.ones((2, len(wanted.system.state))))
        if not list(module.parameters()):
            raise KRLError("The residual module has no weights to fit. Write a known force into the formula instead.")
        return cls(wanted, module, seed)

    def __str__(self) -> str:
        return f"the network of layers {self.wanted.hidden}" if self.module is None else "your module"

    def distilled(self, teacher: Iterate, judge: Judge) -> Iterate:
        """The stand-in for a fitted iterate on the judge's samples."""
        student = self._taught(self._untaught(teacher), teacher)
        if not judge.folds or judge.feedback:
            return student
        estimator, blocks = judge.estimator, judge.folds[len(judge.folds) // 2].blocks
        training = estimator.on(estimator.ranges.within(~blocks.mask(teacher.record)))
        polished, outcome = _polished(student, teacher, [training, estimator.on(blocks)], POLISHES)
        # Gains on short windows count only if they last over the whole log.
        return polished if outcome.best_epoch and judge.whole(polished) < judge.whole(student) else student

    def _untaught(self, teacher: Iterate) -> Model:
        small, module = teacher.model, copy.deepcopy(self.module)
        hidden, sees = (self.wanted.hidden, small.sees) if module is None else (small.hidden, self.wanted.sees)
        model = Model(
            small.system, small.structure, hidden, self.seed, sees=sees, network=module, terms=small.terms, fading=True
        )
        if not any(weight.requires_grad for weight in (model if module is None else module).parameters()):
            model.requires_grad_(True)
        with torch.no_grad():
            scaled(teacher, model)
        # Scales carry over, and so does any part that keeps its size.
        own = tuple(part.name for part in model.blueprint.parts if getattr(part, "hidden", ()) is None)
        kept = {
            name: torch.tensor(array)
            for name, array in teacher.weights.items()
            if name.partition(".")[0].removesuffix("_gate") not in own
            and (hidden == small.hidden or not name[-1].isdigit())
        }
        model.residual.load_state_dict(kept, strict=False)
        return model

    def _taught(self, model: Model, teacher: Iterate) -> Iterate:
        samples = teacher.typical_samples(POINTS)
        points, generator = teacher.points[samples], np.random.default_rng(self.seed)
        stray = points[::2] + SCATTER * points.std(axis=0) * generator.normal(size=points[::2].shape)
        samples = np.r_[samples, samples[::2]]
        x = teacher.states_at(samples, np.vstack([points, stray]))
        # The effect on the rates is matched, since it is a potential's slope that matters.
        flows = [[*item.equations.learned_flow, *_rest(item)] for item in (teacher.model, model)]
        target = teacher.evaluate(flows[0], samples, x)
        sound = np.isfinite(target).all(axis=1)
        arguments, wanted = teacher.arguments(samples, x)[sound], torch.from_numpy(target[sound])
        size = wanted.square().mean(0).reshape(2, -1).sum(0).sqrt().repeat(2)
        scale = torch.where(size > 0, 1 / size, 0)

        def loss(rows: Tensor) -> Tensor:
            return ((lockstep.evaluate(model, flows[1], arguments) - wanted) * scale).square().mean()

        _train(model, loss, np.arange(len(wanted)), None, LESSONS, 50)
        return _holding(model, teacher)


def teacher_layers(wanted: Model) -> tuple[int, ...]:
    """The hidden layers of the network that Levenberg–Marquardt fits."""
    plain = Model(wanted.system, wanted.structure, wanted.hidden, sees=wanted.sees)
    large = sum(weight.numel() for weight in plain.parameters()) > MOST_WEIGHTS and sum(wanted.hidden) > sum(SMALL)
    return SMALL if large else wanted.hidden


def _polished(student: Iterate, teacher: Iterate, estimators: list[Estimator], epochs: int) -> tuple[Iterate, Training]:
    """Lower the free-run error on the first estimator's samples, and stop early on those of any second one."""
    model, record = copy.deepcopy(student.model), student.record
    length = min(teacher.length, STEPS * min(record.interval, teacher.step.dt))
    sets = [estimator.windows(teacher, length) for estimator in estimators]
    sets = [thinned(windows, SAMPLES // (1 + 2 * i)) for i, windows in enumerate(sets) if len(windows)]
    windows = Windows.of(pair for own in sets for pair in own.pairs())
    starts = estimators[0].starts(teacher, windows, FREE)
    parts = teacher.map(lambda part: part, windows, starts, STARTS_ALONE, FREE, 1 / teacher.sigma)
    sound = np.concatenate([np.isfinite(part.squares).all(axis=1) for part in parts])
    samples, inside = lockstep.padded(windows)
    counted = np.isfinite(record.y[samples]) & inside[..., None]
    # Each start is free: to first order, that removes from a window's errors whatever a change of start could supply.
    slopes = np.zeros((*counted.shape, teacher.states))
    slopes[inside] = np.nan_to_num(np.concatenate([part.jacobian for part in parts])).reshape(-1, *slopes.shape[2:])
    slopes = slopes.reshape(len(windows), -1, teacher.states) * sound[:, None, None]
    basis, strengths, _ = np.linalg.svd(slopes / (np.linalg.norm(slopes, axis=1)[:, None] + 1e-150), False)
    absorbed = torch.from_numpy(basis * (strengths > 1e-6)[:, None])
    channels, entry = student.readings, state_of_point(model.equations)

    def loss(rows: Tensor) -> Tensor:
        chosen = rows.numpy()
        theta = teacher.theta[record.run_of[windows.first[chosen]]]
        seen = lockstep.free_runs(model, teacher.grid, theta, windows[chosen], starts[chosen], entry, channels)
        at = chosen, slice(seen.shape[1])
        # The values come from the record, which knows the angles; the slopes are those of the prediction.
        errors = torch.from_numpy(record.errors(seen.numpy(force=True), samples[at])) + seen - seen.detach()
        errors = torch.where(torch.from_numpy(counted[at]), errors / torch.from_numpy(teacher.sigma), 0).flatten(1)
        freed = errors[:, None] @ absorbed[rows, : errors.shape[1]]
        return (errors.square().sum() - freed.square().sum()) / counted[at].sum()

    rows, held_out = np.split(np.flatnonzero(sound), [sound[: len(sets[0])].sum()])
    training = _train(model, loss, rows, held_out if len(held_out) else None, epochs, 10)
    return _holding(model, teacher), training


def _train(
    model: Model, loss: Callable[[Tensor], Tensor], rows: np.ndarray, held_out: np.ndarray | None, *limits: int
) -> Training:
    def steady(rows: Tensor) -> Tensor:
        model.eval()  # A line search needs the same loss each time, which dropout would not give.
        return loss(rows)

    training = train(model, steady, rows, held_out, optimizer="lbfgs", epochs=limits[0], patience=limits[1])
    if training.interrupted:
        raise KeyboardInterrupt
    return training


def _holding(model: Model, teacher: Iterate) -> Iterate:
    fresh = Iterate.of(model, teacher.record, teacher.step)
    return teacher.but(model=model, weights=fresh.weights, prior=fresh.prior)


def _rest(model: Model) -> list[Node]:
    """What a residual adds beside the flow of its energy."""
    return [whole - own for whole, own in zip(model.equations.residual, model.equations.learned_flow, strict=True)]
