"""What serial monitors and print statements put around a line of values: a time stamp, brackets, a closing mark."""

import pyarrow as pa
import pyarrow.compute as pc

from krl_dynamics.data.cells import matches

RECEIVED = "received"  # The column of a monitor's stamps.
_TIME = r"(?:\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d(?:[.,:]\d+)?"
_STAMP = rf"^(?:(?P<arrow>{_TIME}) ->|\[(?P<bracket>{_TIME})\]) ?"
_BARE = r"[-+\d.eE\s]*"  # Numbers and white space.
_LIST = r"[-+\d.eE ]+(?:,[-+\d.eE ]+)+,?"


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
