"""A control task: the step, the costs, the limits and what an episode is like, as data."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, FiniteFloat

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.formula import parse_formula
from krl_dynamics.base.schema import Schema

MAX_DELAY = 200
MAX_ACTIONS = 10_000
MAX_CONSTRAINTS = 200
DEFAULT_STEPS = 200
_LISTS = "constraints", "measured", "observations"  # One formula stands for a list of one.

Positive = Annotated[FiniteFloat, Field(gt=0)]
Deviation = Annotated[FiniteFloat, Field(ge=0)]


class Distribution(NamedTuple):
    """`offset` + `scale` × a draw that is standard normal, or else uniform on [0, 1), kept within `low` and `high`."""

    offset: float
    scale: float = 0.0
    normal: bool = False
    low: float = -math.inf
    high: float = math.inf


class _Normal(Schema):
    mean: FiniteFloat = 0.0
    std: Deviation


class _Fields(Schema):
    name: str = "task"
    dt: Positive
    cost: str
    terminal_cost: str | None = None
    termination: str | None = None
    termination_cost: str | None = None
    constraints: Annotated[tuple[str, ...], Field(max_length=MAX_CONSTRAINTS)] = ()
    measured: tuple[str, ...] = ()
    steps: Annotated[int, Field(ge=1, le=10**9)] | None = None
    delay: Annotated[int, Field(ge=0, le=MAX_DELAY)] = 0
    limits: dict[str, tuple[FiniteFloat, FiniteFloat]] = {}  # noqa: RUF012
    rate_limits: dict[str, Positive] = {}  # noqa: RUF012
    actions: dict[str, Annotated[tuple[FiniteFloat, ...], Field(min_length=1)]] = {}  # noqa: RUF012
    reference: dict[str, str] = {}  # noqa: RUF012
    observations: tuple[str, ...] = ()
    noise: dict[str, Deviation] = {}  # noqa: RUF012
    process_noise: dict[str, Deviation] = {}  # noqa: RUF012
    start: dict[str, Any] = {}  # noqa: RUF012
    randomize: dict[str, Any] = {}  # noqa: RUF012


class Task:
    """What to achieve, in a system's own names. The keywords are those of a task file.

    A value under `start` or `randomize` is a number, a range `(low, high)`, or `{"mean": ..., "std": ...}`.

    Args:
        dt: The control period [s].
        cost: What one step costs, in the state before it and the input during it. It may use `energy`, and
            `u_dot` for an input u: its change since the last step, divided by `dt`.
        limits: The least and greatest value of each input.
        constraints: Comparisons that must hold at every step, such as "h <= 1.03" or "abs(x) <= 2".
        measured: Inputs that are known, but not the controller's to set. `reference` may give each one over time.
        terminal_cost: What the state costs at the time limit.
        termination: A condition that ends the episode, such as "abs(x) > 2.4".
        termination_cost: What that costs. By default it is a failure: the worst cost that a step is likely to have,
            for every step that was left. Give 0 for a goal.
        steps: The length of an episode; 200 by default.
        delay: How many steps pass before an input takes effect.
        rate_limits: How fast each input may change [its unit per second].
        actions: For discrete actions, the values that each input may take.
        reference: Named formulas in `t`, which costs and observations may use and a controller can override.
        observations: Formulas. By default: coordinates, with an angle as its cosine and sine, velocities, references
            and measured inputs.
        noise: The standard deviation of the sensor noise on a variable or on a whole observation.
        process_noise: The standard deviation of the random change in each state [its unit per root second].
        start: States or velocities at the start of an episode; what is left out is zero. By default, any angle.
        randomize: Parameters that are drawn anew for each episode.
    """

    def __init__(
        self, dt: float | None = None, cost: str | None = None, limits: Mapping[str, Any] | None = None, **more: Any
    ) -> None:
        fields = {key: value for key, value in {"dt": dt, "cost": cost, "limits": limits}.items() if value is not None}
        more |= {key: [more[key]] for key in _LISTS if isinstance(more.get(key), str)}
        given = self._fields = _Fields.checked({**fields, **more}, "The task")
        self.name, self.dt, self.delay = given.name, given.dt, given.delay
        self.cost, self.terminal_cost = given.cost, given.terminal_cost
        self.termination, self.termination_cost = given.termination, given.termination_cost
        self.steps, self.open_ended = given.steps or DEFAULT_STEPS, given.steps is None
        self.actions, self.rate_limits = dict(given.actions), dict(given.rate_limits)
        self.limits = {**{name: (min(values), max(values)) for name, values in self.actions.items()}, **given.limits}
        self.reference, self.observations, self.noise = dict(given.reference), given.observations, dict(given.noise)
        self.constraints, self.measured = given.constraints, tuple(dict.fromkeys(given.measured))
        self.process_noise = dict(given.process_noise)
        self.start = {name: _distribution(f"start.{name}", value) for name, value in given.start.items()}
        self.randomize = {name: _distribution(f"randomize.{name}", value) for name, value in given.randomize.items()}
        self._check_inputs()
        self._check_formulas()

    def _check_inputs(self) -> None:
        for name, (low, high) in self.limits.items():
            if low > high:
                raise FormulaError(f"The task's limits on {name!r} are crossed: {low:g} > {high:g}. Give (low, high).")
            if self.actions and name not in self.actions and low < high:
                raise FormulaError(f"The task has discrete actions, but none for {name!r}. List its values too.")
            if not all(low <= value <= high for value in self.actions.get(name, ())):
                raise FormulaError(f"An action for {name!r} is beyond its limits [{low:g}, {high:g}]. Change one.")
        for name in self.measured:
            if name in self.limits or name in self.rate_limits:
                raise FormulaError(f"{name!r} is measured, so the controller does not set it. Remove its limits.")
        if self.actions and self.rate_limits:
            raise FormulaError("A task cannot have both discrete actions and rate limits. Remove one of them.")
        if math.prod(map(len, self.actions.values())) > MAX_ACTIONS:
            raise FormulaError(f"The task has over {MAX_ACTIONS:,} discrete actions. Give fewer, or limits alone.")

    def _check_formulas(self) -> None:
        for field in ("cost", "terminal_cost", "termination", "termination_cost"):
            if getattr(self, field) is not None:
                parse_formula(getattr(self, field), None, f"the task's {field}", None)
        for text in self.constraints:
            parse_formula(text, None, "a constraint", None)
        if self.termination_cost is not None and self.termination is None:
            raise FormulaError("The task has a termination_cost but no termination. Say when an episode ends.")

    def to_dict(self) -> dict[str, Any]:
        """The fields, such that `Task(**fields)` is this task."""
        fields = self._fields.model_dump(mode="json", exclude={"start", "randomize"}, exclude_defaults=True)
        for key, table in (("start", self._fields.start), ("randomize", self._fields.randomize)):
            if table:
                fields[key] = {
                    name: dict(value) if isinstance(value, Mapping) else np.asarray(value, float).tolist()
                    for name, value in table.items()
                }
        return fields

    def replace(self, **fields: Any) -> "Task":
        """A task with some of its fields replaced whole."""
        return Task(**{**self.to_dict(), **fields})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.dt, self.cost))

    def __repr__(self) -> str:
        return "Task(" + ", ".join(f"{key}={value!r}" for key, value in self.to_dict().items()) + ")"


def _distribution(where: str, given: Any) -> Distribution:
    if isinstance(given, Mapping):
        normal = _Normal.checked(given, f"The task's {where}")
        return Distribution(normal.mean, normal.std, normal=True)
    try:
        low, high = np.broadcast_to(np.asarray(given, dtype=float), 2).tolist()
    except (TypeError, ValueError):
        low = high = math.nan
    if not (low <= high and math.isfinite(high - low)):
        raise FormulaError(
            f"The task's {where} is {given!r}. Give a number, a range [low, high], or {{mean = ..., std = ...}}."
        )
    return Distribution(low, high - low)
