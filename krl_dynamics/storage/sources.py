"""A dynamics model from whatever a user has at hand."""

import os
from pathlib import Path
from typing import Any

from krl_dynamics.base.errors import KRLError
from krl_dynamics.dynamics.model import Model
from krl_dynamics.physics.catalogue import is_built_in
from krl_dynamics.storage.models import load


def open_model(source: Any) -> Model:
    """A model, a fit's model, the model in a model file or a fit's folder, or the formula alone of a system."""
    if isinstance(model := getattr(source, "model", source), Model):
        return model
    if not isinstance(source, str | os.PathLike) or (isinstance(source, str) and is_built_in(source)):
        return Model(source)
    file = Path(source) / "model.krl" if os.path.isdir(source) else Path(source)
    model = load(file) if file.suffix == ".krl" else Model(source)
    if not isinstance(model, Model):
        raise KRLError(f"{source} holds a {type(model).__name__}, which has no motion. Give a model from krl fit.")
    return model
