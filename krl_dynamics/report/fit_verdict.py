"""What a fit's held-out errors say, and what to do next."""

import math
from typing import Literal, NamedTuple

from krl_dynamics.base.errors import listing
from krl_dynamics.fitting.result import Fit
from krl_dynamics.report.fit_diagnostics import likely_cause
from krl_dynamics.report.fit_words import error_text, percent, shares, typical_share

POOR, ROUGH = 0.5, 0.2  # Normalised RMSEs. Guessing the mean scores 1.
CLEAR = 1.1  # Errors within this ratio count as level.
FEW = 30  # Held-out samples.
_REMEDY = (
    "Check the units and the columns, look for a missing input, and try better starting values or another formula."
)


class Verdict(NamedTuple):
    text: str
    tone: Literal["good", "neutral", "warning"]


def verdict(fit: Fit) -> Verdict:
    """What the held-out errors say, whichever model they favour."""
    if not fit.scores:
        text = "The log is too short to hold any of it out, so nothing says how well this model predicts. Record more."
        return Verdict(text, "warning")
    text, tone = _ranking(fit)
    own = shares(fit, "hybrid")
    text += " The percentages are normalised RMSEs." * (len(own) > 1)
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
    plain = not fit.extended
    name = "formula" if plain else "hybrid"

    def told(model: str) -> str:
        return "diverges" if math.isinf(typical_share(fit, model)) else f"is off by {error_text(fit, model)}"

    own = f"On held-out data it {told('hybrid')}"
    if min(formula, hybrid, network) > POOR:
        size = f", a normalised RMSE of {percent(hybrid)}" * (len(fit.scores["hybrid"]) == 1 and hybrid < math.inf)
        return Verdict(
            f"Nothing predicts this log well. The {name} {told('hybrid')}{size}. {likely_cause(fit) or _REMEDY}",
            "warning",
        )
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
            f"The formula predicts only roughly, and no residual clearly helped. {own}. "
            + (likely_cause(fit) or "What is left may be noise, or something that the log does not record."),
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
        level = "The hybrid does about as well as the formula"
        return Verdict(f"{level}. {own}, and the formula alone {told('formula')}.", "neutral")
    opening = (
        "The hybrid predicts best"
        if "network" in fit.scores and CLEAR * hybrid < network
        else "The hybrid beats the formula"
    )
    alone = f" A network alone {told('network')}." if "network" in fit.scores else ""
    rough = f" The hybrid's normalised RMSE is still {percent(hybrid)}, so it is rough." * (hybrid > ROUGH)
    gain = f", {_times(formula / hybrid)} as much" * math.isfinite(formula)
    text = f"{opening}. {own}; the formula alone {told('formula')}{gain}.{rough}{alone}"
    return Verdict(text, "neutral" if rough else "good")


def _times(ratio: float) -> str:
    return f"{ratio:.1f} times" if ratio < 10 else f"{ratio:,.0f} times"
