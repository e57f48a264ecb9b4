import numpy as np
import pytest
import torch

import krl_dynamics as krl

TERMS = [{"q": "-q_dot*abs(q_dot)"}, {"potential energy": "q**4/4"}, {"q": "u**2"}]


def spring():
    model = krl.Model("spring", "terms", terms=TERMS).requires_grad_(False)
    model.residual.coefficients.copy_(torch.tensor([0.25, 2.0, -0.5]))
    return model


def test_terms_add_their_forces_and_their_potential():
    model, plain = spring(), krl.Model("spring")
    x, u = np.random.default_rng(0).normal(size=(20, 2)), np.linspace(-1, 1, 20)[:, None]
    q, v = x[:, 0], plain(0, x, u)[:, 0].numpy()
    added = np.column_stack([0 * q, -0.25 * v * abs(v) - 2 * q**3 - 0.5 * u[:, 0] ** 2])
    np.testing.assert_allclose(model(0, x, u) - plain(0, x, u), added, atol=1e-13)
    np.testing.assert_allclose(model.energy(x) - plain.energy(x), q**4 / 2, atol=1e-13)


def test_terms_stop_growing_at_their_limits():
    model = spring()
    model.residual.low.fill_(-2), model.residual.high.fill_(2)
    x = model.state(q=[0.0, 0.0, 50.0], q_dot=[2.0, 50.0, 0.0])
    np.testing.assert_allclose((model(0, x) - krl.Model("spring")(0, x))[:, 1], [-1, -1, 0], atol=1e-12)


def test_terms_of_a_rates_system_go_to_the_named_rates():
    model = krl.Model("cascaded_tanks", "terms", terms=[{"x1": "-x1", "x2": "x1"}])
    model.residual.coefficients.data.fill_(0.5)
    np.testing.assert_allclose((model(0, [4.0, 1.0]) - krl.Model(model.system)(0, [4.0, 1.0])).detach(), [-2, 2])


@pytest.mark.parametrize(
    ("structure", "terms", "message"),
    [
        ("terms", ["q"], "list of formulas by equation"),
        ("terms", [{"p": "q"}], "Unknown equation of a term 'p'"),
        ("terms", [{"potential energy": "q_dot"}], "unknown symbol 'q_dot'"),
        ("terms", [{"q": "q+" * 400 + "q"}] * 400, "over the limit"),
        ("none", TERMS, "needs a residual"),
    ],
)
def test_bad_terms_are_refused(structure, terms, message):
    with pytest.raises(krl.KRLError, match=message):
        krl.Model("spring", structure, terms=terms)
