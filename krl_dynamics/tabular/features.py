"""The columns that the residual sees. Those that only label the rows are left out, since they can leak the target."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from krl_dynamics.base.errors import DataError, KRLError
from krl_dynamics.residual.encoding import is_quantity, labels, numbers
from krl_dynamics.tabular.residual.inputs import MAX_INPUTS
from krl_dynamics.tabular.rows import need

# What pandas, Arrow and R call a column that had no header.
_INDEX = re.compile(r"Unnamed: \d+(\.\d+)*(_level_\d+)?|level_\d+|__index_level_\d+__|\.\.\.\d+|row\.?names?|")
_NUMBER = r"(id|idx|index|key|n[or]|num|number|n[°º]|#)"
# What gets numbered. With any other word, as in "Reynolds number", a number is a measurement.
_NUMBERED = (
    "row|line|rank|record|entry|item|obs|observation|case|sample|specimen|test|run|serial|s|sl|sr"
    "|patient|subject|participant|student|customer|user|account|order|invoice|part"
)
_IDENTIFIER = re.compile(
    rf"(?i:({_NUMBERED})[ _./-]*{_NUMBER}\.?|{_NUMBER}\.?|row|rank|record|entry|obs|observation|case|sample|specimen"
    r"|serial|g?uu?id|.*[ _.-]id|id[ _.-].*|.*phone[ _]?(n[or]|number)?|tel\.?|mobile)|.*[a-z]I[Dd]"
)
_TIME = re.compile(r"(?i)^t\b|time|date|second|minute|hour|day|week|month|year|(?<![a-z])age|cycle|step|epoch|frame")


def named_features(given: Any, frame: pd.DataFrame) -> list[str]:
    """The columns that the user offers to the residual: by default all."""
    if given is None:
        if frame.shape[1] > MAX_INPUTS:
            raise DataError(
                f"There are {frame.shape[1]:,} columns; the limit is {MAX_INPUTS:,}. Name fewer as features."
            )
        return list(frame.columns)
    if isinstance(given, str) or not np.iterable(given):
        raise KRLError(f"features must be a list of column names, and is {given!r}.")
    names = list(dict.fromkeys(map(str, given)))
    need(frame, names, "features")
    return names


def default_features(frame: pd.DataFrame, y: Any, meant: Collection[str]) -> tuple[list[str], list[str]]:
    """The columns of a typed frame that are safe to learn from, and a note on each of the others.

    Args:
        meant: Columns that the formula names, which are therefore no mere labels.
    """
    targets = dict(y.items()) if isinstance(y, pd.DataFrame) else {getattr(y, "name", None): y}
    outputs = [column for _, column in pd.DataFrame(np.asarray(y).reshape(len(frame), -1)).infer_objects().items()]
    blank = set(frame.attrs.get("unnamed", ()))
    blank = set() if blank >= set(frame.columns) else blank  # A file with no header at all.
    reasons = {}
    for place, (name, column) in enumerate(frame.items()):
        unnamed = name in blank or bool(_INDEX.fullmatch(str(name)))
        if name in targets and np.array_equal(labels(column), labels(pd.Series(targets[name]))):
            reasons[name] = "it is the target"
        elif column.isna().all():
            reasons[name] = "it is empty"
        elif name not in meant and (
            (unnamed and place == 0 and frame.shape[1] > 1)
            or _labels_rows(column, unnamed, outputs * (frame.shape[1] > 1))
        ):
            reasons[name] = "it only labels the rows. If it is a measurement, name it among the features"
    notes = [f"The residual does not see the column {name!r}: {reason}." for name, reason in reasons.items()]
    return [name for name in frame.columns if name not in reasons], notes


def _labels_rows(column: pd.Series, unnamed: bool, targets: Iterable[pd.Series]) -> bool:
    name, filled = str(column.name).strip(), column.dropna()
    if not is_quantity(column):
        return len(filled) > 2 and pd.Series(labels(filled)).nunique() > 0.9 * len(column)
    values = numbers(filled)
    if column.dtype.kind not in "iuf" or not np.isfinite(values).all() or (values % 1).any():
        return False
    distinct = len(np.unique(values))
    if unnamed or (_IDENTIFIER.fullmatch(name) and distinct >= max(len(values) / 2, 3)):
        return True
    # Under any other name, the rows' numbers are told from a count of days by the target being sorted along them.
    # They count by one, except where rows were deleted.
    counts = len(column) == distinct > 1 and np.median(np.diff(np.sort(values))) == 1 and not _TIME.search(name)
    return counts and any(_is_sorted(target.iloc[np.argsort(values)]) for target in targets)


def _is_sorted(target: pd.Series) -> bool:
    """Whether it rises or falls nearly throughout, as within sorted groups, or has each of a few values in one run."""
    codes = pd.factorize(numbers(target) if is_quantity(target) else labels(target), sort=True)[0]
    changes = np.sign(np.diff(codes)[np.diff(codes) != 0])
    grouped = 0 < len(changes) == codes.max() < len(codes) / 4
    return bool(grouped or (len(changes) >= 8 and abs(changes.mean()) >= 0.8))
