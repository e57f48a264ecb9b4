"""The residual: a factor on each edge's cost, and a cost for each turn."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from krl_dynamics.residual.network import Network
from krl_dynamics.routing.features import Description

# Every weight has a standard normal prior. These scales say how far one unit of each moves a log cost or a turn's cost.
EDGE, STREET, TURN = 0.3, 0.2, 0.5
EDGE_NETWORK, TURN_NETWORK = 0.15, 0.4
TIME = 0.7  # as a share of the above
TURN_START = -1.5


class Corrections(nn.Module):
    """An ensemble. Each correction is a network of the features, plus a weight for that very edge, street or turn."""

    def __init__(self, seen: Description, terms: int, hidden: Sequence[int], members: int, seed: int) -> None:
        super().__init__()
        self.seen = seen
        self.edge_network = Network(seen.edges.rows.shape[1], terms, hidden, seed, members)
        self.turn_network = Network(seen.turns.rows.shape[1], 1, hidden, seed + 1, members)
        self.edges, self.streets, self.turns, self.levels = (
            nn.Parameter(torch.zeros(members, *shape, dtype=torch.float64))
            for shape in [(len(seen.street), terms), (seen.street.max() + 1, terms), (len(seen.turns.kind),), (2,)]
        )
        self.term_scale = torch.as_tensor(np.r_[1.0, np.full(terms - 1, TIME)])
        self.constant = torch.eye(1, terms, dtype=torch.float64)

    def forward(self) -> tuple[Tensor, Tensor]:
        """The `effects` and `turns` of each member's `Costs`: shapes (members, edges, terms) and (members, turns)."""
        edge, turn = (
            network(torch.as_tensor(inputs.rows)).index_select(1, torch.as_tensor(inputs.kind))
            for network, inputs in ((self.edge_network, self.seen.edges), (self.turn_network, self.seen.turns))
        )
        street = self.streets.index_select(1, torch.as_tensor(self.seen.street))
        effects = (EDGE_NETWORK * edge + EDGE * self.edges + STREET * street) * self.term_scale
        # The levels have no prior: how strictly drivers keep to the cheapest way, and what any junction costs.
        effects = effects + self.levels[:, 0, None, None] * self.constant
        turns = TURN_NETWORK * turn[..., 0] + TURN * self.turns + self.levels[:, 1, None] + TURN_START
        return effects, nn.functional.softplus(turns)

    def penalty(self) -> Tensor:
        """Minus the log prior of each member, shape (members,)."""
        weights = [self.edges, self.streets, self.turns, *self.edge_network.matrices, *self.turn_network.matrices]
        return torch.stack([weight.square().flatten(1).sum(1) for weight in weights]).sum(0) / 2
