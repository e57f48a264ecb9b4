"""The dead times, lags and further states that a formula may lack, and how they are written into its system."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from krl_dynamics.base.parameter import Parameter
from krl_dynamics.base.terms import added, fresh
from krl_dynamics.fitting.selection.cross_validation import FOLDS
from krl_dynamics.fitting.selection.resonance import missing_mode
from krl_dynamics.fitting.shooting.iterate import Iterate
from krl_dynamics.fitting.terms.library import SENSOR, taken_names, written_in
from krl_dynamics.physics.system import System


@dataclass(frozen=True, eq=False)
class Memory:
    """One thing that makes the motion or a reading depend on the past."""

    kind: str
    name: str  # In words.
    parameters: Mapping[str, Parameter]  # It vanishes with the first of these at its lower bound, or else at zero.
    tries: Mapping[str, Sequence[float]]  # Starting values for its time or length.
    states: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # The rate and the rest value of each.
    inputs: Mapping[str, str] = field(default_factory=dict)  # What acts in the place of an input.
    sensors: Mapping[str, str] = field(default_factory=dict)  # What a sensor reads instead.
    effects: Mapping[str, str] = field(default_factory=dict)  # What is added, by equation or `SENSOR` place.

    @property
    def symbol(self) -> str:
        return next(iter(self.parameters))


@dataclass(frozen=True, eq=False)
class Setting:
    """What a kind of memory is proposed from."""

    system: System  # The user's own.
    iterate: Iterate  # The best model so far.
    formula: Iterate  # Calibrated by output error, where that is possible.
    timescale: float
    taken: set[str]

    @property
    def varied(self) -> list[str]:
        return [name for name, varies in zip(self.system.inputs, self.iterate.record.varied, strict=True) if varies]

    def time(self, name: str, least: float, shares: Sequence[float], most: float = np.inf) -> tuple[str, dict, dict]:
        """A new parameter in seconds from `least` samples up: its name, its entry, and its starting values."""
        record, symbol = self.iterate.record, fresh(name, self.taken)
        # A longer memory could not be told from a drift, nor checked on a fold.
        longest = min(np.add.reduceat(record.gaps, record.edges[:-1]).max(), record.gaps.sum() / FOLDS)
        low, high = least * record.interval, max(min(longest / 2, most), 4 * record.interval)
        tries = np.clip([1.5 * record.interval, *(share * self.timescale for share in shares)], low, high / 2)
        return symbol, {symbol: Parameter(float(tries[1]), float(low), float(high), unit="s")}, {symbol: tries.tolist()}

    def lag(self, name: str) -> tuple[str, dict, dict]:
        """A lag's time. Two lags in series fit a log alike in either order, and the formula's is taken as the longer.

        Without the lag, the formula's slowest time constant has come out as about their sum.
        """
        return self.time(name, 0.4, (0.25,), 0.5 * self.slowest)

    @cached_property
    def slowest(self) -> float:
        """The formula's longest time constant [s]."""
        record, samples = self.formula.record, self.formula.typical_samples(50)
        samples = samples[record.gaps[samples] > 0]
        A = np.nan_to_num(self.formula.transitions(samples, self.formula.states_at(samples))[3])
        decay = np.median(-np.log(np.abs(np.linalg.eigvals(A)).max(axis=1)) / record.gaps[samples])
        return 1 / decay if decay > 0 else np.inf


def _dead_times(at: Setting) -> Iterator[Memory]:
    for u in at.varied:
        delay, entry, tries = at.time(f"{u}_delay", 0, (0.25, 1))
        yield Memory("dead time", f"dead time of {u}", entry, tries, inputs={u: f"delay({u}, {delay})"})


def _sensor_lags(at: Setting) -> Iterator[Memory]:
    for y in at.iterate.record.channels if at.varied or len(at.iterate.record.channels) > 1 else ():
        (lag, entry, tries), z = at.lag(f"{y}_lag"), fresh(f"{y}_lagged", at.taken)
        read = at.system.to_dict().get("sensors", {}).get(y, y)
        states = {z: (f"({read} - {z})/{lag}", read)}
        yield Memory("sensor lag", f"lag of the sensor of {y}", entry, tries, states, sensors={y: z})


def _input_lags(at: Setting) -> Iterator[Memory]:
    for u in at.varied:
        (lag, entry, tries), z = at.lag(f"{u}_lag"), fresh(f"{u}_lagged", at.taken)
        yield Memory("input lag", f"lag of the input {u}", entry, tries, {z: (f"({u} - {z})/{lag}", u)}, {u: z})


def _hidden_states(at: Setting) -> Iterator[Memory]:
    """A store that a state exchanges with, such as a thermal mass or a spring that relaxes."""
    for x in at.system.coordinates or at.system.state:
        (time, entry, tries), z = at.time(f"{x}_hidden_time", 1, (0.5, 3)), fresh(f"{x}_hidden", at.taken)
        gain = fresh(f"{x}_hidden_gain", at.taken)  # Below zero it would be a source of energy.
        parameters, states = {gain: Parameter(0.0, 0.0)} | entry, {z: (f"({x} - {z})/{time}", x)}
        yield Memory(
            "hidden state", f"hidden state beside {x}", parameters, tries, states, effects={x: f"{gain}*({z} - {x})"}
        )


def _slow_responses(at: Setting) -> Iterator[Memory]:
    """A second path from an input to a reading."""
    for u, y in ((u, y) for u in at.varied for y in at.iterate.record.channels):
        (time, entry, tries), z = at.time(f"{y}_{u}_time", 1, (0.5, 3)), fresh(f"{y}_{u}_slow", at.taken)
        gain = fresh(f"{y}_{u}_gain", at.taken)
        parameters, states = {gain: Parameter(0.0)} | entry, {z: (f"({u} - {z})/{time}", u)}
        yield Memory(
            "second response",
            f"second response of {y} to {u}",
            parameters,
            tries,
            states,
            effects={SENSOR + y: f"{gain}*{z}"},
        )


def _resonances(at: Setting) -> Iterator[Memory]:
    """A further mode from an input to a reading, as in the modal expansion of a flexible structure."""
    if found := missing_mode(at.formula):
        u, y = at.system.inputs[found.source], at.iterate.record.channels[found.channel]
        z, v, gain, w, zeta = (
            fresh(f"{y}_mode{end}", at.taken) for end in ("", "_rate", "_gain", "_frequency", "_damping")
        )
        highest = np.pi / at.iterate.record.interval
        parameters = {
            gain: Parameter(0.0),
            w: Parameter(found.frequency, found.frequency / 3, min(3 * found.frequency, highest), unit="rad/s"),
            zeta: Parameter(found.damping, 1e-3, 0.7),
        }
        states = {z: (f"{w}*{v}", u), v: (f"{w}*({u} - {z} - 2*{zeta}*{v})", "0")}
        effects = {SENSOR + y: f"{gain}*{v if found.rate else z}"}
        yield Memory(
            "resonance", f"resonance from {u} to {y}", parameters, {w: [found.frequency]}, states, effects=effects
        )


def _hystereses(at: Setting) -> Iterator[Memory]:
    """Bouc and Wen's force, which builds up over a length of travel. At a shape of one it is Dahl's friction."""
    spreads = at.iterate.motion.std(axis=0)
    for q, spread in zip(at.system.coordinates, spreads, strict=False):
        z, force, length, shape = (
            fresh(f"{q}_hysteresis{end}", at.taken) for end in ("", "_force", "_length", "_shape")
        )
        size = min(float(spread), 1.0) if q in at.system.angles else float(spread)
        parameters = {
            force: Parameter(0.0, 0.0),
            length: Parameter(0.3 * size, 0.01 * size, 10 * size),
            shape: Parameter(1.0, 0.1, 3.0),
        }
        rate = f"({q}_dot - {shape}*abs({q}_dot)*{z} - (1 - {shape})*{q}_dot*abs({z}))/{length}"
        tries = {length: [0.1 * size, 0.5 * size]}
        if size > 0:
            yield Memory(
                "hysteresis", f"hysteresis on {q}", parameters, tries, {z: (rate, "0")}, effects={q: f"-{force}*{z}"}
            )


# From the simplest, which is preferred where two fit alike.
KINDS: dict[str, Callable[[Setting], Iterator[Memory]]] = {
    "dead time": _dead_times,
    "sensor lag": _sensor_lags,
    "input lag": _input_lags,
    "hidden state": _hidden_states,
    "second response": _slow_responses,
    "hysteresis": _hystereses,
    "resonance": _resonances,
}
FORCES = ("hidden state", "hysteresis")  # The kinds that add a force, as terms do.
SIZES = dict(zip(KINDS, (1, 1, 1, 2, 2, 3, 3), strict=True))  # The parameters of each.


def proposed(kind: str, system: System, iterate: Iterate, formula: Iterate, timescale: float) -> list[Memory]:
    """One of a kind for each input, sensor or state that it could apply to."""
    return list(KINDS[kind](Setting(system, iterate, formula, timescale, taken_names(iterate.model.system))))


def with_memory(system: System, memories: Sequence[Memory]) -> System:
    """The system with some memories written in. An input is delayed before it is lagged."""
    if not memories:
        return system
    fields = system.to_dict()
    tables = {name: fields.setdefault(name, {}) for name in ("forces", "rates", "rest", "sensors", "functions")}
    for memory in sorted(
        memories, key=lambda memory: (memory.kind == "dead time", memory.kind == "input lag", not memory.sensors)
    ):
        for table in (tables[name] for name in ("forces", "rates", "functions")):
            table |= {key: written_in(text, memory.inputs) for key, text in table.items() if isinstance(text, str)}
        for state, (rate, rest) in memory.states.items():
            tables["rates"][state], tables["rest"][state] = rate, rest
        tables["sensors"] |= memory.sensors
        for place, text in memory.effects.items():
            key = place.removeprefix(SENSOR)
            table = tables["sensors" if key != place else "forces" if key in system.coordinates else "rates"]
            table[key] = added(table.get(key, key if key != place else ""), [text])
        fields["parameters"] |= memory.parameters
    return System(**{name: value for name, value in fields.items() if value != {}})


def acting_inputs(iterate: Iterate, memories: Sequence[Memory]) -> dict[str, str]:
    """For each input that varies, the formula by which it acts."""
    acting = {u: u for u, varies in zip(iterate.model.system.inputs, iterate.record.varied, strict=True) if varies}
    for memory in sorted(memories, key=lambda memory: memory.kind == "input lag"):
        acting |= memory.inputs
    return acting
