import numpy as np
import pytest
import scipy.signal

import krl_dynamics as krl
from krl_dynamics.fitting.consensus import _surrogate
from tests.fitting.rigs import fit, motion, noisy, rms


def test_a_network_does_not_learn_the_set_speeds_of_a_controller(data):
    from experiments.benchmarks.cases import EMPS
    from experiments.datasets.trajectories import emps

    model = fit(EMPS, emps().train, "dissipative", hold="zero", sees=["abs(q_dot)"]).model
    speeds = np.linspace(0.02, 0.12, 50)
    friction = -model(0, model.state(q=0.1, q_dot=speeds))[:, 1].numpy()
    # The builders' line. Wells at the three set speeds would stray from it by over 20 N.
    np.testing.assert_allclose(friction, 203.5 * speeds + 20.39 - 3.16, atol=6)


def test_a_surrogate_input_keeps_its_values_and_its_pace_in_another_order():
    u = scipy.signal.lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(4000, 2)), axis=0)
    other = _surrogate(u, np.random.default_rng(1))
    np.testing.assert_array_equal(np.sort(other, axis=0), np.sort(u, axis=0))
    assert np.corrcoef(other[1:, 0], other[:-1, 0])[0, 1] == pytest.approx(0.9, abs=0.02)
    assert abs(np.corrcoef(other[:, 0], u[:, 0])[0, 1]) < 0.15


def heated(seed):
    """A heater whose power goes as the square of its input, and a slow sensor, which alone is logged."""
    u = np.random.default_rng(seed).uniform(0, 3, 15).repeat(16)
    states = [np.array([5.0, 5.0])]
    for level in u[:-1]:
        states.append(motion(lambda t, x, a=level: [a**2 / 2 - 0.1 * x[0], 0.2 * (x[0] - x[1])], states[-1], [0, 1])[1])
    return krl.Run(np.arange(len(u)), {"u": u, "s": noisy(np.array(states)[:, 1], 0.05, seed)})


def test_starts_with_an_unmeasured_state_become_one_small_network_that_predicts_new_inputs():
    system = krl.System(
        inputs=["u"], rates={"a": "b*u - c*a", "s": "m*(a - s)"}, parameters={"b": 1, "c": 0.1, "m": 0.3}
    )
    result, new = fit(system, heated(0), "free", hold="zero", starts=4), heated(1)
    formula, hybrid = (rms(krl.predict(model, new, 30)["s"] - new["s"]) for model in (result.physics, result.model))
    assert result.model.hidden == (8,) and hybrid < formula / 8
