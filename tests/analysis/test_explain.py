import tomllib
from functools import partial

import numpy as np
import pytest

import krl_dynamics as krl
from experiments.datasets import rigs
from krl_dynamics.report.explanation import explanation_page

quick = partial(krl.fit, residual="none", hold="zero", baseline=False, starts=1)


def assert_found(explanation, wanted):
    """It has just these terms, each within four standard errors of its coefficient and over four from zero."""
    assert {term.symbol for term in explanation.terms} == set(wanted)
    for term in explanation.terms:
        assert abs(term.coefficient - wanted[term.symbol]) < 4 * term.stderr < abs(term.coefficient)


@pytest.fixture(scope="module")
def cogging():
    rig = rigs.pendulum({"cogging": 1.5}, 0.2, noise=0.002)
    return quick(rig.system, rig.record(0, 400), residual="conservative", hidden=(16,))


@pytest.mark.parametrize(
    ("forces", "wanted"),
    [
        ({}, {}),
        ({"viscous": 0.1}, {"c_viscous": 0.1}),
        ({"dry": 0.12, "quadratic": 0.04}, {"c_dry": 0.12, "c_drag": 0.04}),
        ({"dry": 0.12, "viscous": 0.1}, {"c_dry": 0.12, "c_viscous": 0.1}),
    ],
)
def test_noisy_angles_give_the_missing_friction_and_nothing_else(forces, wanted):
    rig = rigs.pendulum(forces)
    explanation = krl.explain(quick(rig.system, rig.record(0, 500)))
    assert_found(explanation, wanted)
    assert sum(term.share for term in explanation.terms) == pytest.approx(1 if wanted else 0)
    assert explanation.verdict.startswith("The formula lacks" if wanted else "No term is missing")
    # A free run's initial state, which is estimated from several samples, adds less than one sample's variance.
    assert explanation.scores["written"]["q"] < 2**0.5 * rig.noise


def test_the_written_system_is_a_file_that_gives_the_true_rates_and_energy():
    rig = rigs.spring({"cubic spring": 0.8})
    explanation = krl.explain(quick(rig.system, rig.record(0, 400)))
    assert_found(explanation, {"k_cubic": 0.8})  # Damping, stiffness and gain are not added again.
    model = krl.Model(krl.System(**tomllib.loads(explanation.to_toml())))
    assert model.system == explanation.system
    for name, value in rig.truth.items():
        assert abs(model.values[name] - value) < 4 * explanation.parameters[name].stderr
    model.values.update(rig.truth, k_cubic=0.8)
    assert model(0, [1.2, -0.7], [0.5]).numpy() == pytest.approx(rig.rate([1.2, -0.7], 0.5))
    assert float(model.energy([1.2, 0])) == pytest.approx(4 * 1.2**2 / 2 + 0.8 * 1.2**4 / 4)
    assert r"\frac{k_{\mathrm{cubic}}\, q^{4}}{4}" in explanation.to_latex()


def test_a_lagrangian_gets_a_coupling_between_its_coordinates():
    fields = {"coordinates": ["a", "b"], "parameters": {"k": 4.0, "h": 7.0}}
    free = "(a_dot**2 + b_dot**2 - k*a**2 - h*b**2)/2"
    t, truth = np.arange(300) * 0.05, krl.Model(krl.System(**fields, lagrangian=free + " - 0.15*(a - b)**2"))
    x = krl.rollout(truth, [1, -0.5, 0, 0], t, method="rk4", dt=0.01).x.numpy()
    x = x + np.random.default_rng(0).normal(0, 0.005, x.shape)
    explanation = krl.explain(quick(krl.System(**fields, lagrangian=free), krl.Run(t, {"a": x[:, 0], "b": x[:, 1]})))
    assert_found(explanation, {"k_a_b": 0.3})


def test_a_system_of_rates_gets_its_term_in_the_right_equation():
    rig = rigs.motor()
    explanation = krl.explain(quick(rig.system, rig.record(0, 300)))
    assert_found(explanation, {"a_w_drag": 0.25})
    assert explanation.terms[0].formulas == {"w": "-a_w_drag*w*abs(w)"}


def test_a_force_outside_the_library_has_no_short_formula_until_the_user_names_it(cogging):
    unaided = krl.explain(cogging)
    assert not unaided.adequate
    assert unaided.verdict.startswith("No short formula fits")
    aided = krl.explain(cogging, terms={"<cogging>": "sin(7*q)", "again": "2*q_dot"})
    assert aided.adequate
    assert_found(aided, {"a_cogging": -1.5})
    assert aided.scores["hybrid"] == cogging.scores["hybrid"]
    assert "Not needed, or already in the formula: 2*q_dot." in aided.notes
    for text in (explanation_page(aided).html(), aided._repr_html_()):
        assert "&lt;cogging&gt;" in text
        assert "<cogging>" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"terms": ["sin(qq)"]}, "unknown symbol 'qq'. Did you mean 'q'"),
        ({"terms": ["log(q)"]}, "not finite everywhere on the data"),
        ({"terms": [{"p": "q"}]}, "Unknown equation for a term: 'p'"),
        ({"terms": [{}]}, "is an empty dict"),
        ({"terms": 3}, "must be a list of formulas"),
        ({"terms": ["q"] * 101}, "the limit is 100"),
        ({"library": False}, "nothing to try"),
        ({"X": [[1]]}, "takes no X or y"),
    ],
)
def test_bad_requests_are_refused(cogging, arguments, message):
    with pytest.raises(krl.KRLError, match=message):
        krl.explain(cogging, **arguments)


def test_a_model_alone_cannot_be_explained(cogging):
    with pytest.raises(krl.KRLError, match="which a Model does not hold"):
        krl.explain(cogging.model)
