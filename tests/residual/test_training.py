import numpy as np
import pytest
import torch

from krl_dynamics import KRLError
from krl_dynamics.residual.folds import split
from krl_dynamics.residual.network import Network
from krl_dynamics.residual.training import train

X = torch.tensor(np.random.default_rng(0).normal(size=(100, 3)))
NOISE = torch.tensor(np.random.default_rng(1).normal(size=(100, 1)))
Y = X @ X.new_tensor([[1.0], [-2.0], [0.5]]) + 0.1 * NOISE
ROWS = np.arange(100)


def squared(module, target=Y):
    return lambda rows: (module(X[rows]) - target[rows]).square().mean(dim=(-2, -1))


@pytest.mark.parametrize(("optimizer", "error"), [("adam", 1e-2), ("lbfgs", 1e-6)])
def test_both_optimisers_reach_the_least_squares_solution(optimizer, error):
    line = Network(3, 1, hidden=())
    train(line, squared(line), ROWS, optimizer=optimizer, learning_rate=0.03, tolerance=0)
    exact = np.linalg.lstsq(np.c_[X.numpy(), np.ones(100)], Y.numpy())[0][:3, 0]
    assert line.matrices[0].detach().numpy()[0] == pytest.approx(exact, abs=error)


def test_the_untrained_start_is_kept_when_training_only_hurts():
    line = Network(3, 1, hidden=())
    opposed = torch.cat([Y[:50], -Y[50:]])
    result = train(line, squared(line, opposed), ROWS[:50], ROWS[50:], patience=5)
    assert result.best_epoch == 0 and len(result.losses) == 6
    assert not line(X).any()


def test_each_member_keeps_its_own_best_epoch():
    ensemble, folds = Network(3, 1, hidden=(16,), members=5), split(100, 5)
    loss = squared(ensemble, 0.2 * Y + NOISE)
    result = train(ensemble, loss, folds.rows, folds.held_out, learning_rate=0.03, patience=10)
    assert len(set(result.best_epoch)) > 1
    assert loss(torch.as_tensor(folds.held_out)).detach().numpy() == pytest.approx(result.losses.min(axis=0))


def test_ctrl_c_keeps_the_best_weights_so_far():
    def interrupt(epoch, score):
        if epoch == 7:
            raise KeyboardInterrupt

    network = Network(3, 1)
    result = train(network, squared(network), ROWS, watch=interrupt)
    assert result.interrupted and len(result.losses) == 8
    assert squared(network)(ROWS).item() == pytest.approx(result.losses.min()) != result.losses[0]


def test_a_seed_repeats_dropout_and_leaves_the_global_state_alone():
    def trained():
        module = torch.nn.Sequential(torch.nn.Dropout(0.2), Network(3, 1))
        return train(module, squared(module), ROWS, epochs=5, batch_size=32, seed=3).losses

    first = trained()
    torch.rand(1)
    state = torch.get_rng_state()
    assert np.array_equal(trained(), first)
    assert torch.equal(torch.get_rng_state(), state)


def test_lbfgs_backs_off_where_the_loss_is_not_finite():
    module = torch.nn.ParameterList([torch.tensor(0.5, dtype=torch.float64)])
    train(module, lambda rows: 100 * module[0] - module[0].log(), ROWS, optimizer="lbfgs", tolerance=0)
    assert module[0].item() == pytest.approx(0.01, rel=1e-5)


def test_an_unknown_optimiser_is_named():
    with pytest.raises(KRLError, match="Did you mean 'adam'"):
        train(Network(3, 1), squared(None), ROWS, optimizer="adan")


@pytest.mark.parametrize(("count", "members"), [(2, 5), (23, 1), (23, 5), (101, 8)])
def test_no_member_trains_on_the_rows_that_judge_it(count, members):
    folds = split(count, members)
    for member in range(members):
        assert sorted([*set(folds.rows[member]), *set(folds.held_out[member])]) == list(range(count))
        assert set(np.flatnonzero(folds.judge == member)) <= set(folds.held_out[member])
    assert (folds.judge >= 0).all() == (members >= 5)
