"""Arrays, sums, and the loops that long sums stay."""

import pickle
import re
import tomllib

import numpy as np
import pytest
import torch

import krl_dynamics as krl
from krl_dynamics.base.graph import gradient, ordered
from krl_dynamics.base.graph.loops import unrolled
from krl_dynamics.physics.catalogue import system_text
from krl_dynamics.simulation.compiled.kernel import Kernel

RING = {
    "indices": {"n": 4, "i": "1..n", "j": "1..n"},
    "rates": {"a[i]": "w[i] + K/n*sum(j != i, sin(a[j] - a[i]))"},
    "angles": ["a[i]"],
    "parameters": {"K": 2, "w[i]": {"value": "i/10", "unit": "rad/s"}},
}


def ring(n=4, **fields):
    return krl.System(**RING | {"indices": RING["indices"] | {"n": n}} | fields)


def loops_in(nodes):
    return sum(node.op == "loop" for node in ordered(nodes))


@pytest.mark.parametrize("n", [4, 40])
def test_coupled_oscillators_match_numpy(n):
    model, a = krl.Model(ring(n)), np.random.default_rng(0).normal(size=n)
    expected = np.arange(1, n + 1) / 10 + 2 / n * np.sin(a - a[:, None]).sum(1)
    assert model.system.state == model.system.angles == tuple(f"a{i + 1}" for i in range(n))
    np.testing.assert_allclose(model(0, a), expected, atol=1e-14)


@pytest.mark.parametrize(("name", "n"), [("n_body", 3), ("n_body", 30), ("lennard_jones", 4), ("lennard_jones", 30)])
def test_pair_forces_match_numpy_in_both_engines(name, n):
    model, rng = krl.Model(f"{name}:{n}"), np.random.default_rng(0)
    x = model.state(**model.system.start).numpy() + 0.02 * rng.normal(size=(9, 6 * n))
    q, m = x[:, : 3 * n].reshape(9, 3, n, 1), np.array([model.values.get(f"m{i + 1}", 1) for i in range(n)])
    apart = q - q.swapaxes(2, 3)
    r = np.linalg.norm(apart, axis=1, keepdims=True) + np.diag([np.inf] * n)
    size = -m * m[:, None] / r**3 if name == "n_body" else 48 / r**14 - 24 / r**8
    expected = np.c_[x[:, 3 * n :] / np.tile(m, 3), (size * apart).sum(3).reshape(9, -1)]
    assert loops_in(model.equations.rates) == (n == 30)
    np.testing.assert_allclose(model(0, x), expected, rtol=1e-10, atol=1e-12)
    rows = np.c_[np.zeros(9), x, np.tile(model.theta(), (9, 1))]
    for wide in (False, True):
        kernel = Kernel(model.equations.program(model.equations.rates), wide)
        np.testing.assert_allclose(kernel(rows, kernel.pack({})), expected, rtol=1e-10, atol=1e-12)


def test_a_loop_has_the_derivatives_of_the_sum_written_out():
    hamiltonian = "sum(i, p[i]^2) + sum(i < j, where(j - i < 9, k*(j - i)*hypot(q[i] - q[j], k), q[i]*q[n + 1 - j]))"
    indices = {"n": 24, "i": "1..n", "j": "1..n"}
    system = krl.System(
        coordinates=["q[i]"], momenta=["p[i]"], hamiltonian=hamiltonian, indices=indices, parameters={"k": 2}
    )
    model, x = krl.Model(system), torch.tensor(np.random.default_rng(0).normal(size=48), requires_grad=True)
    equations = model.equations
    looped, plain = equations.energy, unrolled([equations.energy])[0]
    assert loops_in([looped]) == 1 and loops_in([plain]) == 0

    def curvature(energy):
        inputs = [*equations.x[:24], *equations.theta]
        return model.compute(gradient(sum(s * s for s in gradient(energy, inputs)), inputs), 0, x, None, None)

    np.testing.assert_allclose(curvature(looped).detach(), curvature(plain).detach(), rtol=1e-11)
    np.testing.assert_allclose(torch.autograd.grad(model.energy(x), x)[0][:24], -model(0, x)[24:].detach(), rtol=1e-12)


def test_a_long_sum_with_a_guarded_subscript_is_written_out():
    model = krl.Model(ring(24, outputs={"y": "sum(i, j, where(j < n, a[i]*a[j + 1], 0))"}))
    assert model.observe("y", np.ones(24)) == 24 * 23


def test_a_mass_matrix_from_a_long_sum_over_pairs_is_solved():
    indices, lagrangian = {"n": 17, "i": "1..n", "j": "1..n"}, "sum(i, j, (1 + (i == j))*q_dot[i]*q_dot[j]/2)"
    model, p = krl.Model(krl.System(coordinates=["q[i]"], lagrangian=lagrangian, indices=indices)), np.arange(17.0)
    np.testing.assert_allclose(model(0, np.r_[p, p])[:17], np.linalg.solve(1 + np.eye(17), p), atol=1e-13)


def test_values_come_from_numbers_lists_and_formulas_and_one_entry_overrides_its_array():
    parameters = {"w[2]": 9, "w[i]": np.arange(4), "K": 1, "c[i, j]": {"value": np.arange(16).reshape(4, 4), "min": 0}}
    system = ring(parameters=parameters, start={"a[i]": "n - i", "a4": 7}, outputs={"y[i]": "c[i, 2]*a_dot[i]"})
    values = krl.Model(system).values
    assert [values[name] for name in ("w1", "w2", "w3", "c2_3")] == [0, 9, 2, 6]
    assert system.start == {"a1": 3, "a2": 2, "a3": 1, "a4": 7}
    assert krl.Model(system).observe("y[2]", np.zeros(4)) == 45


def test_a_system_with_indices_survives_toml_pickle_and_new_values():
    system = krl.load_system("linked_pendulum")
    assert krl.System(**tomllib.loads(system.to_toml())) == system == pickle.loads(pickle.dumps(system))
    assert system.with_values({"l2": 3}).signature == system.signature


def test_size_replaces_a_files_first_size(tmp_path):
    (tmp_path / "chain.toml").write_text(system_text("fput"))
    assert krl.load_system(tmp_path / "chain.toml", size=7) == krl.load_system("fput:7")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"rates": {"a[i]": "a[i + 1]"}}, "In the rate of a4: a[5] is out of range"),
        ({"outputs": {"y": "sum(i, a[i - 2])"}}, "In the output y: a[-1] is out of range"),
        ({"outputs": {"y": "a[1.5]"}}, "a[1.5] is out of range"),
        ({"outputs": {"y": "a[i]"}}, "The index i has no value there"),
        ({"outputs": {"y": "a[K]"}}, "must be made of indices"),
        ({"outputs": {"y": "K == 1"}}, "compare indices alone"),
        ({"outputs": {"y": "sum(i < K, 1)"}}, "condition may use indices alone"),
        ({"outputs": {"y": "sum(i, K, 1)"}}, "condition may use indices alone"),
        ({"outputs": {"y": "sum(a[i], i)"}}, "condition may use indices alone"),
        ({"outputs": {"y[i]": "sum(i, 1)"}}, "names no index to run over"),
        ({"outputs": {"y[k]": "1"}}, "unknown symbol 'k'"),
        ({"outputs": {"y[i]": "1", "y[j]": "2"}}, "Both 'y[i]' and 'y[j]' give y1"),
        ({"start": {"a[i]": [1, 2]}}, "lists 2 values, and its index i takes 4"),
        ({"indices": {"n": 2.5}}, "must be a size such as"),
        ({"indices": {"n": 10**9}}, "from 0 to 100,000"),
        ({"indices": {"n": 4, "i": "1..n/3"}}, "expected a whole number"),
        ({"indices": {}}, "Declare its index under [indices]"),
        ({"n": 9000}, "stands for 9,000 entries"),
        ({"n": 1000, "outputs": {"y[i]": "1+" * 900 + "1"}}, "written out, the system is over the limit"),
        ({"n": 800, "rates": {"a[i]": "1"}, "outputs": {"y": "sum(i, j, 1)"}}, "over the limit of 500,000 terms"),
    ],
    ids=range(20),
)
def test_a_fault_is_named(fields, message):
    with pytest.raises(krl.KRLError, match=re.escape(message)):
        krl.Model(ring(**fields))
