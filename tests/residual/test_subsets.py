from itertools import combinations

import numpy as np
import pytest

from krl_dynamics.base.terms import Term, added, as_factor, fresh
from krl_dynamics.residual.subsets import Survey


def linear_survey(design, y, kept, terms=None):
    terms = terms or [Term(str(i), f"a{i}", {}) for i in range(design.shape[1] - kept)]
    return Survey(terms, len(y), y @ y, -design.T @ y, design.T @ design, kept)


@pytest.mark.parametrize("seed", range(5))
def test_the_best_subset_of_each_size_is_that_of_an_exhaustive_search(seed):
    generator = np.random.default_rng(seed)
    design = generator.normal(size=(60, 10)) + generator.normal(size=(60, 1))
    y = design[:, [0, 3, 7]] @ [1, 2, -1] + generator.normal(size=60)
    survey = linear_survey(design, y, 2)
    for size in (1, 2, 3):
        fits = {c: np.linalg.lstsq(design[:, [0, 1, *np.add(c, 2)]], y) for c in combinations(range(8), size)}
        best = min(fits, key=lambda chosen: fits[chosen][1][0])
        found = min((s for s in survey.subsets() if len(s.chosen) == size), key=lambda s: s.misfit)
        assert found.chosen == best
        assert found.misfit == pytest.approx(fits[best][1][0])
        assert survey.solve(best)[0] == pytest.approx(fits[best][0])


def test_a_term_that_the_parameters_supply_is_never_chosen_nor_two_of_a_family():
    design = np.random.default_rng(0).normal(size=(40, 5))
    design[:, 2] = design[:, 0] - 2 * design[:, 1]
    terms = [Term("copy", "a", {}), Term("sharp", "b", {}, family="dry"), Term("smooth", "c", {}, family="dry")]
    assert {s.chosen for s in linear_survey(design, design.sum(axis=1), 2, terms).subsets()} == {(), (1,), (2,)}


def test_orthogonal_terms_share_by_their_squares():
    assert linear_survey(np.eye(3), np.array([5.0, 1.0, 2.0]), 1).shares() == pytest.approx([0.2, 0.8])


def test_terms_are_written_into_text_without_changing_its_meaning():
    assert added("", ["-c*v", "b"]) == "-c*v + b"
    assert added("q > 0", ["-c*v"]) == "(q > 0) - c*v"
    assert [as_factor(text) for text in ("sin(a + b)*c", "a + b", "-a", "a < b")] == [
        "sin(a + b)*c", "(a + b)", "(-a)", "(a < b)"
    ]  # fmt: skip
    assert Term("", "a", {"y": "1/x"}).written("y") == "a/x"
    assert fresh("bias", {"bias", "bias_2"}) == "bias_3"
