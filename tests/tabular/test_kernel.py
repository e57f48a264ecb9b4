import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern

from krl_dynamics.tabular.residual.evidence import _blocks, _Gaussian, choose_prior
from krl_dynamics.tabular.residual.kernel import Inputs, Prior, Shape, covariance, solve
from krl_dynamics.tabular.residual.losses import Exponential, Logistic, Squared

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(size=(30, 2)), RANDOM.normal(size=(5, 2))
Y, WEIGHTS = np.sin(2 * X[:, :1]) + 0.1 * RANDOM.normal(size=(30, 1)), RANDOM.uniform(0.5, 2, 30)
PRIOR = Prior(1.0, Shape(np.array([[1.0, 0.5], [0.3, 2.0]]), np.array([0.7, 1.2])), np.full(2, 0.4), 0.1)


def reference(rows):
    kernel = 0.49 * Matern([1, 2], nu=1.5) + 1.44 * RBF([1 / 0.3, 0.5]) + 0.16 * DotProduct(0, "fixed")
    return GaussianProcessRegressor(kernel, alpha=0.01 / WEIGHTS[rows], optimizer=None).fit(X[rows], Y[rows, 0])


def test_the_posterior_and_its_leave_one_out_values_match_scikit_learn():
    kernel, unseen = solve(PRIOR, Inputs(X, X), Y, WEIGHTS)
    # The jitter that keeps the centres' covariance positive limits the agreement.
    assert kernel(Inputs(NEW, NEW))[:, 0] == pytest.approx(reference(slice(None)).predict(NEW), abs=1e-5)
    for row in (0, 17):
        assert unseen[row] == pytest.approx(reference(np.arange(30) != row).predict(X[[row]]), abs=1e-5)


def test_the_evidence_has_the_right_gradient():
    def evidence(rates, amplitudes, spreads, noise):
        at = torch.tensor(X[:8])
        return _Gaussian.apply(covariance(at, at, rates, amplitudes), at * spreads, noise, torch.tensor(X[8:16]))

    arrays = (PRIOR.shape.rates, PRIOR.shape.amplitudes, PRIOR.spreads, WEIGHTS[:8])
    assert torch.autograd.gradcheck(evidence, [torch.tensor(array, requires_grad=True) for array in arrays])


def test_the_evidence_finds_the_noise_and_the_column_that_matters():
    x = RANDOM.normal(size=(120, 2))
    y = np.sin(2 * x[:, :1]) + 0.1 * RANDOM.normal(size=(120, 1))
    prior, _ = choose_prior(Inputs(x, np.ones((120, 1))), np.arange(2), np.zeros((1, 2), int), y, np.ones(120))
    assert prior.size * prior.noise == pytest.approx(0.1, rel=0.2)
    assert (prior.shape.rates[:, 0] > 5 * prior.shape.rates[:, 1]).all()


def test_a_long_table_is_scored_in_blocks_of_neighbours():
    x = RANDOM.uniform(size=(3000, 1))
    spans = np.ptp(x[_blocks(x), 0], axis=1)
    assert (spans[:6] < 0.15).all() and (spans[6:] > 0.9).all()


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("kind", [Squared, Logistic, Exponential])
def test_each_loss_has_the_right_derivatives_and_best_constant(kind, outputs):
    loss = Squared(np.arange(1.0, outputs + 1)) if kind is Squared else kind()
    scores, move = RANDOM.normal(size=(2, 12, outputs))
    targets = np.eye(max(outputs, 2))[np.arange(12) % 5 % max(outputs, 2)][:, -outputs:]

    def change(function):
        return (function(scores + 1e-6 * move, targets) - function(scores - 1e-6 * move, targets)) / 2e-6

    assert (loss.slope(scores, targets) * move).sum(axis=1) == pytest.approx(change(loss.value), abs=1e-7)
    assert loss.curve(scores, targets, move[..., None])[..., 0] == pytest.approx(change(loss.slope), abs=1e-7)
    best = np.tile(loss.constant(targets, np.ones(12)), (12, 1))
    assert loss.slope(best, targets).sum(axis=0) == pytest.approx(0, abs=1e-9)
