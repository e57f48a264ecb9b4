"""The parameters of a formula that a record leaves free, and why."""

from dataclasses import replace

import numpy as np

from krl_dynamics.base.errors import listing
from krl_dynamics.base.graph import depends_on, gradient
from krl_dynamics.fitting import starts as start_states
from krl_dynamics.fitting.objective import Objective
from krl_dynamics.fitting.widening import reduced
from krl_dynamics.residual.identifiability import Curvature

FLAT = 1e-10
NO_COLUMN = "The input {name} has no column{where}, so it is taken as zero."
NEVER_VARIES = "The input {name} never varies from {value:g},"


def undetermined(objective: Objective) -> dict[int, str]:
    """A sentence for each such parameter, by its place in `Layout`. The objective is that of the formula alone."""
    layout, normal = objective.layout, objective.data_terms(objective.start)
    trial, starts = objective.split(objective.start)
    curvature = reduced(normal)[1]
    absorbed = np.diag(curvature) < FLAT * np.diag(normal.curvature)
    curvature[absorbed] = curvature[:, absorbed] = 0

    def same(values: np.ndarray) -> bool:
        """Whether other values can repeat the fitted motion, given other starts: a hidden state may be rescaled."""
        record, windows = trial.record, objective.windows
        y = record.y.copy()
        y[windows.samples()] += trial.simulate(windows, starts).errors
        twin = layout.assign(trial, values).but(record=replace(record, y=y), sigma=record.spread)
        return bool(start_states.refine(twin, windows, starts, 20)[1].sum() < 1e-10 * windows.sizes.sum())

    names = [list(trial.model.system.parameters)[i] for i in layout.owner]
    notes = Curvature.of(curvature, FLAT).notes(names, layout.vector(trial), same)
    equations = trial.model.equations
    inputs = trial.model.system.inputs, equations.u, trial.record.inputs[:, 0].T, np.isnan(trial.record.u).all(axis=0)
    for name, node, values, absent in zip(*inputs, strict=True):
        if notes and not np.ptp(values):
            effect = [gradient(rate, [node])[0] for rate in equations.rates]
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
