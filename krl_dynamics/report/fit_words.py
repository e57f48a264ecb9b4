"""A fit in plain words and small tables, alike on the page and in the terminal."""

import math
import re
from collections.abc import Sequence
from itertools import chain

import numpy as np
import sympy

from krl_dynamics.base.errors import listing
from krl_dynamics.base.formula import parse_formula
from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.fitting.data.record import Record
from krl_dynamics.fitting.result import LABELS, Fit
from krl_dynamics.physics.base_parameters import inertial_names
from krl_dynamics.physics.system import System

MOST_COLUMNS = 3
MOST_ALIKE = 4

MEANINGS = {
    "none": "the formula alone",
    "timing": "a lag between the velocities and the coordinates, with no network",
    "terms": "a few usual terms with fitted coefficients, and no network",
    "functions": "the system's learned functions",
    "friction": "a learned friction on each joint, which only takes energy out",
    "mass": "a learned potential and mass matrix, which conserve energy",
    "passive": "a learned potential, mass matrix and friction, which never add energy",
    "conservative": "a learned potential energy, which neither adds nor takes energy",
    "hamiltonian": "a learned energy, which the motion conserves",
    "dissipative": "a learned damping, which only takes energy out, plus a potential if it sees a coordinate",
    "force": "a learned force, which leaves the kinematics exact",
    "free": "a learned correction to every rate",
}


def unit_of(name: str, system: System, runs: Sequence[Run]) -> str:
    """A variable's unit, if a log or the system tells it."""
    base, _, order = name.rpartition("_")
    if stated := next((run.units[name] for run in runs if run.units.get(name)), "rad" * (name in system.angles)):
        return stated
    root = unit_of(base, system, runs) if base in system.state and order in ("dot", "ddot") else ""
    return root and root + ("/s" if order == "dot" else "/s²")


def label(name: str, system: System, runs: Sequence[Run]) -> str:
    """A variable's name with its unit, for an axis or a column."""
    unit = unit_of(name, system, runs)
    return f"{name} [{unit}]" if unit else name


def deviations(record: Record) -> dict[str, float]:
    """Each channel's standard deviation. However often an angle turns, a blind guess misses it by at most π/√3."""
    deviation = np.where(record.periodic, np.minimum(record.spread, math.pi / 3**0.5), record.spread)
    return dict(zip(record.channels, deviation.tolist(), strict=True))


def shares(fit: Fit, model: str) -> dict[str, float]:
    """A model's normalised RMSEs: each channel's held-out RMSE over its standard deviation in the log."""
    deviation = deviations(fit.evidence.iterate.record)
    return {name: error / deviation[name] for name, error in fit.scores[model].items()}


def typical_share(fit: Fit, model: str) -> float:
    """Their geometric mean, by which the models are ranked."""
    return float(np.exp(np.log(np.maximum(list(shares(fit, model).values()), 1e-14)).mean()))


def best_row(fit: Fit) -> int:
    """The row of `score_table` with the least error."""
    return int(np.argmin([typical_share(fit, model) for model in fit.shown]))


def error_text(fit: Fit, model: str) -> str:
    """A model's error: in its unit for one channel, and else normalised."""
    (name, error), *others = fit.scores[model].items()
    if math.isinf(typical_share(fit, model)):
        return "diverged"
    if others:
        return percent(typical_share(fit, model))
    return f"{error:.3g} {unit_of(name, fit.model.system, fit.runs)}".strip()


def percent(share: float) -> str:
    return "diverged" if math.isinf(share) else f"{100 * share:,.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def score_table(fit: Fit) -> tuple[list[str], list[list[str]]]:
    """Each model's held-out error, by channel; or, for many channels, its worst."""
    channels, system = list(fit.scores["hybrid"]), fit.model.system
    few = len(channels) <= MOST_COLUMNS
    columns = [f"RMSE of {label(name, system, fit.runs)}" for name in channels] if few else ["worst channel"]
    rows = []
    for model in fit.shown:
        worst, share = max(shares(fit, model).items(), key=lambda item: item[1])
        cells = [fit.score_text(model, name) for name in channels]
        rows.append([LABELS[model], *(cells if few else [f"{worst}: {percent(share)}"])])
        rows[-1].append(percent(typical_share(fit, model)))
    return [f"held-out free runs of {fit.horizon:.3g} s", *columns, "normalised RMSE"], rows


def structure_text(fit: Fit) -> str:
    """The residual that was chosen, what it sees, and the hold if any input varies."""
    model = fit.model
    text = (
        f"Residual: {fit.structure}, {MEANINGS[fit.structure]}."
        if fit.structure != "none" or not fit.added
        else "Residual: none."
    )
    if fit.added:
        sizes = (
            f"{name} ({symbol} = {fit.parameters[symbol].value:.3g} {fit.parameters[symbol].unit}".strip() + ")"
            for symbol, name in fit.added.items()
        )
        text = f"Written into the system: {listing(sizes, 12)}. {text}"
    if model.features:
        text += f" It sees {listing(model.features, 8)}{', and fades out away from the data' * model.fading}."
    for place, total in _sums(model).items():
        target = (
            place if " " in place else f"force on {place}" if place in model.system.coordinates else f"rate of {place}"
        )
        text += f" Added to the {target}: {str(total).replace('Abs(', 'abs(')}."
    if fit.structure == "timing":
        text += f" The lag is {model.weights()['lag'][0]:.3g} s."
    if fit.evidence.iterate.record.varied.any():
        text += f" Inputs between samples: {fit.hold} hold."
    return text


def _sums(model: Model) -> dict[str, sympy.Expr]:
    """A model's fitted terms, added up by the place where they act."""
    sums: dict[str, sympy.Expr] = {}
    for term, size in zip(model.terms, model.weights().get("coefficients", ()), strict=True):
        for place, formula in term.items():
            sums[place] = sums.get(place, 0) + sympy.Float(size, 4) * parse_formula(formula, functions=None)
    return sums


def notes(fit: Fit) -> list[str]:
    """The fit's notes, and those on single parameters. Many that differ only in their numbers are shown once."""
    subjects: dict[str, list[str]] = {}
    merged = inertial_names(fit.model.system)  # These are reported as base parameters.
    for name, item in fit.parameters.items():
        if item.note and item.note not in fit.notes and name not in merged:
            subjects.setdefault(item.note, []).append(name)
    alike: dict[str, list[str]] = {}
    for note in fit.notes:
        alike.setdefault(re.sub(r"[\d.,]*\d", "", note), []).append(note)
    for group in alike.values():
        if len(group) > MOST_ALIKE:
            group[:] = [f"{group[0]} The summary has {len(group) - 1:,} more like this."]
    own = (f"{'For each of ' * (len(names) > 1)}{listing(names)}: {note}" for note, names in subjects.items())
    return [*chain(*alike.values()), *own]
