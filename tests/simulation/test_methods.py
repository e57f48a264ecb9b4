"""Each method's order and structure, and the two engines against each other."""

import math

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

import krl_dynamics as krl
from krl_dynamics.dynamics.residuals import STRUCTURES
from krl_dynamics.simulation import collocation, methods

ENGINES = pytest.mark.parametrize("engine", ["torch", "compiled"])
DRIVEN = krl.System(
    coordinates=["q"],
    momenta=["p"],
    inputs=["u"],
    hamiltonian="p^2/2 - 2*cos(q) + 0.3*q*sin(2*t)",
    forces={"q": "u + cos(3*t) - 0.4*q_dot"},
)


@pytest.fixture(scope="module")
def driven_end():
    """At t = 2 from (1, 0.5) at t = 1, under the input u = t − 1."""

    def rate(t, x):
        return x[1], -2 * math.sin(x[0]) - 0.3 * math.sin(2 * t) + t - 1 + math.cos(3 * t) - 0.4 * x[1]

    return solve_ivp(rate, (1, 2), [1, 0.5], "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]


def driven_error(end, **options):
    path = krl.rollout(krl.Model(DRIVEN), [1, 0.5], [1, 2], [0, 1], hold="linear", **options)
    return np.linalg.norm(path.x[-1].numpy() - end)


ORDERS = {"euler": 1, "midpoint": 2, "heun2": 2, "heun3": 3, "rk4": 4, "verlet": 2, "gauss2": 2, "gauss4": 4}


@pytest.mark.parametrize("method", [*ORDERS, *methods.MULTISTEP])
def test_error_shrinks_at_the_stated_order_under_forcing_and_friction(driven_end, method):
    coarse, fine = (driven_error(driven_end, method=method, dt=dt) for dt in (1 / 48, 1 / 96))
    # The Adams corrector has one order more than its predictor, and both start with a few RK4 steps.
    order = ORDERS.get(method, 4)
    assert order - 0.3 < math.log2(coarse / fine) < order + (0.3 if method in ORDERS else 1.3)
    assert method not in ORDERS or methods.FIXED[method].order == order


@pytest.mark.parametrize("method", methods.ADAPTIVE)
def test_an_adaptive_method_follows_its_tolerance(driven_end, method):
    least = 1e-10 if method in methods.COMPILED else 1e-4
    loose, tight = (driven_error(driven_end, method=method, rtol=rtol, dt=1) for rtol in (1e-2, least))
    assert tight < 100 * least and tight < loose  # Each of under a hundred steps may add rtol.


@pytest.mark.parametrize("method", ["dopri5", "dopri8", "radau"])
def test_outputs_between_adaptive_steps_are_accurate(method):
    model, t = krl.Model(krl.System(rates={"x": "y", "y": "-x"})), np.linspace(0, 2, 11)
    path = krl.rollout(model, [1, 0], t, method=method, rtol=1e-9, max_steps=100)
    # Each step may add rtol, and a rotation does not amplify what it has added.
    assert np.abs(path.x[:, 0].numpy() - np.cos(t)).max() < 100 * 1e-9


def both_engines(model, method, rows, hold="zero"):
    rng, system = np.random.default_rng(0), model.system
    x0, t = rng.uniform(0.2, 1, (rows, len(system.state))), 0.3 + np.cumsum(rng.uniform(0.01, 0.04, 6))
    u = rng.normal(size=(rows, 6, len(system.inputs)))
    parameters = {name: value + rng.uniform(0, 0.1, rows) for name, value in model.values.items()}
    paths = [
        krl.rollout(model, x0, t, u, method, 0.02, engine, parameters, hold=hold) for engine in ("torch", "compiled")
    ]
    assert [path.engine for path in paths] == ["torch", "compiled"]
    torch.testing.assert_close(paths[0].x, paths[1].x, rtol=0, atol=1e-12)  # Round-off; the promise is 1e-10.


@pytest.mark.parametrize("method", methods.FIXED)
def test_the_engines_agree_for_every_method(method):
    both_engines(krl.Model(DRIVEN), method, rows=3, hold="cubic")


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("rows", [1, 19])
def test_the_engines_agree_for_every_structure_alone_and_in_a_batch(scrambled, structure, rows):
    both_engines(scrambled("pendulum", structure, (5, 3)), "rk4", rows)


@pytest.mark.parametrize(
    ("system", "structure", "method", "rows"),
    [
        ("double_pendulum", "dissipative", "gauss2", 9),
        ("double_pendulum", "hamiltonian", "gauss16", 2),
        ("fput:9", "none", "gauss16", 2),
        ("cascaded_tanks", "free", "gauss16", 2),
        ("cascaded_tanks", "free", "heun3", 2),
        ("kepler", "conservative", "verlet", 9),
    ],
)
def test_the_engines_agree_on_other_kinds_of_system(scrambled, system, structure, method, rows):
    both_engines(scrambled(system, structure), method, rows, hold="linear")


@pytest.mark.parametrize(
    ("system", "structure", "method", "symplectic"),
    [
        ("henon_heiles", "conservative", "verlet", True),
        ("double_pendulum", "hamiltonian", "gauss2", True),
        ("double_pendulum", "hamiltonian", "gauss4", True),
        ("double_pendulum", "hamiltonian", "gauss16", True),
        ("double_pendulum", "hamiltonian", "rk4", False),
    ],
)
def test_a_symplectic_step_keeps_the_symplectic_form(scrambled, system, structure, method, symplectic):
    x0 = torch.tensor([[0.9, -0.4, 0.5, 0.7]] * 4, dtype=torch.float64, requires_grad=True)
    end = krl.rollout(scrambled(system, structure), x0, [0, 0.1], method=method, dt=0.1).x[:, -1]
    (jacobian,) = torch.autograd.grad(end.trace(), x0)  # Row i of the batch gives row i of the Jacobian.
    form = np.kron([[0, 1], [-1, 0]], np.eye(2))
    defect = np.abs(jacobian.numpy().T @ form @ jacobian.numpy() - form).max()
    assert defect < 1e-10 if symplectic else defect > 1e-6


@pytest.mark.parametrize(("system", "structure"), [("double_pendulum", "none"), ("pendulum", "hamiltonian")])
def test_verlet_refuses_a_hamiltonian_that_does_not_separate(system, structure):
    model = krl.Model(system, structure)
    with pytest.raises(krl.KRLError, match=r"separates as T\(p\) \+ V\(q\).*gauss4"):
        krl.rollout(model, model.state(), [0, 1], method="verlet", dt=0.1)


@ENGINES
@pytest.mark.parametrize("method", ["gauss2", "gauss16"])
def test_an_implicit_step_that_does_not_converge_says_so(engine, method):
    model = krl.Model(krl.System(rates={"x": "-300*x"}))
    with pytest.raises(krl.RolloutError, match=rf"did not converge at t = 0 s \({method}, dt=0.1 s\). Reduce dt"):
        krl.rollout(model, [1.0], [0, 0.2], method=method, dt=0.1, engine=engine)


def growth(model, x0, method, dt):
    """The largest energy error in the last tenth of a million steps, over that in the first.

    That is 1 for a bounded error and 10 for a steady drift; the tests allow a factor of two about each.
    """
    path = krl.rollout(model, x0, dt * np.arange(0, 1_000_001, 20), method=method, dt=dt)
    error = (model.energy(path.x) - model.energy(x0)).abs()
    return float(error[-5_000:].max() / error[:5_000].max())


@pytest.mark.parametrize(("method", "drifts"), [("verlet", False), ("gauss2", False), ("gauss4", False), ("rk4", True)])
def test_keplers_energy_does_not_drift_over_a_million_symplectic_steps(method, drifts):
    ratio = growth(krl.Model("kepler"), [0.4, 0, 0, 2], method, 0.02)  # Eccentricity 0.6.
    assert ratio > 5 if drifts else ratio < 2


def test_a_double_pendulum_with_a_conservative_residual_does_not_drift(scrambled):
    assert growth(scrambled("double_pendulum", "conservative", (4,), size=0.5), [2, 2, 0, 0], "gauss4", 0.005) < 2


@pytest.mark.parametrize("method", ["dopri5", "dopri8", "radau"])
def test_each_compiled_adaptive_method_agrees_with_torchdiffeq(scrambled, method):
    model, t = scrambled("pendulum", "force", (5, 3)), np.linspace(0, 1, 7)
    paths = [
        krl.rollout(model, [[1, 0], [-2, 3]], t, np.sin(t), name, engine=engine, hold="cubic", rtol=1e-10).x
        for name, engine in ((method, "compiled"), ("dopri8", "torch"))
    ]
    torch.testing.assert_close(*paths, rtol=0, atol=1e-8)


@pytest.mark.parametrize(("family", "stages", "order"), [("gauss", 8, 16), ("radau", 3, 5), ("radau", 7, 13)])
def test_a_collocation_tableau_integrates_polynomials_up_to_its_order(family, stages, order):
    a, b, c = map(np.array, getattr(collocation, family)(stages))
    np.testing.assert_allclose([b @ c**k * (k + 1) for k in range(order)], 1, atol=1e-14)
    np.testing.assert_allclose([a @ c**k * (k + 1) - c ** (k + 1) for k in range(stages)], 0, atol=1e-15)


def test_gauss16_on_a_second_order_system_takes_the_steps_of_the_general_form():
    """The torch engine has only that form. The masses are coupled, and the force depends on time and on an input."""
    system = krl.System(
        coordinates=["a", "b"],
        momenta=["pa", "pb"],
        inputs=["u"],
        hamiltonian="(pa^2 + pa*pb + pb^2)/m - cos(a - b) - cos(a) - cos(b) + a*sin(t) - 1/sqrt(1 + b^2)",
        forces={"b": "u"},
        parameters={"m": 3},
    )
    arguments = krl.Model(system), [1, -0.5, 0.2, 0], [0, 1, 1.5], [0.3, -1, 2], "gauss16", 0.5
    paths = [krl.rollout(*arguments, engine, hold="linear").x for engine in ("compiled", "torch")]
    np.testing.assert_allclose(*paths, atol=1e-13)


def test_gauss16_has_order_sixteen():
    spring = krl.Model("spring")
    errors = [
        krl.rollout(spring, [1, 0], [0, 60], method="gauss16", dt=dt, parameters={"k": 1}).x[-1, 1] + math.sin(60)
        for dt in (4, 3)
    ]
    assert math.log(errors[0] / errors[1]) / math.log(4 / 3) == pytest.approx(16, abs=0.5)


def test_gauss16_keeps_an_orbits_energy_to_round_off_with_the_step_that_it_chooses():
    kepler = krl.Model("kepler")
    path = krl.rollout(kepler, [0.4, 0, 0, 2], 2 * np.pi * np.arange(201), method="gauss16")
    steps = float(path.t[-1]) / path.dt
    # Round-off in terms of up to 2 and 2.5 adds up as a random walk, by Brouwer's law.
    assert (kepler.energy(path.x) + 0.5).abs().max() < 4.5 * np.finfo(float).eps * steps**0.5
    # The search for the step allows 1e-11 of a state, which reaches 2, in every 16 steps.
    assert (path.x - path.x[0]).abs().max() < 2e-11 * steps / 16


@pytest.mark.parametrize("method", methods.SYMPLECTIC)
@ENGINES
def test_a_symplectic_method_carries_added_states_from_rest(method, engine):
    system = krl.System(
        coordinates=["q"], momenta=["p"], hamiltonian="(p^2 + q^2)/2", rates={"z": "q - z"}, rest={"z": "q"}
    )
    path = krl.rollout(krl.Model(system), [1, 0], [0, 0.5], None, method, 0.02, engine)
    lagged = (math.cos(0.5) + math.sin(0.5) + math.exp(-0.5)) / 2
    np.testing.assert_allclose(path.x[-1], [math.cos(0.5), -math.sin(0.5), lagged], atol=0.5 * 0.02**2)  # t·dt²
