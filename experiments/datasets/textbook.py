"""The textbook formulas of the measured rigs, with rough starting values."""

from krl_dynamics import Parameter, System


def _positive(value: float, least: float = 0.0) -> Parameter:
    return Parameter(value, least)


def _heater(own: str, other: str, power: str) -> str:
    """Convection and radiation to the room and to the other heater [W], over a heat capacity of 2 J/K."""

    def radiated(to: str) -> str:
        return f"(({to} + 273.15)**4 - ({own} + 273.15)**4)"

    room = f"U*0.001*(Ta - {own}) + 5.1e-11*{radiated('Ta')}"
    return f"({room} + Us*0.0002*({other} - {own}) + 1.02e-11*{radiated(other)} + {power})/2"


HEATER_BOARD = System(
    inputs=["Q1", "Q2"],
    rates={"T1": _heater("T1", "T2", "a1*Q1"), "T2": _heater("T2", "T1", "a2*Q2")},
    parameters={"U": _positive(10), "Us": _positive(10), "a1": 0.01, "a2": 0.0075, "Ta": 21},
)
DRYER = System(
    inputs=["u"],
    rates={"h": "(k*u + y0 - h)/t1", "y": "(h - y)/t2"},
    parameters={"k": 1, "y0": 0, "t1": _positive(0.4, 0.01), "t2": _positive(0.15, 0.01)},
)
BALL_AND_BEAM = System(
    coordinates=["x"],
    momenta=["p"],
    inputs=["u"],
    hamiltonian="p**2/2",
    forces={"x": "k*sin(u - u0) - c*x_dot"},
    parameters={"k": 7, "u0": 0, "c": _positive(0.1)},
)
# An open-circuit voltage of Nernst's form, a series resistance and one RC pair.
BATTERY = System(
    inputs=["I", "z"],
    rates={"v": "(R1*I - v)/tau"},
    outputs={"V": "E0 + K1*log(z) - K2*log(1 - z) + R0*I + v"},
    parameters={
        "E0": 3.3,
        "K1": 0.05,
        "K2": 0.02,
        "R0": _positive(0.1),
        "R1": _positive(0.05),
        "tau": _positive(30, 1),
    },
)
# The air inside and the envelope.
BUILDING = System(
    inputs=["Ph", "Ta"],
    rates={"Ti": "((Te - Ti)/Rie + Ph)/Ci", "Te": "((Ti - Te)/Rie + (Ta - Te)/Rea)/Ce"},
    parameters={
        "Ci": _positive(50, 0.1),
        "Ce": _positive(300, 0.1),
        "Rie": _positive(0.1, 0.001),
        "Rea": _positive(0.5, 0.001),
    },
)
SHIP = System(
    coordinates=["phi"],
    momenta=["p"],
    hamiltonian="p**2/2 + k*(phi - phi0)**2/2",
    forces={"phi": "-c*phi_dot"},
    parameters={"k": _positive(6), "c": _positive(0.03), "phi0": 0},
)
_FRONT, _REAR = "Cf*(delta - d0 - (vy + 1.248*r)/vx)", "Cr*(1.7328*r - vy)/vx"  # Linear tyres' side forces [N].
BICYCLE = System(
    inputs=["vx", "delta"],
    rates={"vy": f"({_FRONT} + {_REAR})/790 - vx*r", "r": f"(1.248*{_FRONT} - 1.7328*{_REAR})/Iz"},
    parameters={"Cf": _positive(6e4), "Cr": _positive(8e4), "Iz": _positive(1000, 1), "d0": 0},
)
ARM = System(
    coordinates=["q1", "q2"],
    angles=["q1", "q2"],
    inputs=["u1", "u2"],
    lagrangian="J1*q1_dot**2/2 + J2*(q1_dot + q2_dot)**2/2 + h*q1_dot*(q1_dot + q2_dot)*cos(q2)"
    " + g1*cos(q1) + g2*cos(q1 + q2)",
    forces={"q1": "u1 - c1*q1_dot", "q2": "u2 - c2*q2_dot"},
    parameters={
        "J1": _positive(0.1, 0.001),
        "J2": _positive(0.025, 0.001),
        "h": 0.03,
        "g1": 3.4,
        "g2": 1.1,
        "c1": _positive(0.05),
        "c2": _positive(0.05),
    },
)
