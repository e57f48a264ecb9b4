import json
import pickle
import random

import joblib
import numpy as np
import pytest
import torch

import krl_dynamics as krl
from krl_dynamics.base import threads
from krl_dynamics.fitting import conclusion
from tests.fitting.rigs import K, drag, driven, fit, frictionless, pendulum, swing

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RUN = swing(t=np.arange(120) / 10)


def numbers(result):
    return result.model.values, result.scores, {name: w.tolist() for name, w in result.model.weights().items()}


@pytest.fixture(scope="module")
def result():
    return fit(frictionless(), RUN, "force", starts=2)


def test_the_seed_alone_sets_the_result_and_global_state_is_untouched(result):
    def state():
        numpy = np.random.get_state()[1].tolist(), np.random.get_state()[2], np.geterr()  # noqa: NPY002
        settings = torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()
        return numpy, settings, torch.get_rng_state().tolist(), random.getstate()

    before = state()
    assert numbers(fit(frictionless(), RUN, "force", starts=2)) == numbers(result)
    assert numbers(fit(frictionless(), RUN, "force", starts=2, seed=1)) != numbers(result)
    assert state() == before


def test_the_number_of_threads_does_not_change_the_result(monkeypatch):
    run, results = swing(drag, t=np.arange(1200) / 100), []
    for count in (1, 2):
        monkeypatch.setattr(threads, "cores", lambda count=count: count)
        results.append(numbers(fit(frictionless(), run, "force")))
    assert results[0] == results[1]


def test_a_dask_cluster_gives_the_same_result(result):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        with distributed.get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
            spread = fit(frictionless(), RUN, "force", starts=2, n_jobs=2)
        assert stream.data
    assert numbers(spread) == numbers(result)


def test_a_fit_pickles(result):
    copy = pickle.loads(pickle.dumps(result))
    assert repr(copy) == repr(result)
    np.testing.assert_array_equal(krl.predict(copy, RUN).x, krl.predict(result, RUN).x)


def test_the_summary_is_plain_data(result):
    summary = json.loads(json.dumps(result.summary()))
    assert summary["structure"] == "force" and summary["samples"] == 120
    assert summary["parameters"]["k"]["value"] == result.model.values["k"]


def test_the_notebook_table_keeps_text_as_text():
    page = fit(pendulum(k={"value": 7, "unit": "<i>"}).replace(name="<script>"), RUN)._repr_html_()
    assert "<script>" not in page and "&lt;script&gt;" in page and "<td>&lt;i&gt;</td>" in page
    assert "<th>held-out RMSE of q</th>" in page and "<td>k</td>" in page


def interrupt_at(stage):
    def progress(text):
        if text.startswith(stage):
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize(
    ("stage", "structure"),
    [
        ("Fitting a residual", "none"),
        ("Fitting a network alone", "dissipative"),
        ("Fitting the chosen", "dissipative"),
        ("Scoring", "dissipative"),
    ],
)
def test_ctrl_c_keeps_the_best_so_far(stage, structure):
    result = fit(frictionless(), RUN, "dissipative", baseline="alone" in stage, progress=interrupt_at(stage))
    assert result.interrupted and result.structure == structure
    assert "interrupted" in result.notes[-1]
    assert result.model.values["k"] == pytest.approx(K, rel=0.1 if structure == "none" else 0.02)
    assert np.isfinite(result.scores["hybrid"]["q"])


def test_ctrl_c_while_the_hold_is_chosen_keeps_the_formula():
    result = fit("spring", driven("linear", 100), progress=interrupt_at("Choosing"))
    assert result.interrupted and result.model.values["k"] == pytest.approx(K, rel=0.1)


def test_ctrl_c_before_there_is_a_model_or_twice_over_is_passed_on(monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        fit(pendulum(), RUN, progress=interrupt_at("Screening"))
    monkeypatch.setattr(conclusion, "assess", lambda *_: interrupt_at("")(""))
    with pytest.raises(KeyboardInterrupt):
        fit(pendulum(), RUN)


def test_a_log_too_short_to_hold_out_says_so():
    result = fit(pendulum(), swing(t=np.arange(12) / 4), "auto")
    assert result.structure == "none" and result.scores == {}
    assert "too short to hold any of it out" in repr(result)
    assert result.model.values["k"] == pytest.approx(K, rel=0.01)


def test_a_log_at_rest_determines_nothing():
    result = fit(pendulum(), krl.Run(RUN.t, {"q": np.zeros(len(RUN))}), "auto")
    assert result.structure == "none"
    assert not any(item.identifiable for item in result.parameters.values())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"system": "pendulm"}, "pendulum"),
        ({"runs": []}, "runs is an empty list"),
        ({"runs": "log.csv"}, "Use krl.read_runs"),
        ({"runs": krl.Run(RUN.t, {"qq": RUN["q"]})}, "no variable 'qq'.*'q'"),
        ({"runs": krl.Run(RUN.t, {"u": RUN["q"]})}, "measures nothing of the system"),
        ({"runs": krl.Run(RUN.t, {"q": RUN["q"], "u": RUN.t * np.nan})}, "input 'u' is empty in run 1"),
        ({"runs": krl.Run([0.0], {"q": [1.0]})}, "only one sample"),
        ({"runs": krl.Run(RUN.t[:4], {"q": RUN["q"][:4]})}, "4 measured values, and the fit needs at least 7"),
        ({"residual": "forse"}, "'force'"),
        ({"residual": None}, "residual"),
        ({"hold": "liner"}, "'linear'"),
        ({"seed": -1}, "seed must be"),
        ({"starts": 0}, "starts must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"hidden": 8}, "hidden must list"),
        ({"sees": "q"}, "sees must be a list"),
        ({"sees": ["w"]}, "sees"),
        ({"horizon": -1}, "horizon"),
        ({"noise": 0}, "noise of q"),
        ({"noise": {"p": 1.0}}, "measured channel in noise"),
        ({"runs": krl.Run(RUN.t, {"q": RUN["q"], "p": RUN["q"]}), "noise": {"q": 1}}, "noise has no level for p"),
        ({"validation": []}, "validation is an empty list"),
        ({"validation": krl.Run(RUN.t, {"w": RUN["q"]})}, "no variable 'w'"),
        ({"validation": krl.Run(RUN.t[:2], {"q": RUN["q"][:2]})}, "validation runs hold too few"),
        ({"validation": krl.Run(RUN.t, {"p": RUN["q"]})}, "validation runs hold too few"),
        ({"system": "lotka_volterra", "residual": "force"}, "given by its rates has no 'force'"),
        ({"system": krl.System(name="bad", rates={"q": "log(-1 - a**2 - q**2)"}, parameters={"a": 1})}, "not finite"),
    ],
)
def test_bad_requests_are_named_before_the_long_work(options, message):
    stages = []
    with pytest.raises(krl.KRLError, match=message):
        krl.fit(**{"system": "pendulum", "runs": RUN, "progress": stages.append} | options)
    assert len(stages) <= 2
