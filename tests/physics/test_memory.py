"""Added states, rest values, sensors and delays."""

import pickle
import re
import tomllib

import numpy as np
import pytest
import torch

import krl_dynamics as krl
from krl_dynamics.dynamics.named_state import completed_state

RIG = {
    "coordinates": ["q"],
    "inputs": ["u"],
    "forces": {"q": "drive - 3*z"},
    "rates": {"drive": "(u - drive)/tau", "z": "q_dot - z", "felt": "(q_ddot + y - felt)/tau"},
    "rest": {"drive": "u", "felt": "q_ddot + y"},
    "outputs": {"y": "2*q"},
    "sensors": {"q": "q + offset", "y": "felt"},
    "parameters": {"tau": 0.5, "offset": 0.1},
}
LAGRANGIAN = RIG | {"lagrangian": "q_dot^2 - q^2/2"}
HAMILTONIAN = RIG | {"momenta": ["p"], "hamiltonian": "p^2/4 + q^2/2"}
DELAYED = {"inputs": ["a", "b"], "parameters": {"lag": 0.2}}


@pytest.mark.parametrize("fields", [LAGRANGIAN, HAMILTONIAN])
def test_added_states_follow_the_momenta_and_feed_the_forces(fields):
    model = krl.Model(krl.System(**fields))
    assert model.system.state[2:] == model.system.added == ("drive", "z", "felt") and model.system.essential == 2
    x = [1, 4, 5, 2, 7]
    assert model(0, x, [6]).tolist() == [2, -1 + 5 - 6, 2, 0, (-1 + 2 - 7) / 0.5]
    assert model.observe("drive_dot", x, u=[6]) == 2 and model.energy(x) == 4.5


@pytest.mark.parametrize("fields", [LAGRANGIAN, HAMILTONIAN])
def test_what_a_start_leaves_out_is_at_rest(fields):
    model = krl.Model(krl.System(**fields))
    x = model.state(q=1, q_dot=2, u=5)
    assert x.tolist() == [1, 4, 5, 0, 4]
    assert model(0, x, [5])[[2, 4]].tolist() == [0, 0]
    assert model.state(q=1, drive=3, u=5).tolist() == [1, 0, 3, 0, 3]  # A later entry sees what was given.
    t, u = torch.zeros((), dtype=x.dtype), x.new_tensor([5.0])
    assert completed_state(model.equations, model.residual, t, x[:2], u, model.theta()).tolist() == x.tolist()


def test_a_system_of_rates_may_leave_out_its_trailing_states():
    rates = {"h": "-flow", "seen": "flow - seen"}
    system = krl.System(rates=rates, rest={"seen": "flow"}, outputs={"flow": "2*h"})
    assert system.essential == 1 and krl.Model(system).state(h=3).tolist() == [3, 6]


def test_a_reading_is_the_sensors_formula_or_else_the_signal():
    model = krl.Model(krl.System(**LAGRANGIAN))
    assert model.observe("q_reading + y_reading", [1, 4, 5, 2, 7]) == 8.1
    assert model.equations.reading("q") is model.equations.signal("q_reading")
    assert model.equations.reading("q_dot") is model.equations.signal("q_dot")


@pytest.mark.parametrize("structure", ["timing", "conservative", "hamiltonian", "dissipative", "force", "free"])
def test_every_residual_starts_at_zero_beside_added_states(structure):
    system, x = krl.System(**LAGRANGIAN), [1, 4, 5, 2, 7]
    np.testing.assert_array_equal(krl.Model(system, structure)(0, x, [6]).detach(), krl.Model(system)(0, x, [6]))


def test_each_distinct_delay_is_one_further_input():
    rates = {"x": "delay(b, lag) + 10*delay(a, 2*lag) + 100*a", "y": "where(x > 0, delay(b, lag), 0)"}
    equations = krl.Model(krl.System(rates=rates, rest={"y": "delay(b, lag)"}, **DELAYED)).equations
    assert equations.sources == [0, 1, 1, 0] and equations.u[2:] == [delay.variable for delay in equations.delays]
    nodes = [*equations.rates, *(delay.duration for delay in equations.delays), equations.rest[1]]
    assert equations.program(nodes)(0, 1, 0, 1, 2, 3, 4, 0.2).tolist() == [143, 3, 0.2, 0.4, 2]


def test_memory_survives_toml_and_pickle():
    system = krl.System(**LAGRANGIAN)
    assert krl.System(**tomllib.loads(system.to_toml())) == system == pickle.loads(pickle.dumps(system))
    assert system.replace(sensors={}).signature != system.signature != system.replace(rest={}).signature


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (LAGRANGIAN | {"lagrangian": "q_dot^2 - z"}, "unknown symbol 'z'"),
        (LAGRANGIAN | {"rest": {"q": "0"}}, "Unknown first-order state under [rest] 'q'"),
        (LAGRANGIAN | {"rest": {"z": "z/2"}}, "The rest value of z uses z, which has no value yet"),
        (LAGRANGIAN | {"rest": {"felt": "drive", "drive": "u"}}, "only those above it"),
        (LAGRANGIAN | {"sensors": {"u": "u"}}, "under [sensors] 'u'"),
        (LAGRANGIAN | {"inputs": ["u", "q_reading"]}, "'q_reading' has two meanings"),
        (DELAYED | {"rates": {"x": "delay(x, lag)"}}, "delay takes an input's name"),
        (DELAYED | {"rates": {"x": "delay(a, x)"}}, "depends on parameters alone"),
        (DELAYED | {"rates": {"x": "delay(a, -1)"}}, "would read the future"),
    ],
)
def test_a_fault_is_named(fields, message):
    with pytest.raises(krl.KRLError, match=re.escape(message)):
        krl.Model(krl.System(**fields))
