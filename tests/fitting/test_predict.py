import numpy as np
import pytest

import krl_dynamics as krl
from krl_dynamics.fitting.states import estimate_states
from tests.fitting.rigs import NOISE, C, K, driven, fit, motion, noisy, pendulum, rms, swing, viscous

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LORENZ = {"x": "s*(y - x)", "y": "x*(r - z) - y", "z": "x*y - b*z"}


@pytest.fixture(scope="module")
def model():
    return krl.Model(pendulum(k=K, c=C))


def test_nothing_is_read_after_the_warm_up(model):
    run = swing()
    expected = krl.predict(model, run, 50).x
    for later in (np.nan, 1e6, 0.0):
        spoiled = krl.Run(run.t, {"q": np.where(np.arange(len(run)) < 50, run["q"], later)})
        np.testing.assert_array_equal(krl.predict(model, spoiled, 50).x, expected)
    assert rms(expected[:, 0] - run["q"]) < 1.2 * NOISE


def test_inputs_are_read_to_the_end():
    run = driven("zero", 100)
    model = krl.Model(krl.load_system("spring").with_values({"k": K, "c": 1, "b": 4}))
    assert rms(krl.predict(model, run, 10)["q"] - run["q"]) < 3e-4


def test_one_sample_of_the_full_state_is_warm_up_enough(model):
    t = np.arange(100) / 20
    x = motion(lambda t, x: [x[1], viscous(t, *x)], [1.5, 1.0], t)
    np.testing.assert_allclose(krl.predict(model, krl.Run(t, {"q": x[:, 0], "q_dot": x[:, 1]}), 1).x, x, atol=1e-3)
    with pytest.raises(krl.KRLError, match=r"too few measurements to settle 2 states\. Raise warmup"):
        krl.predict(model, krl.Run(t, {"q": x[:, 0]}), 1)


def test_estimated_states_give_the_unmeasured_speed(model):
    t = np.arange(200) / 20
    x = motion(lambda t, x: [x[1], viscous(t, *x)], [1.5, 1.0], t)
    assert rms(estimate_states(model, krl.Run(t, {"q": noisy(x[:, 0])}))[:, 1] - x[:, 1]) < 3 * NOISE


def test_a_chaotic_system_is_fitted_and_predicted_for_a_while():
    t = np.arange(1500) / 50
    x = motion(lambda t, x: [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]], [5, 8, 20], t)
    run = krl.Run(t, dict(zip("xyz", noisy(x, 0.1).T, strict=True)))
    result = fit(krl.System(name="lorenz", rates=LORENZ, parameters={"s": 5.0, "r": 15.0, "b": 1.0}), run)
    assert result.model.values == pytest.approx({"s": 10, "r": 28, "b": 8 / 3}, rel=5e-3)
    assert result.scores["hybrid"]["x"] < 0.25 * x[:, 0].std()
    # A warm-up of 20 s is far longer than any one free run can follow.
    predicted = krl.predict(result, run, 1000)["x"]
    assert rms(predicted[:1000] - x[:1000, 0]) < 0.1
    assert rms(predicted[1000:1050] - x[1000:1050, 0]) < 0.3


def test_a_runs_own_parameters_come_from_its_warm_up(tmp_path):
    runs = [swing(lambda t, q, v, c=c: -K * np.sin(q) - c * v, seed=i) for i, c in enumerate((0.1, 0.2, 0.4, 0.33))]
    result = fit(pendulum(c={"value": 0.05, "per_run": True}), runs[:3], validation=runs[3])
    krl.save(result.model, tmp_path / "rig.krl")
    for source in (result, krl.load(tmp_path / "rig.krl")):
        prediction = krl.predict(source, runs[3])
        assert prediction.parameters == pytest.approx({"k": K, "c": 0.33}, rel=0.01)
        assert rms(prediction["q"] - runs[3]["q"]) < 1.5 * NOISE
    assert result.scores["hybrid"]["q"] < 5 * NOISE
    # Two samples say nothing of the damping, which stays near the fitted runs' mean.
    assert krl.predict(result, runs[3], 2).parameters["c"] == pytest.approx(0.7 / 3, abs=0.005)


def test_a_prediction_that_diverges_says_when():
    model = krl.Model(krl.System(name="blast", rates={"x": "x**2"}))
    t = np.linspace(0, 2, 201)
    with pytest.raises(krl.KRLError, match=r"diverged at t = 1\.0"):
        krl.predict(model, krl.Run(t, {"x": 1 / np.maximum(1 - t, 0.1)}), 20)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, run: krl.predict(model, [run]), r"one Run, such as runs\[0\]"),
        (lambda model, run: krl.predict("pendulum", run), "takes a Model or a Fit"),
        (lambda model, run: krl.predict(model, run, 0), "warmup must be a whole number"),
        (lambda model, run: krl.predict(model, run, 2.5), "warmup must be a whole number"),
        (lambda model, run: krl.predict(model, run)["qq"], "qq"),
        (lambda model, run: estimate_states(model, krl.Run([0.0], {"q": [1.0]})), "too few measurements"),
    ],
)
def test_bad_requests_are_named(model, call, message):
    with pytest.raises(krl.KRLError, match=message):
        call(model, swing())
