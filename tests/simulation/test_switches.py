"""Jumps, dry friction and events with resets, against closed forms, in both engines."""

import math

import numpy as np
import pytest
import torch

import krl_dynamics as krl

RUNS = pytest.mark.parametrize(
    ("method", "engine"), [("auto", "compiled"), ("radau", "compiled"), ("rk4", "compiled"), ("dopri5", "torch")]
)
ENGINES = pytest.mark.parametrize("engine", ["compiled", "torch"])
MASS = {"coordinates": ["q"], "momenta": ["p"]}
BLOCK = krl.Model(
    krl.System(
        **MASS,
        inputs=["u"],
        hamiltonian="(p^2 + k*q^2)/2",
        forces={"q": "u - f*sign(q_dot)"},
        parameters={"k": 1, "f": 0.3},
    )
)
BALL = krl.Model(
    krl.System(
        **MASS,
        inputs=["u"],
        hamiltonian="p^2/2 + g*q",
        forces={"q": "u"},
        events=[{"when": "q - floor_", "direction": -1, "set": {"q_dot": "-e*q_dot"}}],
        parameters={"g": 10, "e": 0.8, "floor_": 0},
    )
)


def model(parameters=None, events=(), **rates):
    return krl.Model(krl.System(rates=rates, parameters=parameters or {}, events=events))


def leaf(value):
    return torch.tensor(value, dtype=torch.float64, requires_grad=True)


def height(t, g, e):
    """Of a ball dropped from 1, for numbers or tensors."""
    speed = (2 * g) ** 0.5
    t = t + speed / g
    while t > 2 * speed / g and speed > 1e-12:
        t, speed = t - 2 * speed / g, e * speed
    return (speed * t - g * t * t / 2) * (speed > 1e-12)


@RUNS
@pytest.mark.parametrize(
    ("formula", "area"),
    [
        ("where(mod(t, 2) < 1e-6, 1e6, 0)", 5),
        ("1e6*(t > 7.3)*(t < 7.300001)", 1),
        ("where(abs(t - 7.3) < 1e-6, 1e6, 0)", 2),
        ("where((t - 7.3)^2 < 1e-12, 1e6, 0)", 2),
        ("where((y - 7.3)^2 < 1e-12, 1e6, 0)", 2),
        ("1e3*(sin(3*t) > 1 - 1e-7)", 5e3 * 2 * math.acos(1 - 1e-7) / 3),
    ],
)
def test_a_pulse_is_found_however_brief(method, engine, formula, area):
    path = krl.rollout(model(x=formula, y="1"), [0, 0], [0, 9.9], method=method, engine=engine)
    assert float(path.x[-1, 0]) == pytest.approx(area, rel=1e-6)


def test_a_brief_bump_with_no_jump_is_found():
    path = krl.rollout(model(x="1e4*max(0, 1 - abs(y - 7.3)/1e-4)", y="1"), [0, 0], [0, 10])
    assert float(path.x[-1, 0]) == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_the_time_above_a_level_is_right_for_any_frequency(seed):
    rng = np.random.default_rng(seed)
    w, level = 10 ** rng.uniform(0, 3, 20), 1 - 10 ** rng.uniform(-8, 0, 20)
    above = model({"w": 1, "c": 0}, x="sin(w*t) > c")
    path = krl.rollout(above, [0], [0, 2 * math.pi], parameters={"w": w.round(), "c": level})
    np.testing.assert_allclose(path.x[:, -1, 0], 2 * np.arccos(level), rtol=1e-6)


def test_a_state_on_a_surface_stays_there_if_the_formula_says_so():
    assert krl.rollout(model(x="x > 0"), [[0], [1e-9]], [0, 1]).x[:, -1, 0].tolist() == pytest.approx([0, 1])


def test_a_branch_needs_no_value_beyond_its_switch():
    path = krl.rollout(model(x="-1", y="where(x > 0, x*log(x), 0)"), [1, 0], [0, 2])
    assert float(path.x[-1, 1]) == pytest.approx(-0.25, abs=1e-7)


@RUNS
def test_dry_friction_takes_the_same_from_each_swing_and_then_sticks(method, engine):
    path = krl.rollout(BLOCK, [2, 0], math.pi * np.array([0, 1, 2, 3, 300]), method=method, engine=engine)
    np.testing.assert_allclose(path.x[:, 0], [2, -1.4, 0.8, -0.2, -0.2], atol=1e-5)
    assert abs(path.x[-1, 1]) < 1e-12


@RUNS
def test_a_stuck_block_slips_when_the_force_passes_the_friction(method, engine):
    t = np.linspace(0, 1, 5)
    path = krl.rollout(BLOCK, [0, 0], t, t, method, engine=engine, parameters={"k": 0}, hold="linear")
    np.testing.assert_allclose(path.x[:, 0], np.maximum(t - 0.3, 0) ** 3 / 6, atol=1e-9)


def test_coupled_joints_stick_and_slip_as_with_a_very_steep_friction():
    def arm(friction):
        forces = {q: f"-0.4*{friction.format(q)}" for q in ("a", "b")}
        lagrangian = "a_dot^2 + b_dot^2/2 + a_dot*b_dot*cos(a - b) + 4*cos(a) + 2*cos(b)"
        return krl.Model(krl.System(coordinates=["a", "b"], momenta=["pa", "pb"], lagrangian=lagrangian, forces=forces))

    starts = np.c_[np.random.default_rng(0).uniform(-1, 1, (12, 2)), np.zeros((12, 2))]
    exact, steep = (krl.rollout(arm(text), starts, [0, 3, 20]).x for text in ("sign({}_dot)", "tanh({}_dot/1e-7)"))
    torch.testing.assert_close(exact, steep, rtol=0, atol=1e-4)  # The steep one creeps at up to 1e-6 rad/s.


@pytest.mark.parametrize("rates", [{"x": "0.5 - floor(x)", "y": "0"}, {"x": "y", "y": "-sign(x - 1) - 3*y"}], ids=str)
def test_a_switch_that_chatters_does_not_stall(rates):
    assert float(krl.rollout(model(**rates), [0.2, 0], [0, 30]).x[-1, 0]) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    "options",
    [{}, {"engine": "torch"}, {"method": "rk4", "dt": 0.1}, {"method": "rk4", "dt": 0.1, "engine": "torch"}],
    ids=str,
)
def test_the_time_of_a_switch_has_a_derivative(options):
    gene, t_on = model({"t_on": 0}, x="where(t > t_on, 2, 0) - 0.5*x"), leaf(1.33)
    krl.rollout(gene, [0], [0, 1, 3], parameters={"t_on": t_on}, **options).x[-1, 0].backward()
    assert float(t_on.grad) == pytest.approx(-2 * math.exp(-0.5 * 1.67), rel=1e-6)


@ENGINES
def test_where_a_block_sticks_has_a_derivative(engine):
    x0, f = leaf([2.0, 0.0]), leaf(0.3)
    krl.rollout(BLOCK, x0, [0, 12], engine=engine, parameters={"f": f}).x[-1, 0].backward()
    np.testing.assert_allclose([x0.grad[0], f.grad], [-1, 6], atol=1e-6)  # It stops at 6f − q₀.


@RUNS
@pytest.mark.parametrize("level", [0, 100])
def test_a_ball_bounces_ever_faster_and_comes_to_rest(method, engine, level):
    t = np.linspace(0, 6, 25)
    path = krl.rollout(BALL, [1 + level, 0], t, method=method, engine=engine, parameters={"floor_": level})
    np.testing.assert_allclose(path.x[:, 0] - level, [height(time, 10, 0.8) for time in t], atol=1e-7)
    assert abs(path.x[-1, 1]) < 1e-12


@RUNS
def test_a_resting_ball_lifts_off_when_it_is_pulled_harder_than_it_weighs(method, engine):
    path = krl.rollout(BALL, [0, 0], [0, 1, 2], [0, 10, 20], method, engine=engine, hold="linear")
    np.testing.assert_allclose(path.x[:, 0], [0, 0, 10 / 6], atol=1e-8)


@ENGINES
def test_the_gradient_passes_through_impacts(engine):
    g, e = leaf(10.0), leaf(0.8)
    end = krl.rollout(BALL, [1, 0], [0, 2], engine=engine, parameters={"g": g, "e": e}).x[-1, 0]
    torch.testing.assert_close(*(torch.autograd.grad(value, [g, e]) for value in (end, height(2, g, e))))


@ENGINES
def test_doses_at_set_times_fire_once_each_and_have_derivatives(engine):
    doses = [{"when": f"t - {name}", "set": {"x": "x + 1"}} for name in "abc"]
    body, b = model({"a": 0, "b": 1, "c": 1}, doses, x="-x"), leaf(1.0)
    path = krl.rollout(body, [0], [0, 1, 2], engine=engine, parameters={"b": b})
    np.testing.assert_allclose(path.x.detach()[:, 0], [0, math.exp(-1), math.exp(-2) + 2 * math.exp(-1)], rtol=1e-7)
    assert float(*torch.autograd.grad(path.x[-1, 0], b)) == pytest.approx(math.exp(-1), rel=1e-7)


@RUNS
def test_a_relay_with_hysteresis_makes_a_triangle_wave(method, engine):
    turns = [{"when": f"x - {side}", "direction": side, "set": {"on": str(-side)}} for side in (1, -1)]
    t = np.linspace(0, 9, 13)
    path = krl.rollout(model(None, turns, x="on", on="0"), [0, 1], t, method=method, engine=engine)
    np.testing.assert_allclose(path.x[:, 0], np.arcsin(np.sin(t * np.pi / 2)) * 2 / np.pi, atol=1e-7)


def test_a_kick_lifts_a_ball_that_rests():
    kick = {"when": "t - 1", "set": {"q_dot": "q_dot + 5"}}
    kicked = krl.Model(BALL.system.replace(events=[*BALL.system.to_dict()["events"], kick]))
    assert float(krl.rollout(kicked, [0, 0], [0, 1.5]).x[-1, 0]) == pytest.approx(1.25)


def test_an_event_that_fires_for_ever_is_named():
    zeno = model(None, [{"when": "x - 1", "direction": 1, "set": {"x": "1 - d", "d": "d/2"}}], x="1", d="0")
    with pytest.raises(krl.RolloutError, match=r"met event 1 \(when x - 1\) again and again at t = 2 s"):
        krl.rollout(zeno, [0, 0.5], [0, 3])


def test_an_own_module_sticks_and_slips_too():
    spring = torch.nn.Linear(1, 1, bias=False, dtype=torch.float64)
    torch.nn.init.constant_(spring.weight, -1.0)
    own = krl.Model(BLOCK.system.with_values({"k": 0}), "force", network=spring, sees=["q"])
    assert float(krl.rollout(own, [0.8, 0], [0, 5], rtol=1e-7).x[-1, 0]) == pytest.approx(-0.2, abs=1e-5)


def test_a_guard_that_is_only_round_off_does_not_hold_up_the_search():
    noisy, starts = (
        model(x="y", y="-x", z="max((x + y)*0.3 - 0.3*x - 0.3*y, 0)"),
        np.random.default_rng(0).normal(size=(300, 3)),
    )
    assert (krl.rollout(noisy, starts, [0, 0.02]).x[:, :, 2].diff().abs() < 1e-15).all()


def test_a_batch_gives_what_its_rows_give_alone_whether_or_not_they_meet_an_event():
    starts = np.c_[np.linspace(-0.5, 9, 20), np.zeros(20)]
    together = krl.rollout(BALL, starts, [0, 0.5, 1], method="rk4", dt=0.25).x
    alone = torch.stack([krl.rollout(BALL, start, [0, 0.5, 1], method="rk4", dt=0.25).x for start in starts])
    torch.testing.assert_close(together, alone, rtol=0, atol=1e-13)


def test_a_joint_with_dry_friction_rests_on_its_stop_while_the_next_swings_on():
    lagrangian = "1.3*a_dot^2 + 0.7*b_dot^2 + 0.9*a_dot*b_dot*cos(a - b) + 14*cos(a) + 3*cos(b)"
    fields = {"coordinates": ["a", "b"], "momenta": ["pa", "pb"], "events": [{"when": "a - 0.7", "restitution": "0"}]}
    arm = krl.Model(krl.System(lagrangian=lagrangian, forces={q: f"-0.11*sign({q}_dot)" for q in "ab"}, **fields))
    path = krl.rollout(arm, [1.2, 0.6, 0, 0], np.linspace(0, 60, 61), max_steps=20_000)
    assert (path["a"][3:] - 0.7).abs().max() < 1e-8 and path["b_dot"][3:10].abs().max() > 0.1
    assert abs(path["b_dot"][-1]) < 1e-9 and abs(path["3*sin(b)"][-1]) <= 0.11


@pytest.mark.parametrize(
    ("rate", "area"),
    [
        ("max(0, 1 - abs(t - 3.33)/1e-3)", 1e-3),
        ("max(0, 1 - abs(x - 3.33)/1e-3)", 1e-3),
        ("bump(t)", 1e-3),
        ("exp(-(t - 3.33)^2/(2*2e-4^2))", 2e-4 * math.sqrt(math.tau)),
        ("exp(-((x - 3.33)/1e-3)^2)", 1e-3 * math.sqrt(math.pi)),
    ],
)
@pytest.mark.parametrize(("method", "error"), [("auto", 1e-7), ("radau", 1e-7), ("rk4", 2 * 1e-6 * 4 / 3)])
def test_a_brief_pulse_with_no_jump_is_not_missed(rate, area, method, error):
    """The pulse takes up to a hundred adaptive steps, or two of RK4's stretches, of second order across its corners."""
    bump = {"at": [0, 3.329, 3.33, 3.331, 10], "values": [0, 0, 1, 0, 0]}
    model = krl.Model(krl.System(rates={"x": "1", "y": rate}, functions={"bump(s)": bump}))
    assert float(krl.rollout(model, [0, 0], [0, 10], method=method).x[-1, 1]) == pytest.approx(area, rel=error)


@pytest.mark.parametrize("friction", ["-0.3*v/abs(v)", "-v/abs(v)*0.3", "-0.3*abs(v)/v"])
def test_friction_that_is_written_as_a_quotient_sticks(friction):
    model = krl.Model(krl.System(rates={"q": "v", "v": f"-q + {friction}"}))
    np.testing.assert_allclose(krl.rollout(model, [2, 0], [0, 30]).x[-1], [-0.2, 0], atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"method": "rk4", "dt": 0.01}])
def test_a_joint_rests_on_its_stop_while_friction_holds_its_neighbour(options):
    """The stop carries 0.5. With the neighbour's friction at its full value, it would seem to pull."""
    arm = krl.System(
        coordinates=["a", "b"],
        lagrangian="a_dot^2 + b_dot^2/2 + a_dot*b_dot - 0.5*a",
        forces={"b": "-5*sign(b_dot) + 0.3*sin(t)"},
        events=[{"when": "a", "direction": -1, "restitution": 0}],
    )
    path = krl.rollout(krl.Model(arm), [0, 0, 0, 0], np.linspace(0, 5, 11), max_steps=2000, **options)
    np.testing.assert_allclose(path.x, 0, atol=1e-12)


def test_a_driven_chain_with_stops_and_dry_friction_never_stalls_or_passes_a_stop():
    names, rng = ["a", "b", "c"], np.random.default_rng(0)
    arm = krl.System(
        coordinates=names,
        inputs=[f"u{q}" for q in names],
        lagrangian="a_dot^2 + b_dot^2 + c_dot^2/2 + b_dot*(a_dot*cos(a - b) + c_dot*cos(b - c)/2) - 3*sin(a) + cos(c)",
        forces={q: f"u{q} - sign({q}_dot)" for q in names},
        events=[{"when": f"0.3 {side} {q}", "direction": -1, "restitution": 0} for q in names for side in "+-"],
    )
    u = rng.normal(0, 2, (300, 11, 3))
    path = krl.rollout(krl.Model(arm), np.zeros(6), np.linspace(0, 5, 11), u, max_steps=3000)
    assert path.x[..., :3].abs().max() == pytest.approx(0.3, abs=1e-8)


def test_an_acceleration_has_the_force_that_holds_a_body_at_rest():
    path = krl.rollout(BLOCK, [[2, 0], [0.2, 0]], [0, 1, 100])
    np.testing.assert_allclose(path["q_ddot"], [[-1.7, -1.7 * math.cos(1), 0], [0, 0, 0]], atol=1e-8)
    floor = {"when": "h", "direction": -1, "set": {"v": "-v/2"}}
    ball = krl.Model(krl.System(inputs=["u"], rates={"h": "v", "v": "u - 10"}, events=[floor]))
    path = krl.rollout(ball, [1, 0], [0, 0.5, 4, 5, 6], [0, 0, 9, 12, 12])
    np.testing.assert_allclose(path["v_dot"], [-10, -10, 0, 2, 2], atol=1e-12)


@pytest.mark.parametrize("rate", ["max(0, 1e-4 - abs(t - 5.71))*1e8", "exp(-((t - 5.71)/1e-4)^2)/1e-4/sqrt(pi)"])
def test_the_torch_engine_finds_a_brief_pulse_that_has_no_jump(rate):
    path = krl.rollout(krl.Model(krl.System(rates={"x": rate})), [0.0], [0, 10], engine="torch", dt=10.0)
    assert path.x[-1].item() == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("start", [-7e-15, 3e-13, 1e-20])
def test_a_start_that_is_held_to_within_round_off_stays_held(start):
    """The forces on a held state cancel only to round-off, which a tolerance as small as this start would follow."""
    rates = {"w": "14*u - 1.5*w - 7.9*sign(w) + 0.3*sin(1e3*z)", "z": "(w - z)/0.03"}
    model, t = krl.Model(krl.System(rates=rates, inputs=["u"])), np.linspace(0, 0.1, 6)
    path = krl.rollout(model, [start, -2e-3], t, np.full((6, 1), -0.07), max_steps=10_000)
    np.testing.assert_allclose(path.x, np.c_[0 * t, -2e-3 * np.exp(-t / 0.03)], atol=1e-9)
