"""`n_jobs` changes where work is done and nothing else: on threads, in processes and on a Dask cluster."""

import joblib
import numpy as np
import pandas as pd
import pytest
import torch

import krl_dynamics as krl
from experiments.routes import grid_city

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RNG.uniform(0, 3, 301), "z": RNG.normal(size=301)})
Y = 2 * FRAME["x"] + np.sin(3 * FRAME["x"]) * FRAME["z"] + RNG.normal(0, 0.1, 301)
TIMES = np.linspace(0, 3, 31)


def regressor(n_jobs):
    seen = []
    model = krl.KRLRegressor("a*x", {"a": 1}, residual="network", hidden=(7, 13), epochs=25, n_jobs=n_jobs)
    model.fit(FRAME, Y, watch=lambda epoch, predict: seen.append(predict(FRAME[:3])) or epoch == 23)
    assert model.residual_kept_ and len(seen) == 24
    return [model.predict(FRAME), *model.predict_interval(FRAME), *seen]


def classifier(n_jobs):
    model = krl.KRLClassifier(residual="network", members=3, epochs=12, n_jobs=n_jobs).fit(
        FRAME, Y.round() % 2 + (Y > 3)
    )
    assert model.residual_kept_
    return [model.predict_proba(FRAME)]


def router(n_jobs):
    city = grid_city(5, 30, seed=0)
    model = krl.KRLRouter(city.edges, features=["highway"], nodes=city.nodes, residual="network", n_jobs=n_jobs)
    return [*model.fit(city.train, watch=lambda epoch, _: epoch == 12).costs_, list(model.held_out_f1_.values())]


def methods(n_jobs):
    model = krl.Model("pendulum", "conservative")
    path = krl.rollout(model, torch.tensor([1.0, 0.0], requires_grad=True), TIMES[:4], method="rk4", dt=0.1)
    options = {"methods": ["rk4", "gauss2"], "n_jobs": n_jobs}
    trials = krl.drift_by_step(path, [0.1, 0.05], **options) + krl.compare_methods(path, **options)
    return [part for trial in trials for part in (trial.method, trial.dt, trial.evaluations, trial.drift.error)]


def sweep(n_jobs):
    """Some rows meet the event, some do not, and one fails."""
    model, starts = krl.Model("pendulum", "force"), np.c_[np.r_[np.linspace(0.1, 3, 18), np.nan], np.zeros(19)]
    with torch.no_grad():
        model.residual.force.matrices[-1].fill_(0.1)
    options = {"parameters": {"k": np.linspace(5, 15, 19)}, "event": "q + 1", "on_failure": "flag", "n_jobs": n_jobs}
    path = krl.rollout(model, starts, TIMES, np.sin(TIMES), "rk4", hold="cubic", **options)
    assert 0 < path.event_t.isfinite().sum() < path.ok.sum() == 18
    return [path.x, path.ok, path.event_t, path.dt]


WORK = [regressor, classifier, router, methods, sweep]


@pytest.fixture(scope="module")
def threaded():
    with joblib.parallel_config(backend="threading"):
        return {work: work(2) for work in WORK}


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("work", [methods, sweep])
def test_trials_and_rows_come_out_exactly_as_they_do_with_no_workers(threaded, work):
    assert_same(threaded[work], work(None))


@pytest.mark.parametrize(("work", "tolerance"), [(regressor, 1e-4), (classifier, 1e-4), (router, 1e-11)])
def test_members_trained_apart_match_those_trained_as_a_batch(threaded, work, tolerance):
    # Some hundreds of steps, each of which rounds in single precision for a table and in double for routes.
    for one, other in zip(threaded[work], work(None), strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance)


def test_other_processes_give_the_same_results(threaded):
    for work in (regressor, sweep):
        assert_same(work(3), threaded[work])


def test_a_dask_cluster_gives_the_same_results(threaded):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 3, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        for work in WORK:
            with distributed.get_task_stream(client) as stream, joblib.parallel_config(backend="dask"):
                found = work(-1)
            assert stream.data, work
            assert_same(found, threaded[work])


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize("n_jobs", [0, 1.5, "all"])
def test_a_wrong_number_of_workers_is_refused(work, n_jobs):
    with pytest.raises(krl.KRLError, match="n_jobs must be a number of workers"):
        work(n_jobs)


@pytest.mark.parametrize(
    ("words", "work"),
    [
        ("simulate pendulum --start q=0.1:2:16 --duration 1 --dt 0.1", "_share"),
        ("energy pendulum --duration 1 --dt 0.1 --against rk4", "trial_at_cost"),
        ("table rows.csv --target y --formula a*x -p a=1 --residual network --folds 0", "_train_member"),
        ("route edges.csv trips.csv --folds 0", "_train_member"),
    ],
)
def test_the_commands_pass_jobs_on(run_krl, tmp_path, monkeypatch, words, work):
    monkeypatch.chdir(tmp_path)
    city, asked = grid_city(4, 12, seed=0), {}
    FRAME.assign(y=Y)[:40].to_csv("rows.csv", index=False)
    city.edges.to_csv("edges.csv", index_label="edge")
    pd.DataFrame({"path": [" ".join(map(str, route)) for route in city.train]}).to_csv(
        "trips.csv", index_label="number"
    )

    def parallel(n_jobs, **options):
        def run(tasks):
            tasks = list(tasks)
            asked[tasks[0][0].__name__] = n_jobs
            return serial(tasks)

        return run

    serial = joblib.Parallel(1)
    monkeypatch.setattr(joblib, "Parallel", parallel)
    printed = run_krl(*words.split(), "--jobs", 2)
    assert not printed.code, printed.err
    assert asked[work] == 2
