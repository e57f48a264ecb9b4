"""Learning costs from routes, and judging them on routes that they were not learned from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from krl_dynamics.base.threads import spread
from krl_dynamics.residual import folds
from krl_dynamics.residual.adam import Workers
from krl_dynamics.residual.selection import averaging_weights
from krl_dynamics.residual.training import train
from krl_dynamics.routing.choice import Bundles, surprise
from krl_dynamics.routing.corrections import Corrections
from krl_dynamics.routing.features import describe
from krl_dynamics.routing.graph import Links, RoadGraph
from krl_dynamics.routing.search import Costs, Tree
from krl_dynamics.routing.trips import Routes, cheapest, edge_f1, fold_losses

MEMBERS = 5
LEAST_BUNDLES = 200  # Bundles are kept small enough to give this many, since it is bundles that are held out.
STEPS, PASSES = 150, 2  # Training lasts at most this many steps, or this many passes if they take longer.
EPOCH = 15  # steps between two scores, at most
BATCH, LEAST_BATCH, BATCH_EDGES = 32, 12, 150_000  # Bundles in a step; fewer where their searches pass so many edges.
SCORED = 64  # held-out bundles in a member's score
JUDGED = 1000  # held-out bundles in the comparison with Dijkstra
RATE = 0.05
PATIENCE, GAIN = 20, 0.005  # Stop after this many steps in which no member's score has fallen by this share.
SHARPNESS = 1.5  # The first guess: a detour as long as an average edge is exp(-SHARPNESS) times as likely.


@dataclass(frozen=True, eq=False)
class Learned:
    """The ensemble's mean costs, and how its members did on their held-out routes."""

    costs: Costs
    dijkstra: np.ndarray  # the edge F1 of each judged route
    hybrid: np.ndarray
    interrupted: bool

    @property
    def supported(self) -> bool:
        """Whether the members beat Dijkstra, by the rule that chooses among models everywhere.

        Costs are kept or dropped whole, so the greater weight decides. Any gain is worthwhile, since the members, each
        alone and on four fifths of the routes, understate their mean.
        """
        losses = [fold_losses(f1, np.arange(len(f1))) for f1 in (self.dijkstra, self.hybrid)]
        return bool(averaging_weights(losses, worthwhile=1.0)[1] > 0.5)


def learn(
    graph: RoadGraph,
    routes: Routes,
    when: np.ndarray,
    hidden: Sequence[int],
    seed: int,
    watch: Callable[[int, float], object] | None,
    n_jobs: int | None = None,
) -> Learned:
    """Fit the residual to two routes or more. `when` holds their departure terms, shape (routes, terms)."""
    links = graph.links
    origins, destinations = routes.ends(graph)
    bundles = _bundle(origins, destinations, when)
    sizes = np.diff(bundles.start)
    base = SHARPNESS * graph.cost / (graph.cost[routes.edges].mean() or 1.0)
    module = Corrections(describe(graph), when.shape[1], hidden, MEMBERS, seed)
    loss_for = partial(_loss_for, links, base, routes, bundles)

    split, generator = folds.split(len(sizes), MEMBERS, seed), np.random.default_rng(seed)
    batch = min(max(BATCH_EDGES // len(base), LEAST_BATCH), BATCH)
    per_pass = math.ceil(split.rows.shape[1] / batch)
    epoch = min(per_pass, EPOCH)
    training = train(
        module,
        loss_for(module),
        split.rows,
        generator.permuted(split.held_out, axis=1)[:, :SCORED],
        epochs=math.ceil(max(STEPS, PASSES * per_pass) / epoch),
        patience=math.ceil(PATIENCE / epoch),
        tolerance=GAIN,
        batch_size=batch,
        batches_per_epoch=epoch,
        learning_rate=RATE,
        seed=seed,
        watch=None if watch is None else lambda epoch, score: bool(watch(epoch, float(score.mean()))),
        workers=Workers(n_jobs, loss_for),
    )
    judge = np.where(generator.permutation(len(sizes)) < JUDGED, split.judge, -1)
    judge = np.repeat(judge, sizes)[np.argsort(bundles.routes)]

    def judged(interrupted: bool) -> Learned:
        with torch.no_grad():
            effects, turns = (output.contiguous().numpy() for output in module())
        driven, plain, scores = routes.lists(), Costs.plain(graph.cost, links), []
        for member in range(MEMBERS):
            own = np.flatnonzero(judge == member)
            found = (
                cheapest(links, costs, when[own, : costs.effects.shape[1]], origins[own], destinations[own])
                for costs in (plain, Costs(base, effects[member], turns[member]))
            )
            scores.append([edge_f1([driven[i] for i in own], predicted) for predicted in found])
        dijkstra, hybrid = np.concatenate(scores, axis=1)
        return Learned(Costs(base, effects.mean(axis=0), turns.mean(axis=0)), dijkstra, hybrid, interrupted)

    try:
        return judged(training.interrupted)
    except KeyboardInterrupt:
        return judged(True)  # It is short, and without it the finished training would be lost.


def _loss_for(
    links: Links, base: np.ndarray, routes: Routes, bundles: Bundles, module: Any
) -> Callable[[Tensor], Tensor]:
    """The loss of some bundles for each of the module's members."""
    sizes, trees = np.diff(bundles.start), [Tree.empty(links) for _ in module.levels]

    def loss(rows: Tensor) -> Tensor:
        outputs, chosen = module(), np.ascontiguousarray(rows.numpy())
        effects, turns = (output.detach().contiguous().numpy() for output in outputs)
        slopes = np.zeros_like(effects), np.zeros_like(turns)

        def work(first: int, last: int) -> list[float]:
            return [
                surprise(
                    links, Costs(base, effects[i], turns[i]), trees[i], routes, bundles, chosen[i],
                    Costs(base, slopes[0][i], slopes[1][i]),
                )
                for i in range(first, last)
            ]  # fmt: skip

        total = torch.as_tensor(np.concatenate(spread(work, len(trees))))
        if not module.training:
            return total / torch.as_tensor(sizes[chosen].sum(axis=1))
        # Terms that are zero, and whose derivatives are the ones that the search found.
        for output, slope in zip(outputs, slopes, strict=True):
            total = total + ((output - output.detach()) * torch.as_tensor(slope)).flatten(1).sum(1)
        return total / (chosen.shape[1] * sizes.mean()) + module.penalty() / len(bundles.routes)

    return loss


def _bundle(origins: np.ndarray, destinations: np.ndarray, when: np.ndarray) -> Bundles:
    order = np.lexsort((origins, *when.T, destinations))
    _, first, group = np.unique(np.c_[destinations, when][order], axis=0, return_index=True, return_inverse=True)
    place = np.arange(len(order)) - first[group]
    opens = np.flatnonzero(place % max(len(order) // LEAST_BUNDLES, 1) == 0)
    return Bundles(order, np.append(opens, len(order)), destinations[order[opens]], when[order[opens]])
