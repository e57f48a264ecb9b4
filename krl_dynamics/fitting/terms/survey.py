"""A model with terms, and what any few of many terms would do to its fit, to first order."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from krl_dynamics.base.terms import RARE, Term, added
from krl_dynamics.dynamics.model import Model
from krl_dynamics.dynamics.residuals.terms import POTENTIAL
from krl_dynamics.fitting.shooting.directions import rate_directions
from krl_dynamics.fitting.shooting.estimator import GROWTH, SHORTEST, Estimator
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.shooting.unknowns import Layout
from krl_dynamics.fitting.terms.functions import in_function, with_function_terms
from krl_dynamics.fitting.terms.library import SENSOR
from krl_dynamics.physics.system import System
from krl_dynamics.residual.identifiability import Curvature
from krl_dynamics.residual.subsets import REDUNDANT, Subset, Survey

USUAL_COLLINEARITY = 8.0  # See `TermSurvey.collinearity`.
READINGS = 5.0  # Over a free run, an effect is about this much more collinear with the parameters than as a force.


def on_sensor(term: Term) -> bool:
    return any(place.startswith(SENSOR) for place in term.parts)


def with_sensor_terms(system: System, terms: Sequence[Term]) -> System:
    """The system with the sensors' terms written in, and with the terms' further parameters."""
    parameters = {name: shape for term in terms for name, shape in term.shape.items()}
    if not parameters and not any(map(on_sensor, terms)):
        return system
    sensors = system.to_dict().get("sensors", {})
    for term in filter(on_sensor, terms):
        (place,), parameters[term.symbol] = term.parts, 0.0  # type: ignore[assignment]
        channel = place.removeprefix(SENSOR)
        sensors[channel] = added(sensors.get(channel, channel), [term.written(place)])
    return system.replace(sensors=sensors, parameters=system.parameters | parameters)


def written_out(system: System, terms: Sequence[Term]) -> System:
    """The system with all the terms in its formulas. One that has a potential goes into the energy."""
    fields, terms = with_sensor_terms(system, terms).to_dict(), [term for term in terms if not on_sensor(term)]
    stored = [term for term in terms if term.potential and system.form in fields]
    for term, place in [
        (own, place) for own in terms if own not in stored and not in_function(own) for place in own.parts
    ]:
        table = fields.setdefault("forces" if place in system.coordinates else "rates", {})
        table[place] = added(table.get(place, ""), [term.written(place)])
    if any(map(in_function, terms)):
        fields["functions"] = with_function_terms(fields["functions"], terms)
    if stored:
        sign = "-" * (system.form == "lagrangian")
        fields[system.form] = added(fields[system.form], [f"{sign}{term.symbol}*{term.potential}" for term in stored])
    fields["parameters"] |= {term.symbol: 0.0 for term in terms}
    return System(**fields)


def residual_terms(terms: Sequence[Term], shapes: Mapping[str, float] | None = None) -> list[dict[str, str]]:
    """The terms that are not a sensor's, as `Model` takes them, with any values of their further parameters."""
    result = [{POTENTIAL: t.potential} if t.potential else dict(t.parts) for t in terms if not on_sensor(t)]
    for name, value in (shapes or {}).items():
        result = [{key: re.sub(rf"\b{name}\b", f"{value:.3g}", text) for key, text in own.items()} for own in result]
    return result


def with_terms(near: Iterate, system: System, terms: Sequence[Term], values: Mapping[str, float]) -> Iterate:
    """An iterate of the system with these terms alone, whose coefficients are `values` or else zero."""
    formulas = residual_terms(terms)
    model = Model(with_sensor_terms(system, terms), "terms" if formulas else "none", terms=formulas)
    iterate = near.moved_to(model, {term.symbol: values.get(term.symbol, 0.0) for term in terms})
    if not formulas:
        return iterate
    coefficients = np.array([values.get(term.symbol, 0.0) for term in terms if not on_sensor(term)])
    return iterate.but(weights=model.weights() | {"coefficients": coefficients})


def coefficients_of(iterate: Iterate, terms: Sequence[Term]) -> dict[str, float]:
    """The terms' coefficients, by symbol, in an iterate that has just those."""
    values = dict(zip(iterate.model.values, iterate.theta[0].tolist(), strict=True))
    forces = [term.symbol for term in terms if not on_sensor(term)]
    values |= dict(zip(forces, iterate.weights.get("coefficients", ()), strict=False))
    return {term.symbol: float(values[term.symbol]) for term in terms}


@dataclass(frozen=True, eq=False)
class TermSurvey:
    """The χ² of a system with any few of some terms and no network, about an iterate that follows the data.

    Any model worth having follows them too, so first order is enough to rank the subsets.
    """

    survey: Survey  # Its first unknowns are the system's own parameters.
    gross: np.ndarray  # (terms,) each one's squared size as a force
    net: np.ndarray  # (numbers, terms) what is left of each beside the parameters
    floor: float  # The χ² that no term could remove: all of it if the errors are white, and else the sensors' share.

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")  # A root's slope is unbounded where its state runs out.
    def of(cls, iterate: Iterate, estimator: Estimator, system: System, terms: Sequence[Term]) -> "TermSurvey":
        """The iterate's model is `system` with a residual, or with sensors' terms, which the survey takes away."""
        model, present = iterate.model, iterate.model.system.parameters
        fresh = [replace(term, shape={k: v for k, v in term.shape.items() if k not in present}) for term in terms]
        wider = with_sensor_terms(model.system, [term for term in fresh if term.symbol not in present])
        formulas, old = [*model.terms, *residual_terms(terms)], len(model.terms)
        structure = "terms" if model.structure == "none" and formulas else model.structure
        wide = iterate.moved_to(
            Model(wider, structure, model.hidden, sees=model.sees, terms=formulas, fading=model.fading)
        )
        if old:
            wide.weights["coefficients"] = np.r_[iterate.weights["coefficients"], np.zeros(len(formulas) - old)]
        objective = estimator.local(wide)
        layout, (slope, curvature, whole) = objective.layout, objective.information()
        # What the starts can do by themselves is no effect, though round-off leaves a trace of it.
        idle = ~(np.diag(curvature) > 1e-11 * whole) | ~np.isfinite(curvature).all(axis=0, where=np.isfinite(whole))
        slope[idle] = curvature[idle] = curvature[:, idle] = 0
        own = [i for i, name in enumerate(layout.names) if name in system.parameters]
        coefficients = range(layout.size)[layout.slices.get("coefficients", slice(0))]
        weights = iter(coefficients[old:])
        places = [layout.names.index(term.symbol) if on_sensor(term) else next(weights) for term in terms]
        order = [*own, *places, *sorted(set(range(layout.size)) - {*own, *places})]
        removed = np.isin(np.arange(layout.size), places)
        for group in layout.groups:
            removed[layout.slices[group.name]] = group.amplitude
        count, step = float(objective.independent.sum()), -layout.vector(wide) * removed
        gross, net = _as_forces(objective.iterate, layout, step, own, places)
        singly = [i for i in np.flatnonzero(step).tolist() if i in places or i in coefficients]
        idle = np.zeros(layout.size, bool)
        free = curvature
        if estimator.filtering and any(map(on_sensor, terms)):  # A sensor's gain would retune the filter's held gains.
            free = estimator.objective(wide, GROWTH * SHORTEST * estimator.timescale, False, False).information()[1]
            free = np.nan_to_num(free, posinf=0, neginf=0)
        idle[places] = _rescales(free, own, singly, step, places) | (np.sum(net**2, axis=0) < REDUNDANT * gross)
        slope[idle] = curvature[idle] = curvature[:, idle] = 0
        survey = Survey.about(terms, count, slope[order], curvature[np.ix_(order, order)], len(own), step[order])
        noise = iterate.noise
        shares = 1.0 if objective.white or noise is None else np.minimum(noise.sensor / objective.iterate.sigma**2, 1)
        return cls(survey, gross, net, float(np.sum(objective.independent * shares)))

    def collinearity(self, coefficients: np.ndarray) -> np.ndarray:
        """How many times larger each row of coefficients makes the terms than what the parameters cannot supply.

        For common missing forces it is two to five. Terms that are far larger all but cancel against a parameter or
        each other: they are a way to draw a curve, and would leave the parameter with no meaning.
        """
        survey = self.survey
        forces = coefficients**2 @ self.gross / (np.sum((coefficients @ self.net.T) ** 2, axis=1) + 1e-300)
        # A sensor's term is no force, so it is measured by its effect on the readings.
        sizes = coefficients * [on_sensor(term) for term in survey.terms]
        net = np.sum(sizes @ survey.curvature_beside_parameters * sizes, axis=1)
        sensors = sizes**2 @ survey.curvature.diagonal()[survey.kept :] / (np.abs(net) + 1e-300)
        return np.maximum(forces**0.5, sensors**0.5 / READINGS)

    def subsets(self, price: float, most: float) -> list[tuple[Subset, np.ndarray, np.ndarray]]:
        """The best subsets of each size with a collinearity up to `most`, each with its steps and their variances."""
        survey = self.survey
        subsets, solved = survey.subsets(price), list[tuple[np.ndarray, np.ndarray]]()
        for _, alike in groupby((subset.chosen for subset in subsets), len):
            solved += zip(*survey.solve([*alike]), strict=True)
        coefficients = np.zeros((len(subsets), len(survey.terms)))
        for row, subset, (step, _) in zip(coefficients, subsets, solved, strict=True):
            row[list(subset.chosen)] = step[survey.kept :]
        collinearity = self.collinearity(coefficients)
        extras = surcharge(survey.terms, coefficients) + (collinearity / USUAL_COLLINEARITY) ** 2
        return [
            (replace(subsets[i], price=subsets[i].price + extras[i]), *solved[i])
            for i in np.flatnonzero(collinearity <= most)
        ]


def _as_forces(
    iterate: Iterate, layout: Layout, step: np.ndarray, own: list[int], places: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's squared size in the rates of the bare formula, and what the parameters leave of it."""
    samples, bare = iterate.typical_samples(300), layout.assign(iterate, layout.vector(iterate) + step)
    rates, slopes = rate_directions(bare, layout, samples, iterate.points[samples], [*own, *places])
    scale = np.sqrt(np.nanmean(rates**2, axis=0))[:, None] + 1e-150
    directions = np.clip(np.nan_to_num(slopes / scale), -1e100, 1e100).reshape(rates.size, -1)
    basis, forces = np.split(directions, [len(own)], axis=1)
    basis = basis / (np.linalg.norm(basis, axis=0) + 1e-300)
    return np.sum(forces**2, axis=0), forces - basis @ np.linalg.lstsq(basis, forces, rcond=1e-5)[0]


def _rescales(
    curvature: np.ndarray, own: list[int], present: list[int], step: np.ndarray, places: list[int]
) -> np.ndarray:
    """Which candidates can do nothing but, with the `own` parameters, rescale what has been added.

    A sensor's gain is one beside a linear formula. To first order it could then stand in for any residual.
    """
    unit, size = np.eye(len(step)), np.diag(curvature)
    basis = np.c_[unit[:, [*own, *present]], step]
    overlap = curvature[places] @ basis
    left = size[places] - np.sum(overlap @ Curvature.of(basis.T @ curvature @ basis, 1e-12).inverse * overlap, axis=1)
    same = curvature[np.ix_(places, present)] ** 2 >= (1 - REDUNDANT) * np.outer(size[places], size[present])
    return (left < REDUNDANT * size[places]) & ~same.any(axis=1)


def surcharge(terms: Sequence[Term], coefficients: Sequence[float] | np.ndarray) -> np.ndarray:
    """A friction that pushes is rare in a rig, but common as a way to bend the other terms into some other curve."""
    return RARE * np.sum(np.less(coefficients, 0) * [term.resists for term in terms], axis=-1)
