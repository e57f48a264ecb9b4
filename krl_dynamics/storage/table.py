"""A fitted table model in a model file. It holds the formula's text, weights and summaries, and no training row."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from krl_dynamics.base.errors import StorageError
from krl_dynamics.base.parameter import Estimate, Parameter
from krl_dynamics.residual.encoding import Encoder
from krl_dynamics.residual.network import Network, check_hidden
from krl_dynamics.storage.container import Contents, weights
from krl_dynamics.storage.table_format_1 import from_format_1
from krl_dynamics.tabular.classifier import KRLClassifier
from krl_dynamics.tabular.estimator import KRLEstimator
from krl_dynamics.tabular.hybrid import Fitted, Hybrid
from krl_dynamics.tabular.intervals import Intervals
from krl_dynamics.tabular.knowledge import Formulas
from krl_dynamics.tabular.physics import Physics
from krl_dynamics.tabular.region import Region
from krl_dynamics.tabular.regressor import KRLRegressor
from krl_dynamics.tabular.residual.clusters import MAX_ROWS
from krl_dynamics.tabular.residual.correction import Correction
from krl_dynamics.tabular.residual.kernel import Kernel

_PER_OUTPUT = {"line": 4, "shares": 2, "sizes": 2}


def pack(model: KRLEstimator) -> Contents:
    """The model as data."""
    if not hasattr(model, "fitted_"):
        raise StorageError(f"Cannot save a {type(model).__name__} that is not fitted. Call fit(X, y) first.")
    fitted = model.fitted_
    physics, correction = fitted.hybrid.physics, fitted.hybrid.correction
    if not isinstance(physics.knowledge, Formulas):
        raise StorageError(
            f"Cannot save a model whose knowledge is a {type(physics.knowledge.source).__name__}: loading it would "
            "have to run code from the file. Write the knowledge as a formula, or put its output in a column and name "
            "that column as the formula."
        )
    arrays = {"values": physics.values, "line": correction.line, "shares": correction.shares}
    arrays |= {"sizes": correction.sizes, "basis": correction.basis, "points": fitted.region.points}
    for i, (_, kernel) in enumerate(correction.kernels):
        arrays |= {f"kernel.{i}.{name}": array for name, array in vars(kernel).items()}
    if correction.network is not None:
        arrays |= weights(correction.network, "network.")
    if fitted.intervals is not None:
        arrays |= {f"intervals.{name}": np.asarray(value, float) for name, value in vars(fitted.intervals).items()}
    options = model.get_params(deep=False) | {"parameters": {n: p.to_dict() for n, p in physics.parameters.items()}}
    options["random_state"] = model.random_state if isinstance(model.random_state, Integral) else None
    del options["n_jobs"]  # It suits a machine, and does not change the model.
    description = {
        "options": _plain(options),
        "columns": model.columns_,
        "named": hasattr(model, "feature_names_in_"),
        "formulas": physics.knowledge.texts,
        "groups": physics.groups,
        "estimates": {name: _estimate_fields(estimate) for name, estimate in fitted.estimates.items()},
        "features": fitted.hybrid.features,
        "notes": fitted.notes,
        "encoders": [part.to_dict() for part in (correction.encoder, correction.directions, fitted.region.encoder)],
        "units": fitted.units,
        "radius": fitted.region.radius,
        "reach": correction.reach,
        "ranked": correction.ranked,
        "kernels": [first for first, _ in correction.kernels],
        "hidden": None if correction.network is None else correction.network.sizes[1:-1],
    }
    if isinstance(model, KRLClassifier):
        if (
            not all(isinstance(label, str | int | float) for label in model.classes_.tolist())
            or model.classes_.dtype.kind in "mM"
        ):
            raise StorageError("Cannot save a classifier whose classes are not numbers or text. Name them with those.")
        return Contents(description | {"classes": model.classes_.tolist()}, arrays)
    return Contents(description | {"outputs": model.outputs_, "flat": model.flat_}, arrays)


def unpack(contents: Contents) -> KRLEstimator:
    """The model again."""
    contents = from_format_1(contents) if contents.version == 1 else contents
    fields = contents.description
    model: KRLEstimator
    if "classes" in fields:
        model = KRLClassifier(**fields["options"])
        model.classes_ = np.array(fields["classes"]).reshape(len(fields["classes"]))
        outputs = len(model.classes_) - (len(model.classes_) == 2)
    else:
        model = KRLRegressor(**fields["options"])
        model.outputs_, model.flat_ = [*map(str, fields["outputs"])], bool(fields["flat"])
        outputs = len(model.outputs_)
    model.name_columns([*map(str, fields["columns"])], bool(fields["named"]))
    if not 0 < outputs == len(fields["formulas"]):
        raise StorageError("it does not have one formula for each output")

    parameters = {name: Parameter.of(name, given) for name, given in fields["options"]["parameters"].items()}
    groups = {name: [*map(str, fields["groups"][name])] for name in parameters if name in fields["groups"]}
    values = _finite(contents, "values", len(parameters) + sum(map(len, groups.values())))
    physics = Physics(Formulas(fields["formulas"], list(parameters), model.columns_), parameters, groups, values)
    encoder, directions, everything = map(Encoder.from_dict, fields["encoders"])
    line, shares, sizes = (_finite(contents, name, rows, outputs) for name, rows in _PER_OUTPUT.items())
    basis = _finite(contents, "basis", None, len(directions.columns))
    if len(basis) > outputs * len(physics.free):
        raise StorageError("its slopes do not match its parameters")
    ranked, reach = [*map(int, fields["ranked"])], float(fields["reach"])
    correction = Correction(encoder, directions, line, shares, sizes, basis, ranked=ranked, reach=reach)
    _read_learners(contents, correction, outputs)

    region = Region(everything, _finite(contents, "points", None, len(everything.axes)), float(fields["radius"]))
    hybrid, count = Hybrid(physics, [*map(str, fields["features"])], correction), len(region.points)
    inputs = {column.name for column in encoder.columns} - {f"<score {i}>" for i in range(outputs)}
    if not (
        0 < count <= MAX_ROWS and inputs <= {*hybrid.features} and {*physics.columns, *inputs} <= {*region.columns}
    ):
        raise StorageError("its training region does not match its columns")
    intervals = _intervals(contents, count, outputs, len(physics.unknowns())) if "outputs" in fields else None
    estimates = {name: _estimate(fields["estimates"][name]) for name in parameters}
    units = fields["units"] and {str(name): str(unit) for name, unit in fields["units"].items()}
    model.fitted_ = Fitted(hybrid, estimates, region, intervals, [*map(str, fields["notes"])], units)
    return model


def _intervals(contents: Contents, points: int, outputs: int, unknowns: int) -> Intervals:
    errors, ranks = contents.array("intervals.errors", (points, outputs)), _finite(contents, "intervals.ranks", None)
    nearby, usual = (float(_finite(contents, f"intervals.{name}")) for name in ("neighbours", "usual"))
    if not (len(ranks) and 1 <= nearby <= np.isfinite(errors).all(axis=1).sum()):
        raise StorageError("its intervals do not match its training region")
    shapes = {"ratios": (len(ranks), outputs), "inverse": (unknowns, unknowns), "misfit": (outputs,)}
    arrays = {name: _finite(contents, f"intervals.{name}", *shape) for name, shape in shapes.items()}
    return Intervals(errors, int(nearby), usual, ranks, **arrays)


def _read_learners(contents: Contents, correction: Correction, outputs: int) -> None:
    hidden, encoder = contents.description["hidden"], correction.encoder
    axes = correction.positions(np.zeros((1, len(encoder.columns)))).shape[1]
    for i, first in enumerate(contents.description["kernels"]):
        steps = _finite(contents, f"kernel.{i}.steps", None, 2, 3)
        powers = _finite(contents, f"kernel.{i}.powers", None)
        centres = _finite(contents, f"kernel.{i}.centres", None, axes)
        width = len(centres) + len(steps) + encoder.width + 1 + correction.directions.width
        shapes = {"rates": (2, len(steps) + axes), "amplitudes": (2,), "matrix": (width, None)}
        arrays = {name: _finite(contents, f"kernel.{i}.{name}", len(powers), *shape) for name, shape in shapes.items()}
        placed = np.isin(steps[..., 0], range(axes)).all() and steps[..., 2].all()
        if not (placed and len(centres) and first in range(outputs - arrays["matrix"].shape[-1] + 1)):
            raise StorageError("its kernels do not match its columns and outputs")
        correction.kernels.append((int(first), Kernel(steps, powers=powers, centres=centres, **arrays)))
    if hidden is not None:
        members = len(contents.array("network.biases.0", (None, None)))
        contents.check_layers([*check_hidden(hidden), outputs], members)
        contents.array("network.matrices.0", (members, [*hidden, outputs][0], encoder.width))
        correction.network = Network(encoder.width, outputs, hidden, members=members)
        contents.fill(correction.network, "network.")


def _finite(contents: Contents, name: str, *shape: int | None) -> np.ndarray:
    array = contents.array(name, shape)
    if array.dtype != np.float64 or not np.isfinite(array).all():
        raise StorageError(f"the array {name!r} does not hold finite numbers")
    return array


def _plain(value: Any) -> Any:
    """Options and group labels as JSON data. A label that JSON has no type for, such as a date, becomes text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _estimate_fields(estimate: Estimate) -> dict[str, Any]:
    groups = [
        [str(key) if isinstance(key, tuple) else _plain(key), _estimate_fields(item)]
        for key, item in estimate.groups.items()
    ]
    return vars(estimate) | {"groups": groups}


def _estimate(fields: Mapping[str, Any]) -> Estimate:
    read = {"value": float(fields["value"]), "stderr": float(fields["stderr"])}
    return Estimate(**{**fields, **read, "groups": {key: _estimate(item) for key, item in fields["groups"]}})
