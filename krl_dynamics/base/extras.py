"""Libraries that only some users install."""

from importlib import import_module
from typing import Any

from krl_dynamics.base.errors import KRLError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says which `extra` of this package holds it. `purpose` opens that message."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise KRLError(
            f"{purpose} needs the {error.name} package. Install it with: pip install 'krl-dynamics[{extra}]'"
        ) from None
