import pytest

import krl_dynamics as krl


@pytest.fixture
def heater():
    """A first-order plant with a dead time, read by a sensor that lags and has an offset."""
    return krl.Model(
        krl.System(
            name="heater",
            inputs=["u"],
            rates={"T": "(gain*delay(u, theta) - (T - 20))/tau", "lagged": "(T - lagged)/0.5"},
            rest={"lagged": "T"},
            sensors={"T": "lagged + offset"},
            parameters={"gain": 2, "tau": {"value": 4, "unit": "s"}, "theta": 0.37, "offset": 0.25},
        )
    )


@pytest.fixture
def sticky():
    """A Lagrangian with a mass that varies, and an added state that rests at a value of its own."""
    return krl.Model(
        krl.System(
            name="sticky",
            coordinates=["q"],
            inputs=["u"],
            lagrangian="(2 + q^2)*q_dot^2/2 - k*q^2/2",
            forces={"q": "push - 0.3*q_dot"},
            rates={"push": "(3*u + q_dot - push)/0.2"},
            rest={"push": "3*u + q_dot"},
            outputs={"tip": "2*sin(q)"},
            parameters={"k": 5},
        )
    )
