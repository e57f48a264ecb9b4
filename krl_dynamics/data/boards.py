"""What boards and serial monitors print around their values: time stamps, brackets, and labels as in "t:0.5, x:12"."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krl_dynamics.data.cells import UNIT_IN_CELL, literal, matches
from krl_dynamics.data.grid import ROWS

RECEIVED = "received"  # The column of a monitor's stamps.
_TIME = r"(?:\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d(?:[.,:]\d+)?"
_STAMP = rf"^(?:(?P<arrow>{_TIME}) ->|\[(?P<bracket>{_TIME})\]) ?"
_BARE = r"[-+\d.eE\s]*"  # Numbers and white space.
_LIST = r"[-+\d.eE ]+(?:,[-+\d.eE ]+)+,?"
_VALUE = rf"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|inf|ovf)(?:{UNIT_IN_CELL})?"
_PAIR = re.compile(rf"[\s,;|>]*([^\W\d][^:=,;|\t]{{0,40}}?) ?[:=]\s*(?:{_VALUE})(?![^\s,;|])(?!\s*[:=])")
_SAMPLE = 100  # Lines.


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
    forms = _usual_forms(lines)
    if not forms:
        return None
    found = [pc.extract_regex(lines, _pattern(names)) for names in forms]
    form = np.full(len(lines), -1)
    for i, values in enumerate(found):
        form[values.is_valid().to_numpy(zero_copy_only=False)] = i
    labelled = np.flatnonzero(form >= 0)
    if 2 * len(labelled) <= np.count_nonzero(pc.binary_length(lines).to_numpy()):
        return None
    # A sample may take several lines. The next begins when the forms come round again.
    begins = np.diff(form[labelled], prepend=len(forms)) <= 0
    owner, firsts = np.cumsum(begins) - 1, labelled[begins]
    cells = []
    for i, values in enumerate(found):
        source = np.full(len(firsts), -1)
        source[owner[form[labelled] == i]] = labelled[form[labelled] == i]
        cells += [column.fill_null("") for column in values.take(pa.array(source, mask=source < 0)).flatten()]
    others = np.flatnonzero(form < 0)
    header = pa.array(["\t".join(name for names in forms for name in names)], lines.type)
    samples = pc.binary_join_element_wise(*cells, pa.scalar("\t", lines.type))
    texts = pa.concat_arrays([header, samples, pc.replace_substring(lines.take(others), "\t", " ")])
    starts = np.concatenate([firsts[:1], firsts, others])
    order = np.argsort(starts, kind="stable")
    return pc.split_pattern(texts.take(order), "\t").cast(ROWS), starts[order] + 1


def _usual_forms(lines: pa.Array) -> list[tuple[str, ...]]:
    """The names on each kind of line that keeps coming back, in the order in which a sample has them."""
    middle = max(len(lines) // 2 - _SAMPLE // 2, 0)
    counts = Counter(_forms(lines[middle : middle + _SAMPLE]))
    most = max(counts.values(), default=0)
    usual = [names for names, count in counts.items() if 2 * count > most]
    if most < 2 and (len(usual) != 1 or len(usual[0]) < 2):
        return []
    opening = [names for names in _forms(lines[:_SAMPLE]) if names in usual]
    return list(dict.fromkeys(opening + usual))


def _forms(lines: pa.Array) -> list[tuple[str, ...]]:
    texts = [line for line in lines.to_pylist() if len(line) <= 2000 and (":" in line or "=" in line)]
    return [tuple(_PAIR.findall(text)) for text in texts if not _PAIR.sub("", text).strip(" \t,;|")]


def _pattern(names: tuple[str, ...]) -> str:
    pairs = [rf"{literal(name)} ?[:=]\s*(?P<n{i}>{_VALUE})" for i, name in enumerate(names)]
    return r"^[\s>]*" + r"[\s,;|]+".join(pairs) + r"[\s,;|]*$"
