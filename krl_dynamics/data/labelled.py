"""Logs with a name beside every number, as serial plotters take them: "t:0.5, x:12"."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krl_dynamics.data.cells import literal
from krl_dynamics.data.grid import ROWS, Grid

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|inf|ovf"
_PAIR = re.compile(rf"[\s,;|]*([^\W\d][^:=,;|\t]{{0,40}}?) ?[:=]\s*(?:{_NUMBER})(?![^\s,;|])")


def labelled_grid(lines: pa.Array, missing: tuple[str, ...]) -> Grid | None:
    """The numbers under a header made of their names, if most lines have the same names; otherwise None."""
    middle = lines[len(lines) // 2].as_py()[:2000]
    names = _PAIR.findall(middle)
    if len(names) < 2 or _PAIR.sub("", middle).strip(" \t,;|"):
        return None
    pairs = [rf"{literal(name)} ?[:=]\s*(?P<n{i}>{_NUMBER})" for i, name in enumerate(names)]
    found = pc.extract_regex(lines, r"^\s*" + r"[\s,;|]+".join(pairs) + r"[\s,;|]*$")
    if 2 * found.null_count >= len(lines):
        return None
    # Other lines stay whole, so that they are reported as skipped.
    tab = pa.scalar("\t", lines.type)
    rows = pc.coalesce(pc.binary_join_element_wise(*found.flatten(), tab), pc.replace_substring(lines, "\t", " "))
    first = pc.index(found.is_valid(), True).as_py()
    cells = pc.split_pattern(rows, "\t").cast(ROWS)
    numbers = np.insert(np.arange(1, len(lines) + 1), first, first + 1)
    return Grid(pa.concat_arrays([cells[:first], pa.array([names], ROWS), cells[first:]]), numbers, "\t", missing)
