import math

import pytest

import krl_dynamics as krl
from experiments import benchmarks
from experiments.benchmarks import peers
from experiments.benchmarks.cases import SIMULATED

SPRING = SIMULATED["simulated spring"]


def test_pysindy_as_we_call_it_recovers_a_spring():
    model, _ = peers.sindy(SPRING.load(), SPRING.library)
    # Smoothing rounds the steps of force, and a held input lags its samples. The damping comes out 13% low.
    assert list(model.values.values()) == pytest.approx([-4, -1, -0.5, 1.5], rel=0.2)


def test_a_model_that_blows_up_scores_infinity():
    explosive = SPRING.system.replace(forces={"q": "b*u + c*(100 + q_dot**2)"})
    assert peers.scores(SPRING.load(), krl.Model(explosive)) == {"test": math.inf}


def test_the_median_seed_decides_whether_a_target_is_met_and_divergence_is_named():
    common = {"benchmark": "Cascaded Tanks", "seconds": 1.0, "choice": "free(x1)"}
    rows = [common | {"method": "krl", "formula": {"test": 0.7}, "hybrid": {"test": x}} for x in (0.2, 0.31, 0.32)]
    rows += [common | {"method": name, name: {"test": x}} for name, x in (("PySINDy", None), ("neural ODE", 0.5))]
    assert "| 0.7 | 0.31 (0.2 to 0.32) | 0.18 | 0.3 | **no** | diverges | 0.5 |" in benchmarks.render(rows)
