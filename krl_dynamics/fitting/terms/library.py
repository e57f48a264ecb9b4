"""The terms that formulas of motion most often lack."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations, combinations_with_replacement, pairwise

import numpy as np
import sympy

from krl_dynamics.base.formula import renamed, symbol
from krl_dynamics.base.parameter import Parameter
from krl_dynamics.base.terms import COMMON, RARE, UNUSUAL, Term, fresh
from krl_dynamics.dynamics.residuals.function import arguments_seen
from krl_dynamics.dynamics.residuals.network import motion_names
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.terms.functions import function_terms
from krl_dynamics.physics.system import System

SENSOR = (
    "sensor of "  # Begins the place of a term that is added to a reading. With its space, it is no variable's name.
)
MAX_TERMS = 150  # A large system keeps the most common ones.
ACTUATOR = (
    ("saturation", "excess", "limit", "({clipped} - {u})", (0.55, 0.8), (0.3, 0.98)),
    ("dead zone", "dead", "width", "-{clipped}", (0.15, 0.4), (0, 0.6)),
)
ORDINALS = {1: "first", 2: "second", 3: "third"}


def library(iterate: Iterate, inputs: Mapping[str, str], feedback: bool) -> list[Term]:
    """Candidates that suit a system and the motion that has been fitted. Their names are new to the system.

    Args:
        inputs: For each input that varies, the formula by which it acts, which may delay it.
        feedback: Whether the inputs are computed from the readings, and so would seem to explain them.
    """
    system, samples = iterate.model.system, iterate.typical_samples()
    names = motion_names(system)
    motion = iterate.evaluate(
        [iterate.model.equations.signal(name) for name in names], samples, iterate.states_at(samples)
    )
    values = dict(zip(names, motion.T, strict=True)) | dict(zip(system.parameters, iterate.theta[0], strict=True))
    values |= dict(zip(system.inputs, iterate.record.inputs[samples, 0].T, strict=True))
    terms = list((_forces if system.mechanical else _rates)(system, values, list(inputs)))
    terms = [replace(term, parts={key: written_in(text, inputs) for key, text in term.parts.items()}) for term in terms]
    reserved, x = taken_names(system), iterate.states_at(samples)
    for name in reversed(system.learned):  # These come first, since the user has said that the gap is there.
        seen = arguments_seen(iterate.model.equations, name, lambda nodes: iterate.evaluate(nodes, samples, x))
        terms[:0] = function_terms(system, name, seen, reserved)
    terms += _sensors(system, iterate.record.channels, [] if feedback else list(inputs))
    kept = set(sorted(terms, key=lambda term: term.rarity)[:MAX_TERMS])
    taken = taken_names(system) | {name for term in terms for name in term.shape}
    return [replace(term, symbol=fresh(term.symbol, taken)) for term in terms if term in kept]


def written_in(text: str, formulas: Mapping[str, str]) -> str:
    """A formula with some of its names replaced by formulas that need no brackets."""
    text = renamed(text, formulas)
    for formula in formulas.values():
        text = text.replace(f"`{formula}`", formula)
    return text


def written_out_of(text: str, formulas: Mapping[str, str]) -> str:
    """The inverse of `written_in`."""
    for name, formula in formulas.items():
        text = re.sub(rf"(?<!\w){re.escape(formula)}(?!\w)", lambda _, name=name: name, text)  # type: ignore[misc]
    return text


def taken_names(system: System) -> set[str]:
    """The names that a new parameter cannot have."""
    arguments = (name for function in system.functions.values() for name in function.arguments)
    return {*system.names, *system.functions, *system.indices.sizes, *system.indices.ranges, *arguments}


def _sensors(system: System, channels: tuple[str, ...], inputs: list[str]) -> Iterator[Term]:
    for name in channels:
        place = SENSOR + name
        yield Term(f"offset of the sensor of {name}", f"{name}_offset", {place: "1"}, UNUSUAL)
        yield Term(f"gain error of the sensor of {name}", f"{name}_gain", {place: name}, UNUSUAL)
        for other in (*channels, *inputs) if len(channels) <= 4 else ():
            if other != name and other not in system.angles:
                yield Term(
                    f"cross-talk from {other} to the sensor of {name}", f"{name}_from_{other}", {place: other}, RARE
                )


def _forces(system: System, values: Mapping[str, np.ndarray], inputs: list[str]) -> Iterator[Term]:
    several, taken = len(system.coordinates) > 1, taken_names(system)
    for q in system.coordinates:
        for term in _on_one(system, q, values, inputs, taken):
            yield replace(term, name=f"{term.name} on {q}", symbol=f"{term.symbol}_{q}") if several else term
    for a, b in _pairs(system.coordinates):
        slip, apart, both = f"({b}_dot - {a}_dot)", f"({b} - {a})", f"between {a} and {b}"
        yield Term(f"viscous friction {both}", f"c_{a}_{b}", {a: slip, b: f"-{slip}"}, resists=True)
        yield Term(f"dry friction {both}", f"c_dry_{a}_{b}", {a: f"sign{slip}", b: f"-sign{slip}"}, resists=True)
        drag = f"{slip}*abs{slip}"
        yield Term(f"quadratic drag {both}", f"c_drag_{a}_{b}", {a: drag, b: f"-{drag}"}, UNUSUAL)
        if a in system.angles and b in system.angles:
            parts = {a: f"sin{apart}", b: f"-sin{apart}"}
            yield Term(f"coupling {both}", f"k_{a}_{b}", parts, COMMON, f"(1 - cos{apart})")
        elif a not in system.angles and b not in system.angles:
            yield Term(f"spring {both}", f"k_{a}_{b}", {a: apart, b: f"-{apart}"}, COMMON, f"{apart}**2/2")
            parts = {a: f"{apart}**3", b: f"-{apart}**3"}
            yield Term(f"cubic spring {both}", f"k_cubic_{a}_{b}", parts, UNUSUAL, f"{apart}**4/4")
        for q, other in ((a, b), (b, a)):
            pull = f"sin({other})" if other in system.angles else other
            yield Term(f"pull of {other} on {q}", f"k_{q}_from_{other}", {q: pull}, RARE)
            yield Term(f"drag of {other} on {q}", f"c_{q}_from_{other}", {q: f"{other}_dot"}, RARE)


def _on_one(
    system: System, q: str, values: Mapping[str, np.ndarray], inputs: list[str], taken: set[str]
) -> Iterator[Term]:
    v, rest = f"{q}_dot", _rest(system, q)
    width = fresh(f"v_dry_{q}" if len(system.coordinates) > 1 else "v_dry", taken)
    bare = f"{q} - {rest}" if rest else q
    x = f"({bare})" if rest else q
    yield Term("viscous friction", "c_viscous", {q: f"-{v}"}, resists=True)
    speed, dry = float(np.sqrt(np.nanmean(values[v] ** 2))), None if _has_dry_friction(system, q) else (q, "dry")
    if speed > 0 and dry:
        yield Term("dry friction", "c_dry", {q: f"-sign({v})"}, resists=True, family=dry)
        shape = {width: _rounded(speed * np.array([0.05, 0.01, 0.4]))}
        yield Term("dry friction", "c_coulomb", {q: f"-tanh({v}/{width})"}, RARE, shape=shape, resists=True, family=dry)
    for share in (0.15, 0.4) if speed > 0 else ():
        size = fresh(f"v_stribeck_{q}" if len(system.coordinates) > 1 else "v_stribeck", taken)
        shape = {size: _rounded(speed * np.array([share, 0.05, 0.8]))}
        parts = {q: f"-sign({v})*exp(-({v}/{size})**2)"}
        yield Term("Stribeck friction", "c_stribeck", parts, RARE, "", shape, True, (q, "Stribeck"), dry)
    yield Term("quadratic drag", "c_drag", {q: f"-{v}*abs({v})"}, resists=True)
    yield Term("cubic drag", "c_cubic", {q: f"-{v}**3"}, RARE)
    yield Term("constant bias", "bias", {q: "1"})
    yield Term("asymmetry of friction", "c_asymmetry", {q: f"-abs({v})"}, RARE)
    yield Term("centrifugal force", "a_spin", {q: f"{v}**2"}, RARE)
    if q in system.angles:
        for n, ordinal in ORDINALS.items():
            angle, over, rarity = f"{n}*{x}" if n > 1 else bare, f"/{n}" * (n > 1), RARE if n == 3 else UNUSUAL
            name = f"{ordinal} harmonic"
            yield Term(f"{name} (sine)", f"k_sin{n}", {q: f"-sin({angle})"}, rarity, f"(1 - cos({angle})){over}")
            yield Term(f"{name} (cosine)", f"k_cos{n}", {q: f"-cos({angle})"}, rarity, f"sin({angle}){over}")
        turned = np.angle(np.exp(1j * (values[q] - (values[rest] if rest else 0))))
        if np.nanmax(np.abs(turned)) < 0.9 * math.pi:  # A spring on an angle makes sense only if it never goes round.
            yield Term("torsion spring", "k_spring", {q: f"-wrap({bare})"}, RARE, f"wrap({bare})**2/2")
        yield Term("friction that depends on position", "c_position", {q: f"-cos({bare})*{v}"}, RARE)
    else:
        powers = {1: ("linear", COMMON), 2: ("quadratic", UNUSUAL), 3: ("cubic", COMMON), 5: ("quintic", RARE)}
        for n, (word, rarity) in powers.items():
            power = x + f"**{n}" * (n > 1)
            yield Term(f"{word} stiffness", f"k_{word}", {q: f"-{power}"}, rarity, f"{x}**{n + 1}/{n + 1}")
        yield Term("one-sided stiffness", "k_oneway", {q: f"-max({bare}, 0)"}, RARE, f"max({bare}, 0)**2/2")
        yield Term("friction that depends on position", "c_position", {q: f"-{x}**2*{v}"}, UNUSUAL)
        yield from _stops(q, values[q], taken)
    for u in inputs:
        yield Term(f"gain of {u}", f"b_{u}", {q: u})
        yield Term(f"square of {u}", f"b_{u}2", {q: f"{u}**2"}, RARE)
        yield Term(f"cube of {u}", f"b_{u}3", {q: f"{u}**3"}, UNUSUAL)
        yield from _actuator(q, u, values[u], f"b_{u}", taken)
        place = f"cos({bare})" if q in system.angles else x
        yield Term(f"gain of {u} that depends on position", f"b_{u}_position", {q: f"{u}*{place}"}, RARE)


def _stops(q: str, values: np.ndarray, taken: set[str]) -> Iterator[Term]:
    """A further spring beyond some place at either end. First order cannot move that far, so two places are tried."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    for side, function, shares in (("lower", "min", (0.2, 0.35)), ("upper", "max", (0.65, 0.8))) if high > low else ():
        for share in shares:
            place, symbol = fresh(f"{q}_{side}_stop", taken), f"k_{side}_stop"
            shape, depth = {place: Parameter(low + share * (high - low), low, high)}, f"{function}({q} - {place}, 0)"
            yield Term(f"{side} stop", symbol, {q: f"-{depth}"}, RARE, f"{depth}**2/2", shape, True, (q, side))


def _actuator(place: str, u: str, values: np.ndarray, symbol: str, taken: set[str]) -> Iterator[Term]:
    """What an actuator may not pass on: an input's part beyond a limit, or within a width.

    As for a stop, two sizes of each are tried, at quantiles of the input's levels. Few levels cannot place either.
    """
    levels = np.unique(np.abs(values))
    for name, tag, word, text, starts, bounds in ACTUATOR if len(levels) > 4 else ():
        for start in starts:
            size = fresh(f"{u}_{word}", taken)
            shape = {size: _rounded(np.quantile(levels, [start, *bounds]))}
            parts = {place: text.format(u=u, clipped=f"max(-{size}, min({u}, {size}))")}
            yield Term(f"{name} of {u}", f"{symbol}_{tag}", parts, UNUSUAL, shape=shape, family=(place, u, name))


def _rounded(sizes: np.ndarray) -> Parameter:
    """From a start and two bounds. A fit may end on one, which is then written out."""
    start, low, high = (float(f"{size:.3g}") for size in sizes)
    return Parameter(start, low, high)


def _rates(system: System, values: Mapping[str, np.ndarray], inputs: list[str]) -> Iterator[Term]:
    own_states = system.state[: system.essential] or system.state
    taken = taken_names(system)
    plain = [name for name in own_states if name not in system.angles]
    for x in own_states:
        shapes = [("constant bias", "1", "", COMMON)]
        for name in (*plain, *inputs):
            own = COMMON if name == x else UNUSUAL
            if not _has_coefficient(system, x, name):
                shapes.append((f"term in {name}", name, name, own))
            shapes.append((f"cube of {name}", f"{name}**3", f"{name}3", own + UNUSUAL))
            if name in plain and np.nanmin(values[name]) >= 0:
                shapes.append((f"root of {name}", f"sqrt({name})", f"root_{name}", own + UNUSUAL))
            elif name == x:
                shapes.append(("dry friction", f"-sign({x})", "dry", UNUSUAL))
                shapes.append(("quadratic drag", f"-{x}*abs({x})", "drag", UNUSUAL))
        for a, b in combinations_with_replacement([*plain, *inputs] if len(plain) <= 6 else [x] * (x in plain), 2):
            if a == b:
                shapes.append((f"square of {a}", f"{a}**2", f"{a}2", COMMON if a == x else RARE))
            else:
                shapes.append((f"product of {a} and {b}", f"{a}*{b}", f"{a}_{b}", UNUSUAL if x in (a, b) else RARE))
        for angle in system.angles:
            for n in (1, 2):
                for function in ("sin", "cos"):
                    text = f"{function}({f'{n}*' * (n > 1)}{angle})"
                    shapes.append((f"{ORDINALS[n]} harmonic of {angle}", text, f"{function}{n}_{angle}", n * UNUSUAL))
        for name, text, tag, rarity in shapes:
            yield Term(f"{name} in the rate of {x}", f"a_{x}_{tag}" if tag else f"bias_{x}", {x: text}, rarity)
        for u in inputs:
            for term in _actuator(x, u, values[u], f"a_{x}_{u}", taken):
                yield replace(term, name=f"{term.name} in the rate of {x}")


def _has_coefficient(system: System, x: str, name: str) -> bool:
    """Whether a free parameter multiplies a variable in the rate of x. A second coefficient would take its meaning."""
    rate, free = system.rates[x], {symbol(key) for key, own in system.parameters.items() if not own.fixed}
    if system.functions or system.indices.ranges or not rate.is_polynomial(symbol(name)):
        return False
    return bool(rate.diff(symbol(name)).free_symbols & free)


def _pairs(coordinates: tuple[str, ...]) -> list[tuple[str, str]]:
    """Every pair of a few coordinates; in a long chain, only neighbours."""
    return list(combinations(coordinates, 2) if len(coordinates) <= 4 else pairwise(coordinates))


def _rest(system: System, q: str) -> str:
    """The parameter from which the formula measures a coordinate, as in `q - q0`; empty if there is none."""
    for item in () if system.generator is None else sympy.preorder_traversal(system.generator):
        if item.is_Add and len(item.args) == 2 and item.args[0] == symbol(q):
            negated = item.args[1].args
            if item.args[1].is_Mul and len(negated) == 2 and negated[0] == -1 and str(negated[1]) in system.parameters:
                return str(negated[1])
    return ""


def _has_dry_friction(system: System, q: str) -> bool:
    """Whether the force on a coordinate already steps with its velocity, however sharply."""
    calls = system.forces[q].atoms(sympy.Function) if q in system.forces else ()
    return any(call.func.__name__ in ("sign", "tanh") and call.has(symbol(f"{q}_dot")) for call in calls)
