"""The parameters of a formula that a record leaves free, and why."""

from dataclasses import replace

import numpy as np

from krl_dynamics.base.errors import listing
from krl_dynamics.base.graph import depends_on, gradient
from krl_dynamics.fitting.shooting.initial_states import refine
from krl_dynamics.fitting.shooting.objective import Objective
from krl_dynamics.residual.identifiability import Curvature

FLAT = 1e-10
NO_COLUMN = "The input {name} has no column{where}, so it is taken as zero."
NEVER_VARIES = "The input {name} never varies from {value:g},"


def undetermined(objective: Objective) -> dict[int, str]:
    """A sentence for each such parameter, by its place in `Layout`. The objective is that of the formula alone."""
    layout, (_, curvature, whole) = objective.layout, objective.information()
    iterate, starts = objective.split(objective.start)
    absorbed = ~(np.diag(curvature) >= FLAT * whole) | ~np.isfinite(whole)
    curvature[absorbed] = curvature[:, absorbed] = 0

    def same(values: np.ndarray) -> bool:
        """Whether other values can repeat the fitted motion, given other starts: a hidden state may be rescaled."""
        record, windows = iterate.record, objective.windows
        y = record.y.copy()
        y[windows.samples()] += iterate.simulate(windows, starts).errors
        twin = layout.assign(iterate, values).but(record=replace(record, y=y), sigma=record.spread)
        return bool(refine(twin, windows, starts, 20)[1].sum() < 1e-10 * windows.sizes.sum())

    names = layout.names
    notes = Curvature.of(curvature, FLAT).notes(names, layout.vector(iterate), same)
    equations = iterate.model.equations
    inputs = (
        iterate.model.system.inputs,
        equations.u,
        iterate.record.inputs[:, 0].T,
        np.isnan(iterate.record.u).all(axis=0),
    )
    for name, node, values, absent in zip(*inputs, strict=False):
        if notes and not np.ptp(values):
            own = [
                item for item, source in zip(equations.u, equations.sources, strict=True) if equations.u[source] is node
            ]
            effect = [slope for rate in equations.rates for slope in gradient(rate, own)]
            gains = [i for i in notes if depends_on(effect, [equations.theta[layout.owner[i]]])]
            for note in {notes[i] for i in gains}:
                members = [i for i in notes if notes[i] == note]
                cause = NEVER_VARIES.format(name=name, value=values[0]) + " which leaves"
                reason = f"{cause} {listing(dict.fromkeys(names[i] for i in members))} undetermined."
                rest = f"Vary {name}, or fix {names[members[0]]}." if len(members) == 1 else note
                if len(members) == 1 and absent:
                    notes[members[0]] = NO_COLUMN.format(name=name, where="")
                elif len(members) == 1 or values[0]:
                    notes |= dict.fromkeys(members, f"{reason} {rest}")
    return notes
