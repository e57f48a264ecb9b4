"""Tables from users' files as the estimators take them, with rows named by their lines; and predictions as a table."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, listing
from krl_dynamics.base.formula import names_in, parse_formula
from krl_dynamics.data.columns import lines
from krl_dynamics.residual.encoding import is_quantity, numbers
from krl_dynamics.tabular.classifier import KRLClassifier
from krl_dynamics.tabular.estimator import KRLEstimator
from krl_dynamics.tabular.regressor import KRLRegressor


def usable(
    table: pd.DataFrame, used: Collection[str], categories: Collection[str], optional: Collection[str] = ()
) -> tuple[pd.DataFrame, list[str]]:
    """A table from `read_table`, and the reader's notes. It raises if a `used` column mixes numbers and text.

    Args:
        optional: Those of them that the user did not ask for.
    """
    problems = table.attrs.get("problems", {})
    for name in used:
        if name in problems and name not in categories:
            leave = " To do without it, use --ignore, or name the columns to see with --feature." * (name in optional)
            raise DataError(f"{problems[name]} If its values are labels, give it as --category.{leave}")
    frame = table.set_axis(pd.Index(lines(table), name="line"))
    frame.attrs = {key: table.attrs[key] for key in ("units", "unnamed") if key in table.attrs}
    idle = {note for name, note in table.attrs.get("remarks", {}).items() if name not in used or name in problems}
    notes = [note for note in table.attrs["notes"] if note not in idle]
    return frame.astype({name: "category" for name in categories if name in frame.columns}), notes


def formula_columns(formulas: Sequence[str], columns: Collection[str]) -> list[str]:
    """The columns that formulas name."""
    named = set().union(*(names_in(parse_formula(text)) for text in formulas))
    return [name for name in columns if name in named]


def complete_rows(frame: pd.DataFrame, needed: Sequence[str], drop: bool) -> tuple[pd.DataFrame, list[str]]:
    """The rows that have all the `needed` cells, and a note on the others, which are an error unless `drop`."""
    empty = frame[list(dict.fromkeys(needed))].isna()
    lacking = empty.any(axis=1).to_numpy()
    if not lacking.any():
        return frame, []
    names = " or ".join(repr(name) for name in empty.columns[empty.any()])
    which = f"{lacking.sum():,} of {len(frame):,} rows have no {names} (line {listing(frame.index[lacking], 8)})."
    if lacking.all() or not drop:
        raise DataError(f"{which} Fill them in" + ("." if lacking.all() else ", or leave them out with --drop-empty."))
    return frame[~lacking], [f"{which} They were left out."]


def giveaways(frame: pd.DataFrame, features: Collection[str], targets: Sequence[str]) -> list[str]:
    """A note on each feature that is all but a copy of a target."""
    pairs = [(f, t) for t in targets for f in features if is_quantity(frame[f]) and is_quantity(frame[t])]
    with np.errstate(all="ignore"):
        return [
            f"The column {feature!r} is almost a copy of {target!r}. If it is worked out from it, or will not be known "
            "for new rows, leave it out with --ignore."
            for feature, target in (pairs if len(frame) >= 10 else ())
            if abs(pd.Series(numbers(frame[feature])).corr(pd.Series(numbers(frame[target])), min_periods=10)) > 0.995
        ]


def predictions(
    model: KRLEstimator, frame: pd.DataFrame, shown: pd.DataFrame, level: float
) -> tuple[pd.DataFrame, list[str]]:
    """The rows as they are to be `shown`, with their predictions as further columns, and notes on them."""
    added: dict[str, np.ndarray] = {}
    notes = []
    if isinstance(model, KRLRegressor):
        parts = {"predicted": model.predict(frame), "formula": model.predict_physics(frame)}
        try:
            parts["low"], parts["high"] = model.predict_interval(frame, level)
        except DataError as error:
            notes.append(f"The predictions have no intervals. {error}")
        for i, name in enumerate(model.outputs_):
            added |= {f"{part} {name}": values.reshape(len(frame), -1)[:, i] for part, values in parts.items()}
    elif isinstance(model, KRLClassifier):
        added["predicted"] = model.predict(frame)
        added |= {f"chance of {name}": p for name, p in zip(model.classes_, model.predict_proba(frame).T, strict=True)}
    outside = added["outside"] = model.outside(frame)
    if outside.any():
        notes.append(
            f"{outside.sum():,} of {len(frame):,} new rows lie outside the training data (line "
            f"{listing(frame.index[outside], 8)}). The column 'outside' marks them."
        )
    result = shown.copy()
    for name, values in added.items():
        while name in result.columns:  # Such as an earlier prediction, which stays.
            name += " (new)"
        result[name] = values
    return result, notes
