"""What a user may say about how a file is written. `read_table` describes each option."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from krl_dynamics.base.errors import DataError, check_choice
from krl_dynamics.data.dates import ORDERS


@dataclass(frozen=True)
class Options:
    """Checked options. None leaves it to the reader."""

    sheet: str | int | None = None
    header: int | str | None = "auto"
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    encoding: str | None = None
    text: Collection[str | None] = ()
    codes: bool = True  # Whether identifiers such as 007 stay text.

    def __post_init__(self) -> None:
        header, separator = self.header, self.separator
        if header not in (None, "auto") and (isinstance(header, bool) or not isinstance(header, int | np.integer)):
            raise DataError(f"The header must be a line number from 1, 'auto' or None, not {header!r}.")
        if separator is not None and (not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n'):
            raise DataError(f"The separator must be one character, 'tab' or 'space', not {separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise DataError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        check_choice("order of dates", self.dates or ORDERS[0], ORDERS, DataError)
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise DataError(f"Unknown encoding {self.encoding!r}. Give a name such as 'cp1251'.") from None
