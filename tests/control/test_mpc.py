import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm, solve_discrete_are
from scipy.optimize import minimize

import krl_dynamics as krl
from krl_dynamics.base.graph import Program, variables
from krl_dynamics.control.planning.curvature import convex_hessian
from tests.control.rigs import balanced

SPRING, PENDULUM = krl.Model("spring"), krl.Model("pendulum")
QUADRATIC = "q**2 + 0.5*q*q_dot + 0.3*q_dot**2 + 0.1*u**2"
STEP = expm(0.2 * np.array([[0, 1, 0], [-1, 0, 1], [0, 0, 0]]))[:2]  # The unit spring over 0.2 s: [A, B].
Q = np.array([[1, 0.25], [0.25, 0.3]])
SETTLED = 1e-3  # On its own model a loop converges, until it meets the tolerance of the plant's steps.


def test_without_limits_it_is_the_riccati_solution():
    A, B = STEP[:, :2], STEP[:, 2:]
    P = solve_discrete_are(A, B, Q, 0.1)
    mpc = krl.MPC(SPRING, krl.Task(0.2, QUADRATIC, {"u": (-20, 20)}))
    x = np.array([1.0, -0.3])
    # RK4's error over one step is about 3e-6.
    assert mpc.act(x) == pytest.approx(-np.linalg.solve(0.1 + B.T @ P @ B, B.T @ P @ A) @ x, rel=1e-4)


@pytest.mark.parametrize("rate", [None, 1.0])
def test_with_limits_and_a_terminal_cost_it_matches_a_quadratic_program(rate):
    def total(inputs):
        x, cost = np.array([1.5, 0.0]), 0.0
        for u in inputs:
            cost, x = cost + x @ Q @ x + 0.1 * u**2, STEP @ [*x, u]
        return cost + 20 * x[0] ** 2

    changes = np.eye(15) - np.eye(15, k=-1)
    slew = {"type": "ineq", "fun": lambda u: np.r_[0.2 - changes @ u, 0.2 + changes @ u]}
    best = minimize(total, np.zeros(15), bounds=[(-0.6, 0.6)] * 15, constraints=[slew] if rate else [], method="SLSQP")
    task = krl.Task(0.2, QUADRATIC, {"u": (-0.6, 0.6)}, terminal_cost="20*q**2", steps=15, start={"q": 1.5})
    (episode,) = krl.play(krl.MPC(SPRING, task.replace(rate_limits={"u": rate} if rate else {}), reserve=0))
    assert -episode.total == pytest.approx(best.fun, rel=1e-4)  # RK4 errs by 3e-6 in each of the 15 steps.
    assert rate is None or np.abs(changes @ episode.u[:, 0]).max() <= 0.2 + 1e-12


def test_two_inputs_share_the_work_when_one_saturates():
    system = krl.System(inputs=["a", "b"], rates={"x": "-x + a + b"})
    task = krl.Task(0.1, "100*(x - 1)**2 + a**2 + b**2", {"a": (0, 0.2), "b": (-5, 5)}, steps=80, start={"x": 0})
    (episode,) = krl.play(krl.MPC(krl.Model(system), task, reserve=0))
    # At rest x = a + b, and the cost is least at b = 80/101; the finite horizon leaves a little slack.
    assert episode.u[-1] == pytest.approx([0.2, 80 / 101], abs=2e-3)


@pytest.mark.parametrize(("name", "top"), [("pendulum", math.pi), ("cartpole", 0)])
def test_it_swings_up_and_balances(name, top):
    model = krl.Model(name)
    for episode in krl.play(krl.MPC(model, name), seeds=range(3)):
        angle = episode.x[:, model.system.state.index("q")] - top
        assert not episode.terminated and balanced(angle, 0.05) and abs(math.remainder(angle[-1], math.tau)) < SETTLED


def test_a_short_control_period_gives_a_smooth_input():
    task = krl.load_task("pendulum").replace(dt=0.01, steps=400, start={"q": 2.9})
    (episode,) = krl.play(krl.MPC(PENDULUM, task))
    assert abs(episode.x[-1, 0] - math.pi) < SETTLED
    assert np.abs(np.diff(episode.u[:, 0])).sum() < 2 * np.ptp(episode.u)  # It goes across its range and back, once.


def test_it_reaches_a_goal_that_has_no_gradient():
    (episode,) = krl.play(krl.MPC(krl.Model("acrobot"), "acrobot"))
    assert episode.terminated


def test_it_avoids_an_ending_even_when_ending_would_save_cost():
    task = krl.Task(0.2, "(q - 2)**2", {"u": (-3, 3)}, termination="q > 1", start={"q": 0}, steps=60)
    (episode,) = krl.play(krl.MPC(SPRING, task))
    assert not episode.terminated and 0.9 < episode.x[-1, 0] < 1  # The barrier begins a tenth of the way to the start.


def test_a_delay_is_planned_for():
    task = krl.load_task("pendulum").replace(delay=4, start={"q": 3.1}, steps=100)
    (episode,) = krl.play(krl.MPC(PENDULUM, task))
    assert (episode.u[:4] == 0).all() and abs(episode.x[-1, 0] - math.pi) < SETTLED


def test_a_reference_may_be_a_formula_a_function_or_values():
    mpc, x = krl.MPC(SPRING, "spring"), [0.8, 0.2]

    def first(**arguments):
        mpc.reset()
        return mpc.act(x, **arguments)[0]

    assert first(t=2, reference={"target": lambda t: math.sin(t / 2)}) == pytest.approx(first(t=2))
    assert first(reference={"target": np.sin((2 + 0.1 * np.arange(200)) / 2)}) == pytest.approx(first(t=2))
    # At rest u = q, so the cost (q − target)² + 0.01·u² is least at target/1.01.
    first(reference={"target": 0.9})
    times, states, inputs = mpc.plan()
    assert len(times) == len(states) == len(inputs) + 1 and states[len(times) // 2, 0] == pytest.approx(
        0.9 / 1.01, abs=SETTLED
    )


def test_rollouts_that_turn_to_nan_leave_a_finite_and_useful_action():
    model = krl.Model(krl.System(inputs=["u"], rates={"x": "u + 0.01*log(x)"}))
    mpc = krl.MPC(model, krl.Task(0.1, "(x - 1)**2", {"u": (-5, 5)}, start={"x": 0.5}, steps=30))
    assert krl.play(mpc)[0].x[-1, 0] == pytest.approx(1, abs=1e-3)
    assert -5 <= mpc.act([-1.0])[0] <= 5  # Here every rollout is NaN.


@pytest.mark.parametrize("cost", ["0", "1"])
def test_a_flat_cost_leaves_the_input_at_zero(cost):
    (episode,) = krl.play(krl.MPC(PENDULUM, krl.Task(0.05, cost, {"u": (-2, 2)}, steps=30)))
    assert not episode.u.any()


def test_a_turn_a_tensor_or_a_reset_changes_no_action():
    mpc = krl.MPC(PENDULUM, "pendulum", seed=3)
    actions = []
    for x in ([3.1, 0.1], [3.1 + math.tau, 0.1], torch.tensor([3.1, 0.1], dtype=torch.float64, requires_grad=True)):
        mpc.reset()
        actions.append(mpc.act(x))
    assert abs(actions[0]) < 4 and actions[1] == pytest.approx(actions[0], abs=1e-4) and actions[2] == actions[0]


@pytest.fixture(scope="module")
def controllers():
    task = krl.load_task("pendulum").replace(limits={"u": (-1.5, 4)})
    return [krl.MPC(PENDULUM, task), krl.LQR(PENDULUM, task), krl.SwingUp(PENDULUM, task)]


@settings(max_examples=40)
@given(x=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2))
def test_any_finite_state_gives_an_action_within_the_limits(controllers, x):
    for controller in controllers:
        assert -1.5 <= controller.act(x)[0] <= 4


def test_discrete_actions_are_among_the_choices():
    task = krl.Task(0.2, QUADRATIC, actions={"u": [-1, 0, 0.5]}, steps=60, start={"q": 2})
    (episode,) = krl.play(krl.MPC(SPRING, task))
    assert set(episode.u.flat) == {-1, 0, 0.5} and abs(episode.x[-1, 0]) < 0.2  # What one period of −1 would cause.


@given(st.lists(st.floats(-3, 3), min_size=9, max_size=9))
def test_the_hessian_is_kept_if_convex_and_made_convex_if_not(entries):
    z, matrix, given_matrix = variables("z", 3), variables("m", 9), np.reshape(entries, (3, 3))
    cost = np.array(z) @ np.reshape(matrix, (3, 3)) @ np.array(z) / 2
    program = Program([*z, *matrix], list(convex_hessian(cost, z).flat))
    square = given_matrix @ given_matrix.T
    assert program(0, 0, 0, *square.flat).reshape(3, 3) == pytest.approx(square, abs=1e-6)
    assert np.linalg.eigvalsh(program(0, 0, 0, *entries).reshape(3, 3))[0] > -1e-9


def test_bad_arguments_are_refused():
    mpc = krl.MPC(SPRING, "spring")
    for call, message in [
        (lambda: mpc.plan(), "no plan yet"),
        (lambda: mpc.act([np.nan, 0]), "finite numbers for the state"),
        (lambda: mpc.act([0, 0, 0]), r"hold \['q', 'p'\]"),
        (lambda: mpc.act([0, 0], t=np.inf), "finite numbers for the time"),
        (lambda: mpc.act([0, 0], reference={"targt": 1}), "Did you mean 'target'"),
        (lambda: mpc.act([0, 0], reference={"target": [np.nan]}), "must be finite"),
        (lambda: mpc.act([0, 0], reference=1.0), "reference must map"),
        (lambda: krl.MPC(SPRING, "spring", effort=0), "effort must be a whole number"),
        (lambda: krl.MPC(SPRING, "spring", horizon=0.001), "horizon must be a number from 0.1"),
        (lambda: krl.MPC(krl.Model("spring", torch.nn.Linear(3, 2)), "spring"), "your own module"),
        (lambda: krl.MPC(krl.Model(SPRING.system.with_values({"k": 1e7})), "spring"), "too fast"),
        (lambda: krl.play(mpc, krl.Model("cartpole")), "same variables and inputs"),
    ]:
        with pytest.raises(krl.KRLError, match=message):
            call()


def test_a_plan_for_a_stiff_model_is_its_rollout():
    model = krl.Model(krl.System(inputs=["u"], rates={"x": "v - x", "v": "1e6*(u - v)"}))
    mpc = krl.MPC(model, krl.Task(0.1, "(x - 0.5)^2 + 0.01*u^2", {"u": (-1, 1)}, start={"x": 0, "v": 0}))
    mpc.act([0, 0])
    t, x, u = mpc.plan()
    np.testing.assert_allclose(x, krl.rollout(model, x[0], t, u).x, atol=0.01)  # The planner's own tolerance.
    assert x[len(x) // 2, 0] == pytest.approx(0.5 / 1.01, abs=SETTLED)  # Where the cost is least at rest.
