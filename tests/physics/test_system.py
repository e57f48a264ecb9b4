"""Systems in each form, against equations derived by hand; and each way to get one wrong."""

import pickle
import re
import tomllib

import numpy as np
import pytest

import krl_dynamics as krl

SPRING = {"coordinates": ["q"], "momenta": ["p"], "hamiltonian": "p^2/2 + k*q^2/2", "parameters": {"k": 2}}
FREE = {"coordinates": ["q"]}


def test_a_hamiltonian_with_a_cross_term_matches_hamiltons_equations():
    system = krl.System(
        coordinates=["a", "b"],
        momenta=["p1", "p2"],
        inputs=["u"],
        hamiltonian="p1^2/2 + p2^2 + 0.3*p1*p2*cos(a) + a^2*b",
        forces={"b": "u - 0.1*a_dot"},
    )
    a, b, p1, p2, u = 0.4, -0.7, 1.1, 0.6, 2.0
    a_dot = p1 + 0.3 * p2 * np.cos(a)
    expected = [a_dot, 2 * p2 + 0.3 * p1 * np.cos(a), 0.3 * p1 * p2 * np.sin(a) - 2 * a * b, u - a**2 - 0.1 * a_dot]
    np.testing.assert_allclose(krl.Model(system)(0, [a, b, p1, p2], [u]), expected, rtol=1e-14)


def test_a_lagrangian_with_a_magnetic_term_gives_the_lorentz_force():
    lagrangian = "m*(x_dot^2 + y_dot^2)/2 + B*x*y_dot"
    model = krl.Model(krl.System(coordinates=["x", "y"], lagrangian=lagrangian, parameters={"m": 2, "B": 3}))
    x = model.state(x=0.5, x_dot=1.0, y_dot=-4.0)
    assert model.system.state == ("x", "y", "p_x", "p_y")
    assert x.tolist() == [0.5, 0, 2, -6.5]
    assert [float(model.observe(name, x)) for name in ("x_ddot", "y_ddot")] == [-6, -1.5]
    assert model.energy(x) == 17


def test_a_lagrangian_may_depend_on_time():
    model = krl.Model(krl.System(coordinates=["q"], lagrangian="exp(0.2*t)*(q_dot^2 - 4*q^2)/2"))  # A damped spring.
    x = model.state(q=1.0, q_dot=3.0, t=5.0)
    assert float(model.observe("q_ddot", x, t=5.0)) == pytest.approx(-4 - 0.2 * 3)


def test_a_mass_matrix_that_fills_in_during_elimination_is_solved():
    mass = np.diag([5.0, 2, 3, 4])
    mass[0, 1:] = mass[1:, 0] = 1, 0.5, -1
    terms = [f"{mass[i, j]}*q{i}_dot*q{j}_dot/2" for i in range(4) for j in range(4)]
    model = krl.Model(krl.System(coordinates=[f"q{i}" for i in range(4)], lagrangian=" + ".join(terms)))
    np.testing.assert_allclose(model(0, [0, 0, 0, 0, 1, 2, 3, 4])[:4], np.linalg.solve(mass, [1, 2, 3, 4]), rtol=1e-14)


def test_rates_keep_their_order_and_an_empty_level_stays_usable():
    system = krl.System(
        inputs=["u"], rates={"h": "u - sqrt(h)", "b": "t*h"}, energy="h^2", outputs={"flow": "u - h_dot"}
    )
    model = krl.Model(system)
    assert model(3, [[4, 0], [-1e-3, 0]], [1]).tolist() == [[-1, 12], [1, -3e-3]]
    assert model.observe("flow", [4, 0], u=[1]) == 2 and model.energy([4, 0]) == 16


def test_a_momentum_called_pi_is_what_the_residual_sees(scrambled):
    named = [krl.System(coordinates=["q"], momenta=[name], hamiltonian=f"{name}^2/2") for name in ("pi", "p")]
    first, second = (scrambled(system, "hamiltonian")(0, [0.2, 0.4]) for system in named)
    assert first.tolist() == second.tolist()


def test_a_system_survives_toml_and_pickle(tmp_path):
    system = krl.load_system("pendulum").replace(
        name='a "quoted"\nname',
        parameters={"k": {"value": 1e-300, "min": 0, "unit": "1/s², \\"}, "q0": 0, "b": 1, "c": 0.1, "θ": -1},
    )
    (tmp_path / "rig.toml").write_text(system.to_toml(), encoding="utf-8")
    assert krl.load_system(tmp_path / "rig.toml") == system == pickle.loads(pickle.dumps(system))
    assert tomllib.loads(system.to_toml())["parameters"]["c"] == {"value": 0.1}
    assert system.with_values({"c": 0.2}) != system


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "exactly one of hamiltonian, lagrangian and rates; this has none"),
        (SPRING | {"lagrangian": "q_dot^2"}, "this has hamiltonian and lagrangian"),
        (SPRING | {"hamiltonain": "q"}, "Did you mean 'hamiltonian'?"),
        (SPRING | {"momenta": []}, "1 coordinates and 0 momenta"),
        (SPRING | {"coordinates": "q"}, "coordinates: Input should be"),
        (SPRING | {"hamiltonian": "q_dot^2"}, "In the hamiltonian, 'q_dot^2': unknown symbol 'q_dot'"),
        (SPRING | {"forces": {"p": "1"}}, "The force on 'p' names no coordinate"),
        (SPRING | {"forces": {"q": "q_ddot"}}, "In the force on q"),
        (SPRING | {"angles": ["p"]}, "Unknown angle 'p'"),
        (SPRING | {"energy": "q"}, "'energy' has no meaning"),
        (SPRING | {"inputs": ["k"]}, "'k' has two meanings"),
        (SPRING | {"inputs": ["t"]}, "'t' has two meanings"),
        (SPRING | {"inputs": ["a b"]}, "cannot be a name"),
        (SPRING | {"inputs": ["a·b"]}, "cannot be a name"),
        (SPRING | {"outputs": {"y": "q/0"}}, "divides by a constant that is zero"),
        (SPRING | {"inputs": [f"u{i}" for i in range(5_000)]}, "names; the limit is 5,000"),
        (SPRING | {"outputs": {f"y{i}": "q" * 99_000 for i in range(11)}}, "over the limit of 1,000,000 characters"),
        (SPRING | {"parameters": {"k": {"value": -1, "min": 0}}}, "outside its bounds [0, inf]"),
        (SPRING | {"parameters": {"k": float("nan")}}, "Give it a finite number"),
        (SPRING | {"parameters": {"k": 10**400}}, "Parameter 'k'"),
        (SPRING | {"parameters": {"k": {"value": 1, "fix": True}}}, "Did you mean 'fixed'?"),
        (SPRING | {"parameters": {"k": {"value": 1, "per": "run"}}}, "Use per_run = true"),
        ({"rates": {"h": "1"}, "forces": {"h": "1"}}, "'forces' has no meaning"),
        (FREE | {"lagrangian": "q_dot^4"}, "not quadratic in q_dot"),
        (FREE | {"lagrangian": "q_dot^2 + abs(q_dot)"}, "not quadratic in q_dot"),
        ({"coordinates": ["a", "b"], "lagrangian": "a_dot^2 - b^2"}, "not quadratic in b_dot"),
    ],
)
def test_a_fault_is_named(fields, message):
    with pytest.raises(krl.KRLError, match=re.escape(message)):
        krl.Model(krl.System(**fields))


def test_a_mass_matrix_too_dense_to_solve_is_refused():
    names = [f"q{i}" for i in range(200)]
    star = " + ".join(f"({name}_dot - q0_dot/2)^2" for name in names)  # Short text, whose elimination fills in.
    with pytest.raises(krl.KRLError, match="mass matrix takes over the limit"):
        krl.Model(krl.System(coordinates=names, lagrangian=star))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"hamiltonian = p**2", "is not valid TOML"),
        (b"k = " + b"9" * 5_000, "is not valid TOML"),
        (bytes(range(32)), "is not text"),
        (b"[parameters]\nk = 1\nhamiltonian = 'k'", "above the first [table]"),
        (b"functions.f = " + b"[" * 300 + b"]" * 300, "nested over 20 deep"),
        (b"#" * 2_000_001, "over the limit"),
    ],
    ids=["unquoted", "digits", "encoding", "order", "depth", "size"],
)
def test_a_faulty_file_is_named(tmp_path, content, message):
    (tmp_path / "rig.toml").write_bytes(content)
    with pytest.raises(krl.KRLError, match=r"rig\.toml.*" + re.escape(message)):
        krl.load_system(tmp_path / "rig.toml")
