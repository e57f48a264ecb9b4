"""A model's parameter values as a dictionary whose changes reach the model."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from krl_dynamics.base.errors import KRLError


class Values(dict[str, float]):
    """Setting an entry sets the parameter. A copy or a pickle is a plain dictionary."""

    def __init__(self, values: Mapping[str, float], assign: Callable[[Mapping[str, float]], None]) -> None:
        super().__init__(values)
        self._assign = assign

    def update(self, *given: Any, **named: float) -> None:
        changes = dict(*given, **named)
        self._assign(changes)
        super().update(changes)

    def __setitem__(self, name: str, value: float) -> None:
        self.update({name: value})

    def __ior__(self, other: Any) -> "Values":  # type: ignore[override, misc]
        self.update(other)
        return self

    def _refuse(self, *_: Any) -> NoReturn:
        raise KRLError("A model's parameters can be set, but not added or removed. Use dict(model.values) for a copy.")

    __delitem__ = pop = popitem = clear = setdefault = _refuse  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
