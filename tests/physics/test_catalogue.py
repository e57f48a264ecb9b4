"""Each built-in system against equations reached another way: Newton's laws, or Gymnasium's own code."""

import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.envs.classic_control import AcrobotEnv, CartPoleEnv

import krl_dynamics as krl
from krl_dynamics.physics.catalogue import system_names, system_text

UP = np.array([0.0, 0.0, 1.0])


def scrambled(name, seed):
    """A model with no two parameters alike, and a random motion and input."""
    rng = np.random.default_rng(seed)
    system = krl.load_system(name)
    model = krl.Model(system.with_values({key: rng.uniform(0.4, 1.6) for key in system.parameters}))
    q, v = rng.uniform(-2, 2, (2, len(system.coordinates)))
    return model, SimpleNamespace(**model.values), q, v, rng.uniform(-2, 2)


def accelerations(model, q, v, u=0.0):
    system = model.system
    x = model.state(**dict(zip([*system.coordinates, *system.velocities], [*q, *v], strict=True)))
    return np.array([float(model.observe(f"{c}_ddot", x, u=[u] * len(system.inputs))) for c in system.coordinates])


def chain_by_newton(masses, lengths, q, v, g, torques):
    """Solve for the links' angular accelerations and tensions from the balance of forces on each mass."""
    n = len(q)
    along, across = np.c_[np.sin(q), -np.cos(q)], np.c_[np.cos(q), np.sin(q)]
    matrix, right = np.zeros((n, 2, 2 * n)), np.zeros((n, 2))
    for i in range(n):
        matrix[i, :, : i + 1] = masses[i] * (lengths[:, None] * across)[: i + 1].T
        right[i] = masses[i] * (((lengths * v**2)[:, None] * along)[: i + 1].sum(0) - [0, g])
        for link, side in [(i, 1), (i + 1, -1)][: n - i]:
            matrix[i, :, n + link] = side * along[link]
            right[i] += side * torques[link] / lengths[link] * across[link]  # A torque on a light link is a couple.
    return np.linalg.solve(matrix.reshape(2 * n, 2 * n), right.ravel())[:n]


@pytest.mark.parametrize("seed", range(3))
class TestEquations:
    def test_the_oscillators(self, seed):
        for name, pull in [
            ("pendulum", lambda p, d: p.k * np.sin(d)),
            ("spring", lambda p, d: p.k * d),
            ("duffing", lambda p, d: p.k * d + p.k3 * d**3),
        ]:
            model, p, q, v, u = scrambled(name, seed)
            assert accelerations(model, q, v, u) == pytest.approx(p.b * u - p.c * v - pull(p, q - p.q0))

    @pytest.mark.parametrize("size", [1, 2, 5])
    def test_linked_pendulum(self, seed, size):
        model, p, q, v, _ = scrambled(f"linked_pendulum:{size}", seed)
        masses, lengths = (np.array([model.values[f"{key}{i + 1}"] for i in range(size)]) for key in "ml")
        joints = -p.c * np.diff(v, prepend=0)
        expected = chain_by_newton(masses, lengths, q, v, p.g, -np.diff(joints, append=0))
        assert accelerations(model, q, v) == pytest.approx(expected)

    def test_double_pendulum(self, seed):
        model, p, q, v, _ = scrambled("double_pendulum", seed)
        # A mass at r1*l1 has the inertia of m1*r1² at the elbow; the rest of its weight is a torque.
        weight = -p.m1 * p.r1 * (1 - p.r1) * p.g * p.l1 * np.sin(q[0])
        elbow = -p.c2 * (v[1] - v[0])
        torques = [weight - p.c1 * v[0] - elbow, elbow]
        expected = chain_by_newton(np.array([p.m1 * p.r1**2, p.m2]), np.array([p.l1, p.l2]), q, v, p.g, torques)
        assert accelerations(model, q, v) == pytest.approx(expected)

    def test_cartpole(self, seed):
        model, p, q, v, u = scrambled("cartpole", seed)
        env = CartPoleEnv()
        env.gravity, env.masspole, env.length, env.total_mass = p.g, p.m, p.l, p.M + p.m
        env.polemass_length, env.force_mag, env.tau = p.m * p.l, u - p.c_x * v[0], 1.0
        env.state = np.array([q[0], v[0], q[1], v[1]])
        env.step(1)  # One Euler step of a second adds the accelerations to the velocities.
        smooth = krl.Model(model.system.with_values({"c_q": 0}))
        assert accelerations(smooth, q, v, u) == pytest.approx(env.state[[1, 3]] - v)

    def test_acrobot(self, seed):
        model, p, q, v, u = scrambled("acrobot", seed)
        env = AcrobotEnv()
        env.LINK_MASS_1, env.LINK_MASS_2, env.LINK_LENGTH_1, env.LINK_MOI = p.m1, p.m2, p.l1, p.I1
        env.LINK_COM_POS_1, env.LINK_COM_POS_2 = p.a1, p.a2
        like = krl.Model(model.system.with_values({"g": 9.8, "I2": p.I1, "c1": 0}))
        assert accelerations(like, q, v, u) == pytest.approx(env._dsdt(np.r_[q, v, u - p.c2 * v[1]])[2:4])

    def test_furuta(self, seed):
        """The torques that the accelerations need, summed over a rod of point masses in three dimensions."""
        model, p, q, v, u = scrambled("furuta", seed)
        a = accelerations(model, q, v, u)
        outward = np.array([np.cos(q[0]), np.sin(q[0]), 0])
        hinge = -outward  # Turning about this leans the pole the way that the arm moves.
        pole = np.cos(q[1]) * UP + np.sin(q[1]) * np.cross(UP, outward)
        spin = v[0] * UP + v[1] * hinge
        spin_rate = a[0] * UP + a[1] * hinge + v[1] * np.cross(v[0] * UP, hinge)
        tip = p.r * (a[0] * np.cross(UP, outward) - v[0] ** 2 * outward)
        torques = np.array([p.J * a[0], 0])
        for distance in p.l * (1 + np.array([-1, 1]) / np.sqrt(3)):  # These two have a uniform rod's moments.
            arm = distance * pole
            force = p.m / 2 * (tip + np.cross(spin_rate, arm) + np.cross(spin, np.cross(spin, arm)) + p.g * UP)
            torques += [np.cross(p.r * outward + arm, force) @ UP, np.cross(arm, force) @ hinge]
        assert torques == pytest.approx([u - p.c1 * v[0], -p.c2 * v[1]])

    def test_kepler(self, seed):
        model, p, q, v, _ = scrambled("kepler", seed)
        assert accelerations(model, q, v) == pytest.approx(-p.mu * q / np.linalg.norm(q) ** 3)

    def test_henon_heiles(self, seed):
        model, p, (x, y), v, _ = scrambled("henon_heiles", seed)
        expected = [-p.k * x - 2 * p.a * x * y, -p.k * y - p.a * (x * x - y * y)]
        assert accelerations(model, [x, y], v) == pytest.approx(expected)

    @pytest.mark.parametrize("size", [1, 2, 12])
    def test_fput(self, seed, size):
        model, p, q, v, _ = scrambled(f"fput:{size}", seed)
        stretch = np.diff(np.r_[0, q, 0])
        tension = p.k * stretch + p.alpha * stretch**2 + p.beta * stretch**3
        assert accelerations(model, q, v) == pytest.approx(np.diff(tension) - p.c * v)

    def test_dc_motor(self, seed):
        model, p, *_, u = scrambled("dc_motor", seed)
        w, i = 1.3, -0.7
        w_dot, i_dot = model(0, [w, i], [u]).tolist()
        assert p.R * i + p.L * i_dot + p.K * w == pytest.approx(u)  # Kirchhoff's voltage law.
        assert p.J * w_dot + p.c * w == pytest.approx(p.K * i)

    def test_cascaded_tanks(self, seed):
        model, p, *_, u = scrambled("cascaded_tanks", seed)
        assert model(0, [4.0, 9.0], [u]).tolist() == pytest.approx([p.k4 * u - 2 * p.k1, 2 * p.k2 - 3 * p.k3])

    def test_lotka_volterra(self, seed):
        model, p, *_ = scrambled("lotka_volterra", seed)
        growth = model(0, [3.0, 5.0]).numpy() / [3, 5]
        assert growth == pytest.approx([p.alpha - 5 * p.beta, 3 * p.delta - p.gamma])


@pytest.mark.parametrize("name", system_names())
def test_a_built_in_system_is_complete_and_its_text_can_be_copied(name, tmp_path):
    system = krl.load_system(name)
    assert system.name == name and system.description
    assert all(parameter.unit for parameter in system.parameters.values())
    (tmp_path / "copy.toml").write_text(system_text(name), encoding="utf-8")
    assert krl.load_system(tmp_path / "copy.toml") == system == krl.System(**tomllib.loads(system.to_toml()))


@pytest.mark.parametrize("name", sorted(set(system_names()) - {"dc_motor", "cascaded_tanks"}))
def test_unforced_defaults_conserve_energy(name):
    model = krl.Model(name)
    x = np.random.default_rng(0).uniform(0.5, 1.5, (20, len(model.system.state)))
    equations = model.equations
    power = model.compute([equations.rate_of(equations.energy)], 0, x, None, None)[..., 0]
    assert (power.abs() < 1e-13 * (1 + model(0, x).square().sum(-1))).all()  # Round-off in velocity times force.


@pytest.mark.parametrize("name", ["cartpole", "acrobot"])
def test_friction_takes_the_power_that_its_coefficients_say(name):
    model, _, q, v, _ = scrambled(name, 0)
    system, equations = model.system, model.equations
    x = model.state(**dict(zip([*system.coordinates, *system.velocities], [*q, *v], strict=True)))
    friction = [value for key, value in model.values.items() if key.startswith("c")]
    assert float(model.compute([equations.rate_of(equations.energy)], 0, x, None, None)) == pytest.approx(
        -(friction @ v**2)
    )


def test_keplers_start_has_a_period_of_two_pi():
    model = krl.Model("kepler")
    path = krl.rollout(model, model.state(**model.system.start), [0, np.pi, 2 * np.pi], method="rk4", dt=1e-3)
    assert path["x"].tolist() == pytest.approx([0.4, -1.6, 0.4])


def test_a_size_is_a_keyword_or_follows_a_colon():
    assert krl.load_system("fput", size=50) == krl.load_system("fput:50")
    assert len(krl.load_system("fput", size=np.int64(200)).state) == 400


@pytest.mark.parametrize(
    ("source", "size", "message"),
    [
        ("fput", 0, "whole number from 1 to 1000"),
        ("fput", 2.5, "got 2.5"),
        ("fput:" + "9" * 5000, None, "from 1 to 1000"),
        ("fput:many", None, "got 'many'"),
        ("linked_pendulum:21", None, "from 1 to 20"),
        ("fput:3", 3, "given twice"),
        ("pendulum:3", None, "pendulum has no size"),
        (krl.load_system("spring"), 3, "has no size"),
        ("cartpol", None, "Did you mean 'cartpole'"),
    ],
    ids=range(9),
)
def test_a_wrong_name_or_size_is_refused(source, size, message):
    with pytest.raises(krl.KRLError, match=message):
        krl.load_system(source, size=size)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"start": {"qq": 1}}, "Unknown start variable 'qq'. Did you mean 'q'"),
        ({"start": {"q": np.nan}}, "finite"),
        ({"drawing": {"arm": []}}, "no points in the .drawing. of arm"),
        ({"drawing": {"arm": ["atan2(q, 1)"]}}, "is not a point"),
        ({"drawing": {"arm": ["0, z"]}}, "drawing. of arm, 'z': unknown symbol"),
        ({"drawing": {"arm": ["0, 0"] * 2001}}, "limit of 2,000 points"),
    ],
)
def test_a_wrong_start_or_drawing_is_refused(fields, message):
    with pytest.raises(krl.KRLError, match=message):
        krl.load_system("pendulum").replace(**fields)
