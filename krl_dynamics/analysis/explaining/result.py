"""What `explain` returns."""

import html
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import tomli_w

from krl_dynamics.analysis.explaining import latex
from krl_dynamics.analysis.explaining.curves import Curve
from krl_dynamics.base.errors import KRLError, listing
from krl_dynamics.base.parameter import Estimate
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.residuals.terms import FUNCTION
from krl_dynamics.physics.system import System
from krl_dynamics.residual.selection import clearly_better, typical_error
from krl_dynamics.residual.subsets import Survey

if TYPE_CHECKING:
    from krl_dynamics.tabular.estimator import KRLEstimator

LABELS = {"formula": "formula, calibrated", "hybrid": "hybrid", "written": "formula with the terms"}
CLOSE = 1.1  # A formula whose error is within this ratio of the hybrid's does as well.
ROUGH, MOST = 1.5, 0.75  # Within this ratio it is still an explanation, if it explains this share.


@dataclass(frozen=True)
class FoundTerm:
    """A term that was added."""

    name: str  # In words, such as "dry friction".
    symbol: str  # Its coefficient's name among the parameters.
    formulas: Mapping[str, str]  # By coordinate, state or output, such as {"q": "-c_dry*sign(q_dot)"}.
    coefficient: float
    stderr: float
    share: float  # Its part of the squared error that the terms remove together.

    @property
    def formula(self) -> str:
        """Its formulas on one line."""
        several = len(self.formulas) > 1 or any(" " in name for name in self.formulas)
        return "; ".join(f"{name}: {text}" if several else text for name, text in self.formulas.items())


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """A formula with the terms that it lacked, and how it does on held-out data."""

    terms: tuple[FoundTerm, ...]
    adequate: bool  # False if no short formula fits: the hybrid predicts far better.
    explained: float | None  # The share of the formula's removable squared error that the terms remove.
    formulas: Mapping[str, str]  # Each equation's text, by a label such as "force on q", or by output.
    scores: Mapping[str, Mapping[str, float]]  # Held-out errors of "formula", "hybrid" and "written", by channel.
    metric: str
    parameters: Mapping[str, Estimate]  # The formula's own and the terms', fitted together on all the data.
    notes: tuple[str, ...]
    model: "Model | KRLEstimator"  # Ready to simulate or to predict.
    curves: tuple[Curve, ...] = field(repr=False)

    @property
    def system(self) -> System:
        """For a fit to runs: the system with the terms, and with the fitted values."""
        if not isinstance(self.model, Model):
            raise KRLError("The explanation of a table has no System. Use its .formulas, or its estimator, .model.")
        return self.model.system

    @property
    def verdict(self) -> str:
        """The result in plain words."""
        names = listing(term.name for term in self.terms)
        if not self.adequate:
            closest = f" The closest has {names}; do not take those for the cause." if self.terms else ""
            return (
                f"No short formula fits: the hybrid's held-out error is {self.ratio:.2g} times smaller than the best "
                f"one's.{closest} Keep the hybrid, or suggest terms of your own."
            )
        if not self.terms:
            return "No term is missing that these data can show."
        verdict = f"The formula lacks: {names}."
        if self.explained is not None:
            verdict += f" That explains {np.floor(1000 * self.explained) / 10:g}% of what it missed."
        return verdict + f" The hybrid's held-out error is still {self.ratio:.2g} times smaller." * (self.ratio > CLOSE)

    @property
    def ratio(self) -> float:
        """The written formula's held-out error over the hybrid's; NaN if nothing was held out."""
        if not self.scores:
            return np.nan
        written, hybrid = (np.array(list(self.scores[name].values())) + 1e-300 for name in ("written", "hybrid"))
        return float(np.exp(np.mean(np.log(written) - np.log(hybrid))))

    def to_toml(self) -> str:
        """The system file; for a table, the `knowledge` and `parameters` that an estimator takes."""
        if isinstance(self.model, Model):
            return self.system.to_toml()
        given = self.model.fitted_.hybrid.physics.parameters
        parameters = {name: given[name].to_dict() | {"value": item.value} for name, item in self.parameters.items()}
        return tomli_w.dumps({"knowledge": list(self.formulas.values()), "parameters": parameters})

    def to_latex(self) -> str:
        """The equations and the parameters' values as an `aligned` block, for math mode with amsmath."""
        sides = map(_side if isinstance(self.model, Model) else latex.name, self.formulas)
        return latex.block(zip(sides, self.formulas.values(), strict=True), self.parameters)

    def summary(self) -> dict[str, Any]:
        """The results as plain data."""
        return {
            "verdict": self.verdict,
            "adequate": self.adequate,
            "explained": self.explained,
            "terms": [asdict(term) for term in self.terms],
            "formulas": self.formulas,
            "parameters": {name: asdict(estimate) for name, estimate in self.parameters.items()},
            "metric": self.metric,
            "held_out": self.scores,
            "notes": list(self.notes),
        }

    def tables(self) -> dict[str, tuple[list[str], list[list[str]]]]:
        """The header and rows of the terms, the other parameters and the scores, by title. None is empty."""
        terms = [[t.name, t.formula, *_shown(self.parameters[t.symbol]), f"{t.share:.0%}"] for t in self.terms]
        symbols = {term.symbol for term in self.terms}
        others = [[name, *_shown(item)] for name, item in self.parameters.items() if name not in symbols]
        channels = list(self.scores.get("written", ()))
        scores = [[LABELS[name], *(f"{errors[c]:.3g}" for c in channels)] for name, errors in self.scores.items()]
        tables = {
            "Terms": (["term", "formula", "coefficient", "standard error", "share"], terms),
            "Parameters": (["parameter", "value", "standard error"], others),
            "Scores": (["model", *(f"held-out {self.metric} of {c}" for c in channels)], scores[: 2 + bool(terms)]),
        }
        return {title: table for title, table in tables.items() if table[1]}

    def __repr__(self) -> str:
        lines = [self.verdict]
        for header, rows in self.tables().values():
            widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
            lines += ["", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in (header, *rows))]
        return "\n".join([*lines, *[""] * bool(self.notes), *self.notes])

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(repr(self))}</pre>'


def found_terms(survey: Survey, estimates: Mapping[str, Estimate]) -> tuple[FoundTerm, ...]:
    """The terms of a survey that has only the chosen ones, the most important first."""
    found = []
    for term, share in zip(survey.terms, survey.shares(), strict=True):
        formulas, estimate = {name: term.written(name) for name in term.parts}, estimates[term.symbol]
        found.append(FoundTerm(term.name, term.symbol, formulas, estimate.value, estimate.stderr, float(share)))
    return tuple(sorted(found, key=lambda term: -term.share))


def share_explained(formula: np.ndarray, written: np.ndarray, best: np.ndarray) -> float | None:
    """From each channel's mean loss: how much of the way from the formula to the best the terms go."""
    with np.errstate(all="ignore"):
        gained, possible = np.sum(1 - written / formula), np.sum(1 - np.minimum(best, written) / formula)
    return float(np.clip(gained / possible, 0, 1)) if possible > 0 else None


def is_adequate(written: np.ndarray, hybrid: np.ndarray, explained: float | None) -> bool:
    """From held-out losses of shape (pieces, channel): whether the terms give most of what the hybrid does."""
    ratio = typical_error(written + 1e-300) / typical_error(hybrid + 1e-300)
    return ratio <= (ROUGH if (explained or 0) >= MOST else CLOSE) or not clearly_better(hybrid, written)


def _side(label: str) -> str:
    """The left side in LaTeX of a system's formula with that label."""
    if label.startswith(FUNCTION):
        return latex.formula(label.removeprefix(FUNCTION))
    kind, _, name = label.rpartition(" ")
    if kind == "rate of":
        return latex.name(f"{name}_dot")
    return {"force on": "F_{%s}", "sensor of": "y_{%s}"}[kind] % latex.name(name) if kind else name[0].upper()


def _shown(estimate: Estimate) -> list[str]:
    if not estimate.identifiable:
        return ["not determined", ""]
    return [f"{estimate.value:.5g}", estimate.error_text()]
