from dataclasses import replace

import numpy as np
import pytest
import torch

from experiments import data_needed, table1
from experiments.datasets import oscillators, tables
from experiments.paper import formulas, methods, networks, routing
from experiments.paper.problem import Trial


@pytest.fixture(scope="module")
def spring():
    return formulas.spring(0, ["p", "-q"])


def test_an_untrained_krl_is_the_domain_model(spring):
    trial = Trial(spring, 0)
    start = trial.choose(networks.Residual(trial).candidates(epochs=0))
    np.testing.assert_allclose(start, np.column_stack([spring.x_test["p"], -spring.x_test["q"]]), atol=1e-6)


@pytest.mark.parametrize("method", ["Ridge", "NN", "ResNet", "N+D", "D+N", "KRL"])
def test_a_method_that_can_undo_a_wrong_scale_gets_near_the_noise(spring, method):
    # The formula scores about 0.45, and the exact field 0.2.
    assert spring.score(methods.predict(method, spring, 0, epochs=25)) < 0.23


@pytest.mark.parametrize("method", [networks.Demonstrated, networks.Constrained])
def test_a_share_of_the_loss_pulls_that_far_towards_the_formula(spring, method):
    trial = Trial(spring, 0)
    predicted = method(trial).candidates(epochs=25)
    domain = trial.domain[trial.judged]
    distances = np.sqrt(np.mean((predicted - domain) ** 2, axis=(1, 2)))
    assert distances[0] > distances[1] > distances[2]


@pytest.mark.parametrize("method", ["XGBoost", "RF-D", "LfD", "KRL"])
def test_no_method_sees_the_test_targets(method):
    problem = formulas.simulated_loan(0)
    flipped = replace(problem, y_test=1 - problem.y_test)
    np.testing.assert_array_equal(methods.predict(method, problem, 0, 2), methods.predict(method, flipped, 0, 2))


def test_the_held_out_rows_pick_the_setting(spring):
    trial = Trial(spring, 0)
    good_on_test = np.concatenate([trial.y[trial.held_out] + 1, (spring.y_test - trial.centre) / trial.scale])
    good_held_out = np.concatenate([trial.y[trial.held_out], np.zeros_like(spring.y_test)])
    np.testing.assert_allclose(trial.choose(np.stack([good_on_test, good_held_out])) - spring.y.mean(axis=0), 0)


def test_a_route_scores_the_f1_of_its_edges():
    problem = replace(routing.simulated(0), y_test=np.array([[1, 1, 0, 0], [1, 1, 1, 0]]))
    assert problem.score(np.array([[0.9, 0.4, 0.6, 0], [1, 0, 0, 0]])) == pytest.approx((2 / 4 + 2 / 4) / 2)


def test_the_written_formulas_are_the_simulated_ones():
    for problem, rates in [
        (formulas.pend(0), oscillators.pend_rates),
        (formulas.spring(0), oscillators.spring_rates),
    ]:
        np.testing.assert_allclose(problem.domain(problem.x), rates(problem.x.to_numpy()))
        at, states = torch.arange(2), torch.ones(2, 2, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(problem.differentiable(problem.x), (at, states))


def test_the_weather_formula_gives_the_published_column(data):
    problem = formulas.weather(0)
    np.testing.assert_allclose(problem.domain(problem.x)[:, 0], problem.x["published"], atol=1e-5)
    assert len(problem.x) + len(problem.x_test) == len(tables.weather().y)


def test_the_verdict_follows_the_paired_differences_and_the_direction_of_the_score():
    rival = np.array([1.0, 2.0, 3.0, 4.0, 5.0])
    scores = {"DOM": rival, "KRL": rival + 0.3, "defaults": rival + np.array([1, -1, 1, -1, -0.3])}
    rows = [{"problem": p, "method": m, "scores": s} for p in ("Radi", "Loan") for m, s in scores.items()]
    page = table1.render(rows)
    assert "| Radi | DOM | **loses** (10.0% behind) | level (2.0% ahead) |" in page
    assert "| Loan | DOM | wins (10.0% ahead) | level (2.0% behind) |" in page


def test_the_data_needed_is_read_off_the_curve_in_logarithms():
    sizes, errors = np.array([10, 100, 1000]), np.array([1.0, 0.1, 0.01])
    assert data_needed.size_for(0.5, sizes, errors) == pytest.approx(20)
    assert data_needed.size_for(2.0, sizes, errors) == 10
    assert data_needed.size_for(0.001, sizes, errors) is None
    assert data_needed.size_for(0.5, sizes, np.array([0.4, 1.0, 0.1])) == pytest.approx(
        200
    )  # A lucky dip is no answer.
