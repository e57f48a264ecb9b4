"""What an event does to the state, and the field while bodies rest on their surfaces."""

import re
import tomllib

import numpy as np
import pytest

import krl_dynamics as krl
from krl_dynamics.base.graph import Program
from krl_dynamics.dynamics.contact import contacts_of

CART = krl.load_system("cartpole")
MOVING = {"x": 0.0, "q": 0.4, "x_dot": -2.0, "q_dot": 1.5}


def jump(model, x):
    return model.compute(model.equations.events[0].reset, 0, x, None, None)


def cart(**event):
    return krl.Model(CART.replace(events=[{"when": "x", **event}]))


def test_right_sides_see_the_state_before():
    model = krl.Model(krl.System(rates={"a": "1", "b": "0"}, events=[{"when": "t - 2", "set": {"a": "b", "b": "a"}}]))
    assert jump(model, [1, 2]).tolist() == [2, 1]
    assert model.equations.events[0].push is None and contacts_of(model.equations) is None


@pytest.mark.parametrize("changes", [{"x_dot": "-x_dot/2"}, {"q": "2*q"}, {"q": "-q", "q_dot": "x_dot"}])
def test_velocities_that_are_not_set_stay(changes):
    model = cart(set=changes)
    before = model.state(**MOVING)
    expected = MOVING | {name: float(model.observe(text, before)) for name, text in changes.items()}
    np.testing.assert_allclose(jump(model, before), model.state(**expected), rtol=1e-14)


def test_an_impact_keeps_the_other_momenta_and_an_elastic_one_keeps_the_energy():
    model = cart(restitution="1")
    before = model.state(**MOVING)
    after = jump(model, before)
    assert float(model.observe("x_dot", after)) == pytest.approx(2) and after[3] == before[3]
    assert float(model.energy(after)) == pytest.approx(float(model.energy(before)))
    np.testing.assert_allclose(jump(cart(set={"x_dot": "-x_dot", "p_q": "p_q"}), before), after)


def test_a_velocity_is_set_under_a_learned_hamiltonian(scrambled):
    model = scrambled(CART.replace(events=[{"when": "x", "set": {"x_dot": "1"}}]), "hamiltonian", size=0.2)
    after = jump(model, model.state(**MOVING))
    assert [float(model.observe(name, after)) for name in ("x_dot", "q_dot")] == pytest.approx([1, 1.5])


def test_an_indexed_event_gives_each_pair_of_balls_its_collision():
    system = krl.System(
        indices={"n": 3, "i": "1..n", "k": "1..n - 1"},
        coordinates=["x[i]"],
        lagrangian="sum(i, m[i]*x_dot[i]^2/2)",
        parameters={"m[i]": [1, 3, 5]},
        events=[{"when": "x[k + 1] - x[k]", "restitution": 0}],
    )
    assert len(system.events) == 2 and krl.System(**tomllib.loads(system.to_toml())) == system
    assert jump(krl.Model(system), [0, 0, 1, 4, 0, 5]).tolist() == [0, 0, 1, 1, 3, 5]


def held(model, field, x, flags):
    equations, contacts = model.equations, contacts_of(model.equations)
    program = Program([equations.t, *equations.x, *equations.theta, *contacts.held], getattr(contacts, field))
    return program(0, *x, *model.values.values(), *flags)


def test_a_stack_rests_on_forces_that_carry_its_weight():
    events = [{"when": "a", "restitution": 0.5}, {"when": "a - b", "direction": 1, "restitution": 0.5}]
    lagrangian = "a_dot^2 + 3*b_dot^2/2 - 10*(2*a + 3*b)"
    model, still = krl.Model(krl.System(coordinates=["a", "b"], lagrangian=lagrangian, events=events)), [0] * 4
    assert held(model, "forces", still, [1, 1]) == pytest.approx([50, 30])
    assert held(model, "rates", still, [1, 1]) == pytest.approx(still)
    assert held(model, "pulls", still, [1, 0]) == pytest.approx([0, -10])
    assert held(model, "rates", still, [0, 0]).tolist() == model(0, still).tolist()
    assert held(model, "settled", [1, 0.8, 0, -5], [0, 1]) == pytest.approx([0.9, 0.9, -2, -3])


def test_a_ball_given_by_its_rates_can_rest_too():
    event = {"when": "h", "direction": -1, "set": {"v": "-0.8*v", "count": "count + 1", "h": "0"}}
    model = krl.Model(krl.System(rates={"h": "v", "v": "-9.81", "count": "0"}, events=[event]))
    assert held(model, "rates", [0, 0, 3], [1]) == pytest.approx([0, 0, 0])
    assert held(model, "forces", [0, 0, 3], [1]) > 0


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({}, "Nothing changes at event 1 (when x)"),
        ({"set": {"xdot": "0"}}, "to set at event 1 (when x): 'xdot'. Did you mean 'x_dot'?"),
        ({"set": {"x": "e"}, "name": "wall"}, "In the event 'wall', 'e': unknown symbol"),
        ({"set": {"x": "0"}, "direction": 2}, "direction: Input should be -1, 0 or 1"),
        ({"set": {"x": "0"}, "when": "m"}, "never changes"),
        ({"set": {"x": "0"}, "when": "x < 0"}, "is a comparison"),
        ({"set": {"x_dot": "0", "p_x": "0"}}, "each settles the other"),
        ({"restitution": "1", "direction": 0}, "comes from one side"),
        ({"restitution": "1", "when": "x_dot"}, "needs a gap between bodies"),
        ({"restitution": "1", "set": {"q": "0"}}, "both the restitution and `set` decide q"),
    ],
)
def test_a_fault_is_named(event, message):
    with pytest.raises(krl.KRLError, match=re.escape(message)):
        cart(**event)
