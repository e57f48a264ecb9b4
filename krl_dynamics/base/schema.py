"""Checked fields from TOML files and dictionaries."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import pydantic

from krl_dynamics.base.errors import DataError, FormulaError, suggestion
from krl_dynamics.base.text import decode, read_bytes

MAX_TOML_BYTES = 2_000_000


class Schema(pydantic.BaseModel):
    """Immutable fields whose validation fails with a `KRLError`."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def checked(cls, fields: Mapping[str, Any], where: str) -> Self:
        """Validate `fields`; `where` opens the message of any error."""
        try:
            return cls.model_validate(fields)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            if first["type"] == "extra_forbidden":
                raise FormulaError(f"{where}: unknown field {place!r}. {suggestion(place, cls.model_fields)}") from None
            raise FormulaError(f"{where}: {place or 'fields'}: {first['msg']}.") from None


def read_toml(path: str | Path) -> dict[str, Any]:
    """The contents of a TOML file, also as Windows saves it."""
    try:
        text = decode(read_bytes(path, MAX_TOML_BYTES))
    except DataError as error:
        raise FormulaError(f"Cannot read {path}. {error}") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = place and text.split("\n")[int(place[1]) - 1].rstrip()
        shown = f" That line is {line[:80]!r}." if line else ""
        raise FormulaError(
            f"{path} is not valid TOML: {error}.{shown} Use plain spaces, and straight quotes around text."
        ) from None
