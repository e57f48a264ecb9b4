import numpy as np
import pytest

from krl_dynamics.residual.selection import (
    averaging_weights,
    clearly_better,
    simplest_adequate,
    steadily_better,
    typical_error,
)

BASE = np.random.default_rng(0).uniform(1, 3, (5, 2))


def test_the_typical_error_of_equal_folds_is_their_rmse():
    assert typical_error(np.full(4, 9.0)) == pytest.approx(3)


def test_an_outputs_unit_does_not_change_the_choice():
    losses = [BASE, BASE * [0.3, 1.2], BASE * [1.1, 0.9]]
    assert simplest_adequate(losses) == simplest_adequate([loss * [1e-9, 1e9] for loss in losses]) == 1


def test_a_sure_but_tiny_gain_keeps_the_simpler_model():
    assert simplest_adequate([BASE, 0.98 * BASE]) == 0
    assert list(averaging_weights([BASE, 0.98 * BASE])) == [1, 0]


def test_a_model_that_diverges_on_one_fold_never_wins():
    assert not clearly_better(np.r_[0.01 * BASE[:4], [[np.inf, np.inf]]], BASE)


def test_a_gain_within_its_standard_error_is_averaged():
    losses = [BASE, BASE * np.array([0.4, 1.5, 0.5, 1.4, 0.8])[:, None]]
    assert simplest_adequate(losses) == 0 and 0.5 < averaging_weights(losses)[1] < 0.85


def test_a_gain_that_rests_on_one_fold_is_clear_but_not_steady():
    lopsided = BASE * np.array([0.05, 0.7, 0.8, 1.1, 1.0])[:, None]
    assert clearly_better(lopsided, BASE) and not steadily_better(lopsided, BASE)
    assert steadily_better(0.8 * BASE, BASE)


def test_few_models_that_are_no_better_pass_as_steadily_better():
    draws = np.exp(np.random.default_rng(0).normal(0, 0.5, (1000, 2, 5)))
    assert np.mean([steadily_better(*pair) for pair in draws]) < 0.1
