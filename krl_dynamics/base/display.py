"""How a result draws itself. That is done in `report/`, above every result, so it is loaded by name at the call."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def renderer(name: str) -> Callable[..., Any]:
    """The function that "module.function" names in `krl_dynamics.report`."""
    module, function = name.rsplit(".", 1)
    return getattr(import_module(f"krl_dynamics.report.{module}"), function)


class Plottable:
    """A result with `plot()`."""

    _figure: ClassVar[str]  # The `renderer` that takes the result, and then the arguments of `plot`.

    def plot(self, *arguments: Any, **options: Any) -> "Figure":
        """The result as a Matplotlib figure. A notebook shows it, and its `savefig` writes it to a file."""
        return renderer(self._figure)(self, *arguments, **options)
