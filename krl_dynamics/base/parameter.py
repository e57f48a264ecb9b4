"""A formula's parameter: as the user declares it, and as a fit estimates it."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.schema import Schema


@dataclass(frozen=True)
class Parameter:
    """A starting value, and what a fit may do with it."""

    value: float
    min: float = -math.inf
    max: float = math.inf
    fixed: bool = False
    per_run: bool = False  # One value for each run of a trajectory fit.
    per: str | None = None  # One value for each group that this column of a table names.
    unit: str = ""

    @classmethod
    def of(cls, name: str, given: "float | Mapping[str, Any] | Parameter") -> "Parameter":
        """A checked parameter from a number, a table of fields, or a parameter."""
        if isinstance(given, Parameter):
            given = asdict(given)
        fields = given if isinstance(given, Mapping) else {"value": given}
        made = cls(**_Fields.checked(fields, f"Parameter {name!r}").model_dump())
        if not math.isfinite(made.value):
            raise FormulaError(f"Parameter {name!r} has the value {made.value}. Give it a finite number.")
        if not made.min <= made.value <= made.max:
            raise FormulaError(
                f"Parameter {name!r} starts at {made.value:g}, outside its bounds [{made.min:g}, {made.max:g}]. "
                "Change the value or the bounds."
            )
        return made

    def to_dict(self) -> dict[str, Any]:
        """The value and the fields that differ from their defaults, as `of` takes them."""
        defaults = asdict(Parameter(math.nan))
        return {key: value for key, value in asdict(self).items() if value != defaults[key]}


class _Fields(Schema):
    value: float
    min: float = -math.inf
    max: float = math.inf
    fixed: bool = False
    per_run: bool = False
    per: str | None = None
    unit: str = ""


@dataclass(frozen=True)
class Estimate:
    """A fitted parameter. One that the data cannot determine has an infinite `stderr`; a fixed one has zero."""

    value: float
    stderr: float
    identifiable: bool = True
    unit: str = ""
    fixed: bool = False
    at_bound: bool = False
    note: str = ""  # Why it is not identifiable, or anything else that the user should know.
    groups: Mapping[Any, "Estimate"] = field(default_factory=dict)  # By run or group; `value` is then their mean.

    def error_text(self) -> str:
        """The standard error to two digits, as a table shows it."""
        return "fixed" if self.fixed else f"± {float(f'{self.stderr:.2g}'):g}"
