"""A fit in plain words and small tables, alike on the page and in the terminal."""

import math
import re
from collections.abc import Sequence
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from krl_dynamics.base.errors import listing
from krl_dynamics.data.run import Run
from krl_dynamics.fitting.record import Record
from krl_dynamics.fitting.result import LABELS, Fit
from krl_dynamics.physics.system import System

POOR, ROUGH = 0.5, 0.2  # Errors as shares of the spread. Guessing the mean scores 1.
CLEAR = 1.1  # Errors within this ratio count as level.
FEW = 30  # Held-out samples.
MOST_COLUMNS = 3
MOST_ALIKE = 4

MEANINGS = {
    "none": "the formula alone",
    "timing": "a lag between the velocities and the coordinates, with no network",
    "conservative": "a learned potential energy, which neither adds nor takes energy",
    "hamiltonian": "a learned energy, which the motion conserves",
    "dissipative": "a learned potential and a learned damping, which can only take energy out",
    "force": "a learned force, which leaves the kinematics exact",
    "free": "a learned correction to every rate",
}
_REMEDY = (
    "Check the units and the columns, look for a missing input, and try better starting values or another formula."
)


class Verdict(NamedTuple):
    text: str
    tone: Literal["good", "neutral", "warning"]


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


def spreads(record: Record) -> dict[str, float]:
    """Each channel's standard deviation. However often an angle turns, a blind guess misses it by at most π/√3."""
    spread = np.where(record.periodic, np.minimum(record.spread, math.pi / 3**0.5), record.spread)
    return dict(zip(record.channels, spread.tolist(), strict=True))


def shares(fit: Fit, model: str) -> dict[str, float]:
    """A model's held-out errors as shares of each channel's spread in the log."""
    spread = spreads(fit.evidence.trial.record)
    return {name: error / spread[name] for name, error in fit.scores[model].items()}


def typical_share(fit: Fit, model: str) -> float:
    """Their geometric mean, by which the models are ranked."""
    return float(np.exp(np.log(np.maximum(list(shares(fit, model).values()), 1e-14)).mean()))


def best_row(fit: Fit) -> int:
    """The row of `score_table` with the least error."""
    return int(np.argmin([typical_share(fit, model) for model in models(fit)]))


def models(fit: Fit) -> list[str]:
    """The scored models. With no residual the hybrid is the formula, and is not shown twice."""
    return [model for model in fit.scores if model != "hybrid" or fit.structure != "none"]


def error_text(fit: Fit, model: str) -> str:
    """A model's error: in its unit for one channel, and else as a share of the spread."""
    (name, error), *others = fit.scores[model].items()
    if math.isinf(typical_share(fit, model)):
        return "diverged"
    if others:
        return f"{percent(typical_share(fit, model))} of the spread"
    return f"{error:.3g} {unit_of(name, fit.model.system, fit.runs)}".strip()


def percent(share: float) -> str:
    return "diverged" if math.isinf(share) else f"{100 * share:,.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"


def verdict(fit: Fit) -> Verdict:
    """What the held-out errors say, whichever model they favour."""
    if not fit.scores:
        text = "The log is too short to hold any of it out, so nothing says how well this model predicts. Record more."
        return Verdict(text, "warning")
    text, tone = _ranking(fit)
    own = shares(fit, "hybrid")
    if tone != "warning" and (weak := [name for name, share in own.items() if share > POOR]):
        text, tone = f"{text} It predicts {listing(weak, 4)} poorly, though.", "warning"
    by_run = any(item.groups for item in fit.parameters.values())
    if len(fit.runs) > 1 and not by_run and typical_share(fit, "hybrid") > ROUGH:
        text += " If the runs differ in a parameter, such as a sensor's zero, name it with --per-run."
    if (count := sum(len(piece.t) for piece in fit.held_out)) < FEW:
        text += f" The score rests on only {count} sample{'s' * (count > 1)}, so take it as a hint."
        tone = "neutral" if tone == "good" else tone
    return (
        Verdict(f"Interrupted; this is the best so far. {text}", "warning") if fit.interrupted else Verdict(text, tone)
    )


def _ranking(fit: Fit) -> Verdict:
    formula, hybrid = typical_share(fit, "formula"), typical_share(fit, "hybrid")
    network = typical_share(fit, "network") if "network" in fit.scores else math.inf
    plain = fit.structure == "none"
    name = "formula" if plain else "hybrid"

    def told(model: str) -> str:
        return "diverges" if math.isinf(typical_share(fit, model)) else f"is off by {error_text(fit, model)}"

    own = f"On held-out data it {told('hybrid')}"
    if min(formula, hybrid, network) > POOR:
        size = f", which is {percent(hybrid)} of the spread" * (len(fit.scores["hybrid"]) == 1 and hybrid < math.inf)
        return Verdict(f"Nothing predicts this log well. The {name} {told('hybrid')}{size}. {_REMEDY}", "warning")
    ahead = CLEAR * network < hybrid and network < formula
    if ahead and hybrid < min(2 * network, ROUGH):
        alone = f"; the formula alone {told('formula')}" * (not plain)
        return Verdict(
            f"The {name} predicts well, though a network alone does somewhat better. On held-out data the {name} "
            f"{told('hybrid')}, and the network {told('network')}{alone}.",
            "neutral",
        )
    if ahead:
        return Verdict(
            f"A network alone predicts best. On held-out data it {told('network')}, where the {name}, which is the "
            f"saved model, {told('hybrid')}. The formula may not suit this system, or the fit may need more --starts.",
            "warning",
        )
    if plain and len(fit.candidates) == 1 and "network" not in fit.scores:
        return Verdict(f"The formula was calibrated, and no residual was tried. {own}.", "neutral")
    if plain and hybrid > ROUGH:
        return Verdict(
            f"The formula predicts only roughly, and no residual clearly helped. {own}. What is left may be noise, "
            "or something that the log does not record.",
            "neutral",
        )
    if plain:
        return Verdict(f"The formula is enough: no residual clearly helped, so it is kept alone. {own}.", "good")
    if CLEAR * formula < hybrid:
        return Verdict(
            f"The residual did not carry over to held-out data: the hybrid {told('hybrid')}, and the formula alone "
            f"{told('formula')}. Prefer the formula, with --residual none, or record more.",
            "warning",
        )
    if formula < CLEAR * hybrid:
        return Verdict(f"The hybrid gains little. {own}, and the formula alone {told('formula')}.", "neutral")
    opening = (
        "The hybrid predicts best"
        if "network" in fit.scores and CLEAR * hybrid < network
        else "The hybrid beats the formula"
    )
    rival = f" A network alone {told('network')}." if "network" in fit.scores else ""
    rough = f" That still leaves {percent(hybrid)} of the spread, so its predictions are rough." * (hybrid > ROUGH)
    gain = f", {_times(formula / hybrid)} as much" * math.isfinite(formula)
    text = f"{opening}. {own}; the formula alone {told('formula')}{gain}.{rival}{rough}"
    return Verdict(text, "neutral" if rough else "good")


def _times(ratio: float) -> str:
    return f"{ratio:.1f} times" if ratio < 10 else f"{ratio:,.0f} times"


def score_table(fit: Fit) -> tuple[list[str], list[list[str]]]:
    """Each model's held-out error, by channel; or, for many channels, its worst."""
    channels, system = list(fit.scores["hybrid"]), fit.model.system
    few = len(channels) <= MOST_COLUMNS
    columns = [f"RMSE of {label(name, system, fit.runs)}" for name in channels] if few else ["worst channel"]
    rows = []
    for model in models(fit):
        errors, (worst, share) = fit.scores[model], max(shares(fit, model).items(), key=lambda item: item[1])
        cells = [f"{errors[name]:.3g}".replace("inf", "∞") for name in channels]
        rows.append([LABELS[model], *(cells if few else [f"{worst}: {percent(share)}"])])
        rows[-1].append(percent(typical_share(fit, model)))
    return [f"held-out free runs of {fit.horizon:.3g} s", *columns, "share of the spread"], rows


def structure_text(fit: Fit) -> str:
    """The residual that was chosen, what it sees, and the hold if any input varies."""
    model = fit.model
    text = f"Residual: {fit.structure}, {MEANINGS[fit.structure]}."
    if model.features:
        text += f" It sees {listing(model.features, 8)}."
    if fit.structure == "timing":
        text += f" The lag is {model.weights()['lag'][0]:.3g} s."
    if np.ptp(fit.evidence.trial.record.inputs[:, 0], axis=0).any():
        text += f" Inputs between samples: {fit.hold} hold."
    return text


def notes(fit: Fit) -> list[str]:
    """The fit's notes, and those on single parameters. Many that differ only in their numbers are shown once."""
    subjects: dict[str, list[str]] = {}
    for name, item in fit.parameters.items():
        if item.note and item.note not in fit.notes:
            subjects.setdefault(item.note, []).append(name)
    alike: dict[str, list[str]] = {}
    for note in fit.notes:
        alike.setdefault(re.sub(r"[\d.,]*\d", "", note), []).append(note)
    for group in alike.values():
        if len(group) > MOST_ALIKE:
            group[:] = [f"{group[0]} The summary has {len(group) - 1:,} more like this."]
    return [*chain(*alike.values()), *(f"{listing(names)}: {note}" for note, names in subjects.items())]
