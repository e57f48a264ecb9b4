import copy
import io

import numpy as np
import pytest
import torch

import krl_dynamics as krl
from krl_dynamics.base.parameter import Estimate
from krl_dynamics.dynamics.fitted_state import describe
from krl_dynamics.dynamics.posterior import Posterior


def test_assigning_to_values_changes_the_field():
    model = krl.Model("spring")
    model.values["k"] = 4.0
    model.values |= {"c": 0.0}
    assert model(0, [1.0, 1.0]).tolist() == [1, -4]
    copy.copy(model.values)["k"] = 9.0
    assert model.values["k"] == 4
    for wrong in (lambda: model.values.update(kk=1), lambda: model.values.pop("k")):
        with pytest.raises(krl.KRLError):
            wrong()


def test_a_state_dict_and_a_file_hold_all_that_a_fit_sets(scrambled, tmp_path):
    model = scrambled("spring", "force", fading=True)
    model.values, model.hold, model.dt, model.process_noise = {"k": 2.5}, "cubic", 0.1, {"p": 0.3}
    factor = np.random.default_rng(0).normal(size=(1 + sum(w.numel() for w in model.parameters()), 3))
    model.posterior = Posterior(
        {"k": Estimate(2.5, np.inf, groups={0: Estimate(1, 2)})}, ("k",), factor, 5, {"q": 1.2}, 80, {}
    )
    torch.save(torch.nn.Sequential(model).state_dict(), file := io.BytesIO())
    fresh = krl.Model("spring", "force", (5,), fading=True)
    torch.nn.Sequential(fresh).load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    krl.save(model, tmp_path / "rig.krl")
    for other in (fresh, krl.load(tmp_path / "rig.krl")):
        assert describe(other) == describe(model) and np.array_equal(other.posterior.factor, factor)
        assert torch.equal(other(0, [0.3, 0.1]), model(0, [0.3, 0.1]))
    with pytest.raises(RuntimeError, match=r"values\.k"):
        krl.Model("lotka_volterra").load_state_dict(krl.Model("spring").state_dict())


@pytest.mark.parametrize("cast", [torch.nn.Module.float, torch.nn.Module.half, lambda model: model.to(torch.float32)])
def test_a_request_for_less_precision_is_refused(cast):
    with pytest.raises(krl.KRLError, match="float64"):
        cast(krl.Model("spring").double())
