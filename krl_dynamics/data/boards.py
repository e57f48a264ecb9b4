"""What boards and serial monitors print around their values: time stamps, brackets, and labels as in "t:0.5, x:12"."""

from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from krl_dynamics.data.cells import UNIT_IN_CELL, literal, matches

RECEIVED = "received"  # The column of a monitor's stamps.
_TIME = r"(?:\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d(?:[.,:]\d+)?"
_STAMP = rf"^(?:(?P<arrow>{_TIME}) ->|\[(?P<bracket>{_TIME})\]) ?"
_BARE = r"[-+\d.eE\s]*"  # Numbers and white space.
_LIST = r"[-+\d.eE ]+(?:,[-+\d.eE ]+)+,?"
_VALUE = rf"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|inf|ovf)(?:{UNIT_IN_CELL})?"
_PAIR = rf"[\s>]*([\pL_][^:=,;|\t]{{0,40}}?) ?[:=]\s*({_VALUE})(?:[\s,;|]+|$)"


def without_stamps(lines: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    """The lines without a leading "10:15:03.120 -> " or "[10:15:03.120] ", and each line's stamp, if most have one."""
    sample = _sample(lines)
    if not _most(sample, _STAMP + ".*"):
        return lines, None
    if _most(sample, _STAMP + _BARE):  # White space divides these lines already, and the stamp is their first cell.
        lines = pc.replace_substring_regex(lines, rf"^{_TIME}( ->\D*)$", rf"{RECEIVED}\1")
        return pc.replace_substring(pc.replace_substring_regex(lines, rf"^\[({_TIME})\] ?", r"\1 "), "\t", " "), None
    stamps = pc.binary_join_element_wise(*pc.extract_regex(lines, _STAMP).flatten(), pa.scalar("", lines.type))
    return pc.replace_substring_regex(lines, _STAMP, ""), stamps.fill_null("")


def unwrapped(lines: pa.Array) -> pa.Array:
    """Lines such as "(1, 2)", "[1, 2]", "<1,2>" or "1.5,2;" as their numbers and commas alone, if most are so."""
    sample = _sample(lines)
    for pattern in (rf"[(\[<{{]({_LIST})[)\]>}}][,;]?", r"([-+\d.eE ,]*\.[-+\d.eE ,]*);"):
        if _most(sample, pattern) and _most(sample, ".*,.*"):
            return pc.replace_substring_regex(lines, f"^{pattern}$", r"\1")
    return lines


def _sample(lines: pa.Array) -> pa.Array:
    middle = lines[max(len(lines) // 2 - 50, 0) : len(lines) // 2 + 50]
    return middle.filter(pc.greater(pc.binary_length(middle), 0))


def _most(sample: pa.Array, pattern: str) -> bool:
    return bool(2 * matches(sample, pattern).sum() > len(sample))


def labelled_rows(lines: pa.Array) -> tuple[pa.Array, np.ndarray] | None:
    """Rows of values under a header of their names, and each row's line; None unless most lines are labelled alike.

    Other lines stay whole, so that they are reported as skipped.
    """
    if not _most(sample := _sample(lines), f"({_PAIR})+"):
        return None
    # With spaces around its signs, V would be a unit in "t = 5 V = 3".
    pairs = pc.replace_substring_regex(sample.filter(matches(sample, f"({_PAIR})+")), " ?[:=]", ":")
    counts = pc.replace_substring_regex(pairs, _PAIR, "\\1\t").to_pandas().str[:-1].value_counts()
    forms = counts.index[2 * counts > counts.max()]  # The names on each kind of line that keeps coming back.
    if 2 * counts[forms].sum() <= len(sample) or (counts.max() < 2 and (len(forms) > 1 or "\t" not in forms[0])):
        return None
    found = pd.DataFrame({form: _values(lines, form) for form in forms})
    found = found[found.notna().idxmax().sort_values().index]
    # A sample may take several lines. The next begins when the forms come round again.
    begins = np.diff(found.notna().to_numpy().argmax(axis=1), prepend=len(forms)) <= 0
    samples = found.groupby(found.index[begins][begins.cumsum() - 1]).first()
    parts = [cells.fillna("\t" * form.count("\t")) for form, cells in samples.items()]
    header = pd.Series(["\t".join(found)], samples.index[:1])
    others = lines.to_pandas().drop(found.index).str.replace("\t", " ")
    texts = pd.concat([header, reduce(lambda a, b: a + "\t" + b, parts), others]).sort_index(kind="stable")
    return pc.split_pattern(pa.array(texts.to_numpy(), lines.type), "\t"), texts.index.to_numpy() + 1


def _values(lines: pa.Array, names: str) -> pd.Series:
    """The values on each line that has just these names. Both are joined by tabs."""
    pairs = [rf"{literal(name)} ?[:=]\s*(?P<n{i}>{_VALUE})" for i, name in enumerate(names.split("\t"))]
    found = pc.extract_regex(lines, r"^[\s>]*" + r"[\s,;|]+".join(pairs) + r"[\s,;|]*$")
    return pc.binary_join_element_wise(*found.flatten(), pa.scalar("\t", lines.type)).to_pandas().dropna()
