import copy

import numpy as np
import pytest
import torch
from torch import nn

import krl_dynamics as krl
from krl_dynamics.fitting import distillation
from krl_dynamics.fitting.states import estimate_states
from tests.fitting.rigs import NOISE, C, K, drag, fit, frictionless, rms, swing

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

T = np.arange(160) / 10
RUN, NEW = swing(drag, t=T), swing(drag, (-1.2, 0.5), T[:80], seed=1)


@pytest.fixture(autouse=True, scope="module")
def short_lessons():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"LESSONS": 150, "POLISHES": 2, "STEPS": 12}.items():
            patch.setattr(distillation, name, value)
        yield


def layers(inputs, outputs):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(inputs, 12), nn.Tanh(), nn.Dropout(0.2), nn.Linear(12, outputs))


@pytest.fixture(scope="module")
def own():
    module = layers(1, 1)
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    result = fit(frictionless(), RUN, "force", network=module, sees=["q_dot"], validation=NEW)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training and torch.equal(state, torch.get_rng_state())
    return result


def test_a_copy_of_the_users_module_learns_the_force(own):
    assert isinstance(own.model.residual.force, nn.Sequential)
    speed = torch.linspace(-3, 3, 13)[:, None]
    torch.testing.assert_close(own.model.residual.force(speed), -0.1 * speed * speed.abs(), atol=0.03, rtol=0)
    assert own.parameters["k"].value == own.model.values["k"] == pytest.approx(K, rel=2e-3)


def test_the_scores_are_the_modules_own(own):
    (piece,) = own.held_out
    warmup = len(NEW) - len(piece.t)
    mine = krl.predict(own.model, NEW, warmup)["q"][warmup:]
    assert rms(piece.predicted["hybrid"]["q"] - mine) < rms(piece.measured["q"] - mine) / 3


def test_a_model_with_a_module_predicts_and_is_audited(own):
    prediction = krl.predict(own, NEW, 20, level=0.9)
    assert rms(prediction["q"] - NEW["q"]) < 4 * NOISE
    low, high = prediction.interval("q")
    assert np.mean((low < NEW["q"]) & (NEW["q"] < high)) > 0.8 and np.median(high - low) < 15 * NOISE
    assert rms(estimate_states(own.model, NEW) - prediction.x) < 10 * NOISE
    audit = krl.energy_audit(own.model, NEW)
    assert float(audit.residual_work[-1]) == pytest.approx(float(audit.energy[-1] - audit.energy[0]), rel=0.05)


@pytest.mark.parametrize(("structure", "inputs", "outputs"), [(None, 2, 2), ("dissipative", 2, 1)])
def test_a_module_serves_in_other_structures(structure, inputs, outputs):
    module = layers(inputs, outputs)
    options = {"residual": structure, "network": module} if structure else {"residual": module}
    result = fit(frictionless(), RUN, **options)
    assert not result.model.compilable
    assert result.scores["hybrid"]["q"] < result.scores["formula"]["q"] / 3


def test_a_module_serves_as_a_potential():
    run = swing(lambda t, q, v: -K * q - 2 * q**3 - C * v, t=T)
    result = fit("spring", run, "conservative", network=layers(1, 1))
    assert result.scores["hybrid"]["q"] < result.scores["formula"]["q"] / 3


def test_a_large_network_is_taught_and_saved(tmp_path):
    result = fit(frictionless(), RUN, "force", hidden=(32, 32))
    assert result.model.hidden == (32, 32) and result.evidence.iterate.model.hidden == (8,)
    krl.save(result.model, tmp_path / "large.krl")
    assert rms(krl.predict(krl.load(tmp_path / "large.krl"), NEW, 30)["q"] - NEW["q"]) < 5 * NOISE


def test_polishing_recovers_what_the_lessons_missed(own, monkeypatch):
    monkeypatch.setattr(distillation, "LESSONS", 0)
    teacher, estimator = own.evidence.iterate, own.evidence.problem.estimator
    student = distillation.Student(krl.Model(frictionless(), "force", (16,)), None, 0)
    pupil = student._taught(student._untaught(teacher), teacher)
    polished, training = distillation._polished(pupil, teacher, [estimator], 10)
    before, after = (estimator.objective(iterate, 1.0).iterate.sigma[0] for iterate in (pupil, polished))
    assert after < before / 3 and training.losses[-1] < training.losses[0] / 4


def test_a_module_that_cannot_learn_the_force_is_reported():
    result = fit(
        frictionless(), RUN, "force", network=nn.utils.skip_init(nn.Linear, 1, 1).apply(zeroed), sees=["q_dot"]
    )
    assert "network that was distilled into your module predicts q better" in result.notes[-1]


def zeroed(module):
    for weight in module.parameters():
        nn.init.zeros_(weight)


def test_ctrl_c_during_the_lessons_keeps_the_teacher():
    def progress(text):
        if text.startswith("Distilling"):
            raise KeyboardInterrupt

    result = fit(frictionless(), RUN, "force", network=layers(1, 1), sees=["q_dot"], progress=progress)
    assert result.interrupted and result.model.compilable
    assert "does not yet hold your module" in result.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"residual": "auto", "network": layers(2, 1)}, "needs the structure"),
        ({"residual": "force", "network": layers(3, 1)}, r"shape \(rows, 2\), to \(rows, 1\)"),
        ({"residual": layers(2, 1)}, r"returned shape \(2, 1\)"),
        ({"residual": nn.Tanh()}, "no weights to fit"),
    ],
)
def test_an_unfit_module_is_refused_before_the_work(options, message):
    with pytest.raises(krl.KRLError, match=message):
        fit(frictionless(), RUN, progress=pytest.fail, **options)
