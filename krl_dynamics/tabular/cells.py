"""What a DataFrame's cells mean. Text is read as in a file, and new rows are brought to the training units."""

import warnings
from collections.abc import Collection, Mapping

import pandas as pd

from krl_dynamics.base.errors import DataError
from krl_dynamics.base.units import convert, split_header
from krl_dynamics.data.typed import typed_series
from krl_dynamics.residual.encoding import is_quantity, labels, numbers

_PADDED = r"\s*[-+]?0\d+\s*"


def typed(
    frame: pd.DataFrame, categories: Collection[str] = (), quantities: Collection[str] = (), parse: bool = True
) -> pd.DataFrame:
    """The columns with their kinds settled, and `attrs["units"]` for those that had a unit in their cells.

    Text that is mostly numbers is numbers, or else an error. Codes such as 007 are labels, except in `quantities`.

    Args:
        parse: Whether to read dates, truth values and units too. Knowledge that is code expects its text as it was.
    """
    result, units = frame.copy(deep=False), dict(frame.attrs.get("units", {}))
    for name, column in frame.items():
        if name in categories:
            result[name] = column.astype("category").array
        elif isinstance(column.dtype, pd.PeriodDtype) and parse:
            result[name] = column.dt.to_timestamp().array
        elif not is_quantity(column) and (column.dtype != "category" or (name in quantities and parse)):
            settled, unit = _typed(column.astype(object), name in quantities, parse)
            if column.dtype != "category" or unit:
                result[name] = (settled if is_quantity(settled) else column).array
                units |= {name: unit} if unit else {}
    result.attrs = {**frame.attrs, "units": {name: unit for name, unit in units.items() if name in frame.columns}}
    return result


def _typed(column: pd.Series, quantity: bool, parse: bool) -> tuple[pd.Series, str]:
    filled = column.dropna()
    if not filled.map(pd.api.types.is_scalar).all():
        return column, ""
    plain = pd.to_numeric(filled, errors="coerce").notna()
    if parse:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        parsed, unit = typed_series(pd.Series(distinct, name=column.name, dtype=object))
        # Among plain numbers, a file's marks for an empty cell, such as "n.d.", are for the user to confirm.
        if is_quantity(parsed) and parsed.notna().any() and (plain.mean() <= 0.5 or parsed.count() == filled.nunique()):
            return parsed.iloc[codes].set_axis(column.index), unit
        if not quantity and (plain.all() or pd.Series(labels(filled)).str.fullmatch(_PADDED).any()):
            return column, ""
    if plain.mean() <= 0.5:
        return column, ""
    try:
        return pd.Series(numbers(column), column.index), ""
    except DataError as error:
        raise DataError(str(error) + " If its values are labels, make it a category." * (not quantity)) from None


def in_units(
    frame: pd.DataFrame, trained: Mapping[str, str] | None, names: Collection[str]
) -> tuple[pd.DataFrame, list[str]]:
    """A typed frame with these columns in their training units, and notes. A bare number is taken to be in those.

    Args:
        trained: The unit of each column that had one in its cells. None if the model does not say.
    """
    given, notes = frame.attrs.get("units", {}), []
    result, units = frame.copy(deep=False), dict(given)
    for name in (name for name in names if name in given):
        header = split_header(name)[1]
        wanted = (trained or {}).get(name) or (header.text if header else "")
        if not wanted and trained is None:
            notes.append(f"The model is too old to say whether {name!r} was in {given[name]}. It is used as it is.")
        elif not wanted:
            raise DataError(
                f"Column {name!r} is in {given[name]}, and had no unit in training. Give bare numbers, in the unit "
                "that the training rows were in."
            )
        elif wanted != given[name]:
            try:
                result[name], units[name] = convert(numbers(frame[name]), given[name], wanted), wanted
            except DataError as error:
                raise DataError(f"Column {name!r} was in {wanted} in training. {error}") from None
            notes.append(f"Converted {name!r} from {given[name]} to {wanted}, as in training.")
    result.attrs = {**frame.attrs, "units": units}
    return result, notes


def as_in_training(
    frame: pd.DataFrame, trained: Mapping[str, str] | None, names: list[str], parse: bool
) -> pd.DataFrame:
    """New rows with these columns as numbers or dates, in their training units.

    A unit in `attrs` outlives the user's own conversion of the column, so converting by it gives a warning.
    """
    if not frame.attrs.get("units") and all(frame[name].dtype.kind in "biufmM" for name in names):
        return frame
    own, notes = in_units(typed(frame[names], (), names, parse), trained, names)
    if notes and (trained is None or frame.attrs.get("units")):
        warnings.warn(" ".join(notes), stacklevel=2)
    return frame.assign(**{name: own[name].array for name in names})
