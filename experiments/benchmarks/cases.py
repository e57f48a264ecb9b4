"""The benchmarks: each one's data, its textbook formula with rough starting values, and the figures to beat."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations_with_replacement

import krl_dynamics as krl
from experiments.datasets import rigs, trajectories
from experiments.datasets.trajectories import Benchmark
from experiments.encoder_picture import FRICTIONLESS


@dataclass(frozen=True)
class Case:
    """A benchmark and its formula. Errors are shown in `unit`, which is `1 / scale` of the data's."""

    load: Callable[[], Benchmark]
    system: krl.System
    library: Sequence[str]  # The terms that PySINDy may put in each acceleration.
    unit: str
    scale: float = 1.0
    published: Mapping[str, float] = field(default_factory=dict)  # The best error found in print, by test.
    target: Mapping[str, float] = field(default_factory=dict)
    authors: Callable[[], krl.System] | None = None  # Their fitted model, whose error is both of the above.
    explained: bool = False  # Whether to score the system that `explain` writes.
    seeds: int = 3
    stride: int = 1  # The samples in a step of the neural ODE.


def _authors(arms: int) -> krl.System:
    """Kaheman et al.'s equations with their fitted parameters."""
    values = trajectories.multiarm_parameters(arms)
    if arms == 1:
        names, forces = ["q"], {"q": "-k1*q_dot"}
        lagrangian = "(I1 + m1*a1**2)*q_dot**2/2 - g*m1*a1*cos(q)"
    else:
        names, forces = ["q1", "q2"], {"q1": "k2*(q2_dot - q1_dot) - k1*q1_dot", "q2": "-k2*(q2_dot - q1_dot)"}
        lagrangian = (
            "(I1 + m1*a1**2 + m2*L1**2)*q1_dot**2/2 + (I2 + m2*a2**2)*q2_dot**2/2"
            " + m2*L1*a2*q1_dot*q2_dot*cos(q1 - q2) - g*(m1*a1 + m2*L1)*cos(q1) - g*m2*a2*cos(q2)"
        )
    momenta = [name.replace("q", "p") for name in names]
    return krl.System(
        coordinates=names, momenta=momenta, angles=names, lagrangian=lagrangian, forces=forces, parameters=values
    )


def _simulated() -> Benchmark:
    return Benchmark([_SPRING.record(0, 300)], {"test": [_SPRING.record(1, 150)]}, ("q",), 30)


def _polynomial(names: Sequence[str], degree: int) -> list[str]:
    return ["*".join(factors) for factors in combinations_with_replacement(["1", *names], degree)]


def _friction(speed: str) -> list[str]:
    return [speed, f"sign({speed})", f"{speed}*abs({speed})"]


_SWING = ["1", "sin(q)", "cos(q)", "sin(2*q)", *_friction("q_dot")]
# The true accelerations are ratios, which no sum of terms holds. These are the numerators' terms, and their products
# with the denominator's one varying term.
_NUMERATORS = [
    *(f"sin({q}){factor}" for q in ("q1", "q2") for factor in ("", "*cos(q1 - q2)")),
    *(f"{q}_dot**2*sin({n}*(q1 - q2))" for q in ("q1", "q2") for n in (1, 2)),
]
_TWO_ARMS = [
    "1",
    *_NUMERATORS,
    *(f"{term}*cos(2*(q1 - q2))" for term in _NUMERATORS),
    *_friction("q1_dot"),
    *_friction("(q2_dot - q1_dot)"),
]
_SPRING = rigs.spring({"cubic spring": 1.0}, noise=0.002)
_DRIVEN = {"coordinates": ["q"], "momenta": ["p"], "inputs": ["u"]}
_DUFFING = krl.System(
    **_DRIVEN,
    hamiltonian="p**2/2 + a*q**2/2 + b*q**4/4",
    forces={"q": "g*u - c*q_dot + offset"},
    parameters={"a": 1.9e5, "b": 7e5, "g": 1.9e5, "c": 42, "offset": 0},
)
EMPS = krl.System(
    **_DRIVEN,
    hamiltonian="p**2/(2*M)",
    forces={"q": "35.1507*u - Fv*q_dot - Fc*sign(q_dot) - offset"},
    parameters={"M": {"value": 100, "min": 0}, "Fv": 200, "Fc": 20, "offset": 0},
)

SIMULATED = {
    "simulated spring": Case(
        _simulated, _SPRING.system, ["q", "q**3", "q_dot", "u"], "m", target={"test": 0.05}, seeds=1
    )
}
CASES = {
    "encoder pendulum": Case(
        trajectories.encoder_pendulum, FRICTIONLESS, _SWING, "rad", target={"test": 0.012}, explained=True, stride=2
    ),
    "Silverbox": Case(
        trajectories.silverbox,
        _DUFFING,
        _polynomial(["q", "q_dot", "u"], 3),
        "mV",
        1e3,
        published={"multisine": 0.23, "arrow": 0.334, "arrow, no extrapolation": 0.23},
        target={"multisine": 0.23, "arrow": 0.30, "arrow, no extrapolation": 0.23},
    ),
    "Cascaded Tanks": Case(
        trajectories.cascaded_tanks,
        krl.load_system("cascaded_tanks"),
        _polynomial(["x2", "x2_dot", "u"], 2),
        "V",
        published={"test": 0.18},
        target={"test": 0.30},
    ),
    "EMPS": Case(
        trajectories.emps,
        EMPS,
        ["1", "q", "u", *_friction("q_dot")],
        "mm",
        1e3,
        published={"test": 2.64},
        target={"test": 5.1},
        stride=10,
    ),
    # These two logs hang at π. The starting values are those of point masses on arms of 20 cm, without friction.
    "single pendulum": Case(
        partial(trajectories.multiarm_pendulum, 1),
        krl.load_system("pendulum").replace(
            inputs=[],
            forces={"q": "-c*q_dot"},
            parameters={"k": 9.81 / 0.2, "q0": math.pi, "c": {"value": 0, "min": 0}},
        ),
        _SWING,
        "mrad",
        1e3,
        authors=partial(_authors, 1),
        explained=True,
        stride=15,
    ),
    "double pendulum": Case(
        partial(trajectories.multiarm_pendulum, 2),
        krl.load_system("double_pendulum").with_values({"g": -9.81, "l1": 0.2, "l2": 0.2}),
        _TWO_ARMS,
        "mrad",
        1e3,
        authors=partial(_authors, 2),
        stride=15,
    ),
}
