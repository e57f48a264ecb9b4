"""The explanation of a model of a table."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from krl_dynamics.analysis.explaining.choices import Wanted, own_terms, unused_note
from krl_dynamics.analysis.explaining.curves import Curve, curves_of
from krl_dynamics.analysis.explaining.result import Explanation, found_terms, is_adequate, share_explained
from krl_dynamics.analysis.explaining.table_library import table_library
from krl_dynamics.analysis.explaining.table_search import Sample
from krl_dynamics.base.errors import listing
from krl_dynamics.base.formula import names_in, parse_formula
from krl_dynamics.base.terms import Term
from krl_dynamics.base.threads import one_thread
from krl_dynamics.residual.encoding import is_quantity, numbers
from krl_dynamics.tabular.classifier import KRLClassifier
from krl_dynamics.tabular.estimator import FitWarning, KRLEstimator
from krl_dynamics.tabular.knowledge import Formulas

SEARCH_ROWS = 20_000
SHOWN = 600


@one_thread()
def explain_table(
    model: KRLEstimator, X: Any, y: Any, weights: Any, wanted: Wanted, library: bool, say: Callable[[str], None]
) -> Explanation:
    """Terms are chosen on three quarters of the rows, scored beside a hybrid of those, and then fitted to all."""
    sample = Sample.of(model, X, y, weights)
    frame, physics, outputs = sample.rows.frame, model.fitted_.hybrid.physics, sample.outputs
    columns = {str(name): numbers(column) for name, column in frame.items() if is_quantity(column)}
    columns = {name: values for name, values in columns.items() if (np.abs(values) < 1e30).all()}
    seen = [name for name in frame.columns if frame[name].dtype != "category" or name not in physics.columns]
    # A table may carry its own target, which would explain everything.
    varied = {n: v for n, v in columns.items() if n in seen and np.ptp(v) and (v != sample.rows.targets.T).any(1).all()}
    known: dict[str, Any] = {**columns, **{name: item.value for name, item in model.parameters_.items()}}

    def values(text: str) -> np.ndarray:
        used = list(names_in(parse_formula(text, known)))
        return Formulas([text], [], used).scores([known[name] for name in used], [])

    taken = {*frame.columns, *physics.parameters}
    own = own_terms(wanted, outputs, known, taken, values)
    candidates = [*own, *(table_library(varied, outputs, taken) if library else [])]
    test, train = (
        sample.take(slice(None, None, 4)),
        sample.take(np.flatnonzero(np.arange(len(frame)) % 4)[:SEARCH_ROWS]),
    )
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        say("Trying terms")
        bare = train.written([], model)
        terms, sat = train.search(candidates, bare)
        say("Fitting the hybrid to the same rows, for comparison")
        hybrid = bare if model.residual == "none" else train.fitted()
        final = sample.written(terms, sat)

    losses = {"formula": test.losses(bare), "hybrid": test.losses(hybrid), "written": test.losses(sat)}
    means = {name: loss.mean(axis=0) for name, loss in losses.items()}
    metric, labels, power = ("log loss", ["class"], 1) if isinstance(model, KRLClassifier) else ("RMSE", outputs, 0.5)
    scores = {name: dict(zip(labels, (mean**power).tolist(), strict=True)) for name, mean in means.items()}
    explained = share_explained(*(means[name] for name in ("formula", "written", "hybrid"))) if terms else None

    notes = [item.note for item in final.parameters_.values() if not item.identifiable] + unused_note(own, terms)
    if skipped := [name for name in seen if name not in columns]:
        notes.append(f"No term can use a column that has labels or empty cells: {listing(skipped)}.")
    return Explanation(
        terms=found_terms(sample.survey(terms, final), final.parameters_),
        adequate=not hybrid.residual_kept_ or is_adequate(losses["written"], losses["hybrid"], explained),
        explained=explained if hybrid.residual_kept_ else None,
        formulas=dict(zip(outputs, final.knowledge, strict=True)),
        scores=scores,
        metric=metric,
        parameters=final.parameters_,
        notes=tuple(dict.fromkeys(notes)),
        model=final,
        curves=_curves(sample.take(slice(SHOWN)), final, terms, varied) if terms or model.residual_kept_ else (),
    )


def _curves(
    sample: Sample, final: KRLEstimator, terms: list[Term], columns: dict[str, np.ndarray]
) -> tuple[Curve, ...]:
    written, frame = final.fitted_.hybrid.physics, sample.rows.frame
    slopes = np.concatenate([written.slopes(chunk) for chunk in written.chunks(frame)])
    added = {t.name: slopes[..., i - len(terms)] * final.parameters_[t.symbol].value for i, t in enumerate(terms)}
    gap = np.add(*sample.model.fitted_.hybrid(frame)) - written(frame)
    return curves_of(sample.outputs, {name: values[: len(frame)] for name, values in columns.items()}, gap, added)
