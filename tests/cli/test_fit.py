import json

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import krl_dynamics as krl
from krl_dynamics.cli import fit_output
from krl_dynamics.fitting import fit as fitting
from krl_dynamics.fitting.selection import stepwise

QUICK = ["--system", "spring", "--residual", "none", "--starts", "1"]
FILES = {"model.krl", "report.html", "summary.json"}


def swing(start=1.0, samples=300):
    """A damped spring with k = 4 and c = 0.3, in centimetres, with 0.2 cm of noise."""
    t = np.arange(samples) / 20
    q = solve_ivp(lambda _, x: [x[1], -4 * x[0] - 0.3 * x[1]], t[[0, -1]], [start, 0], t_eval=t, rtol=1e-9).y[0]
    return pd.DataFrame({"Time": t, "Q (cm)": 100 * q + np.random.default_rng(0).normal(0, 0.2, samples), "volts": 5})


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    swing().to_csv("log.csv", index=False)


@pytest.fixture
def unplotted(monkeypatch):
    """Plots take most of a small fit's time, and have tests of their own."""
    page = fit_output.fit_page
    monkeypatch.setattr(fit_output, "fit_page", lambda fit, source: page(fit, source, plotted=False))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def interrupt(*_, **__):
    raise KeyboardInterrupt


def test_a_log_whose_columns_match_in_any_case_needs_no_options(run_krl, tmp_path, unplotted):
    code, out, err = run_krl("fit", "log.csv", *QUICK)
    assert (code, err) == (0, "")
    for expected in ("formula, calibrated", "RMSE of q [m]", "1/s^2", "unused: volts", "taken as zero", "cm"):
        assert expected in out
    assert next(line for line in out.splitlines() if line.startswith(" b ")).split()[1:3] == ["not", "determined"]
    assert set(contents(tmp_path / "fit")) == FILES
    summary = json.loads((tmp_path / "fit/summary.json").read_text())
    assert summary["held_out_rmse"]["hybrid"]["q"] == pytest.approx(0.002, rel=0.4)  # The noise.
    values = krl.load("fit/model.krl").values
    assert (values["k"], values["c"]) == pytest.approx((4, 0.3), rel=0.01)


@pytest.mark.parametrize(
    ("words", "said"), [([], "has no column"), (["--column", "q=q", "--column", "u=0.0"], "leaves b undetermined")]
)
def test_an_idle_input_gets_one_note(run_krl, unplotted, words, said):
    (note,) = [line for line in run_krl("fit", "log.csv", *QUICK, *words).out.splitlines() if "input u" in line]
    assert said in note


@pytest.mark.parametrize(
    ("header", "words", "channels"),
    [
        ("t,pos,U (mV),q_dot", "--column q=pos", {"q": 1, "u": 0.002}),
        ("t,pos,u,q_dot", "--column q=pos --column u=0.0", {"q": 1, "u": 0}),
        ("t,q,volts,q_dot", "--column u=volts", {"q": 1, "u": 2, "q_dot": 3}),
        ("t,pos,u,P", "--column q=pos+u", {"q": 3}),
        ("t,q,Q,$u$", "", {"q": 1, "u": 3}),
    ],
)
def test_columns_named_as_variables_are_read_beside_those_given(
    run_krl, monkeypatch, tmp_path, header, words, channels
):
    runs = []
    monkeypatch.setattr(fitting, "fit", lambda system, found, *_, **__: runs.extend(found) or interrupt())
    (tmp_path / "named.csv").write_text(f"{header}\n0,1,2,3\n1,1,2,3\n")
    run_krl("fit", "named.csv", "--system", "spring", *words.split())
    assert {name: values[0] for name, values in runs[0].channels.items()} == channels


def test_a_named_input_is_zero_in_the_file_that_lacks_it(run_krl, monkeypatch, tmp_path):
    runs = []
    monkeypatch.setattr(fitting, "fit", lambda system, found, *_, **__: runs.extend(found) or interrupt())
    (tmp_path / "free.csv").write_text("t,pos\n0,1\n1,2\n")
    (tmp_path / "driven.csv").write_text("t,pos,u\n0,1,5\n1,2,6\n")
    run_krl("fit", "free.csv", "driven.csv", "--system", "spring", "--column", "q=pos")
    assert [(run.name, run["u"].tolist()) for run in runs] == [("free.csv", [0, 0]), ("driven.csv", [5, 6])]


def test_every_option_reaches_the_fit(run_krl, monkeypatch):
    calls = []
    monkeypatch.setattr(fitting, "fit", lambda *args, **options: calls.append((args, options)) or interrupt())
    words = (
        "fit log.csv log.csv --system spring -p k=3 --fix k --fix q0=0.5 --per-run c --residual force --hold cubic "
        "--hidden 4,5 --sees q_dot --sees q --horizon 2 --noise q=0.1 --validation log.csv --starts 3 --jobs 2 "
        "--seed 7 --no-baseline"
    )
    code, _, err = run_krl(*words.split())
    assert code == 130
    assert "nothing was written" in err
    (system, runs, *rest), options = calls[0]
    assert (len(runs), rest, len(options.pop("validation"))) == (2, ["force", "cubic", 7], 1)
    del options["progress"]
    network, search = {"hidden": (4, 5), "sees": ["q_dot", "q"]}, {"starts": 3, "n_jobs": 2, "baseline": False}
    assert options == {**network, "horizon": 2, "noise": {"q": 0.1}, **search}
    told = {name: (item.value, item.fixed, item.per_run) for name, item in system.parameters.items()}
    assert told == {"k": (3, True, False), "q0": (0.5, True, False), "b": (1, False, False), "c": (0, False, True)}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--system sprung", "Did you mean 'spring'"),
        ("--system cascaded_tanks", "--column x1="),
        ("--system dc_motor --column u=volts", "can be measured (w, i"),
        ("--system spring --column q=volt", "volts"),
        ("--system spring --column qq=volts", "Did you mean 'q'"),
        ("--system spring --fix kk", "Did you mean 'k'"),
        ("--system spring -p k=-1", "outside its bounds"),
        ("--system spring -p k=1 --fix k=2", "--fix clashes"),
        ("--system spring --hidden wide", "such as 8 or 16,16"),
        ("--system spring --noise loud", "finite number"),
        ("--system spring --noise -1", "noise of q"),
        ("--system spring --residual forse", "Did you mean 'force'"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run_krl, tmp_path, words, message):
    code, out, err = run_krl("fit", "log.csv", *words.split())
    assert (code, out) == (1, "")
    assert message in err
    assert not (tmp_path / "fit").exists()


def test_earlier_results_are_refused_before_the_work_and_replaced_when_asked(run_krl, tmp_path, unplotted):
    (tmp_path / "fit").mkdir()
    (tmp_path / "fit/model.krl").write_text("mine")
    assert "--force" in run_krl("fit", "absent.csv", *QUICK).err
    assert run_krl("fit", "absent.csv", *QUICK, "--force").code == 1
    assert contents(tmp_path / "fit") == {"model.krl": b"mine"}
    code, out, _ = run_krl("fit", "log.csv", *QUICK, "--force", "--json")
    assert code == 0
    assert json.loads(out) == json.loads((tmp_path / "fit/summary.json").read_text())


def test_ctrl_c_keeps_the_best_so_far_and_says_so(run_krl, tmp_path, monkeypatch):
    monkeypatch.setattr(stepwise, "select", interrupt)
    code, out, err = run_krl("fit", "log.csv", "--system", "spring", "--starts", "1", "--quiet")
    assert (code, out) == (130, "")
    assert "best model so far" in err
    assert "Interrupted" in (tmp_path / "fit/report.html").read_text()
    assert krl.load("fit/model.krl").values["k"] == pytest.approx(4, rel=0.01)


def test_ctrl_c_during_the_plots_keeps_the_model(run_krl, tmp_path, monkeypatch):
    monkeypatch.setattr("krl_dynamics.report.fit_plots.held_out_figure", interrupt)
    code, _, err = run_krl("fit", "log.csv", *QUICK)
    assert code == 130
    assert "no plots" in err
    assert set(contents(tmp_path / "fit")) == FILES


@pytest.fixture
def model(tmp_path):
    (tmp_path / "fit").mkdir()
    exact = krl.Model(krl.load_system("spring").with_values({"k": 4, "c": 0.3}))
    exact.region = {"q": (-1.0, 1.0)}
    krl.save(exact, "fit/model.krl")
    (tmp_path / "fit/summary.json").write_text("{}")
    return "fit"


def test_predict_prints_the_error_of_the_rows_that_it_writes(run_krl, tmp_path, model):
    swing(start=3).to_csv("wide.csv", index=False)
    code, out, _ = run_krl("predict", model, "log.csv", "wide.csv", "--show", "q_ddot", "--json")
    assert code == 0
    summary, table = json.loads(out), pd.read_csv("prediction/prediction.csv")
    for result, (_, rows) in zip(summary["runs"], table[table["warm-up"] == 0].groupby("run #"), strict=True):
        assert (result["warmup"], len(rows)) == (60, 240)
        assert result["rmse"]["q"] == pytest.approx(np.sqrt(np.mean((rows["q"] - rows["q measured"]) ** 2)))
        assert result["rmse"]["q"] == pytest.approx(0.002, rel=0.2)
    np.testing.assert_allclose(table["q_ddot"], -4 * table["q"] - 0.3 * table["q_dot"], atol=1e-12)
    assert ["wide.csv" in note for note in summary["notes"] if "beyond" in note] == [True]
    assert (tmp_path / "prediction/prediction.png").read_bytes().startswith(b"\x89PNG")


def test_predict_runs_on_where_the_measurements_end(run_krl, model):
    log = swing().assign(u=0.0)
    log.loc[50:, "Q (cm)"] = np.nan
    log.to_csv("plan.csv", index=False)
    assert "no error to give" in run_krl("predict", model, "plan.csv", "--warmup", 50).out
    np.testing.assert_allclose(pd.read_csv("prediction/prediction.csv")["q"], swing()["Q (cm)"] / 100, atol=0.01)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--warmup 300", "Lower --warmup"),
        ("--column u=Q", "krl simulate"),
        ("--show q_dott", "q_dot"),
        ("--out fit --force", "would replace an input"),
    ],
)
def test_predict_names_a_mistake(run_krl, model, words, message):
    code, _, err = run_krl("predict", model, "log.csv", *words.split())
    assert code == 1
    assert message in err


def test_the_demo_finds_the_friction_and_replaces_only_its_own_files(run_krl, tmp_path, monkeypatch, unplotted):
    real, fits = fitting.fit, []
    monkeypatch.setattr(fitting, "fit", lambda *a, **k: fits[0] if fits else fits.append(real(*a, **k)) or fits[0])
    code, out, _ = run_krl("demo")
    assert code == 0
    assert "simulated, not measured" in out
    summary = json.loads((tmp_path / "krl-demo/summary.json").read_text())
    errors = summary["held_out_rmse"]
    assert errors["hybrid"]["q"] < 0.01 < 0.05 < errors["formula"]["q"]  # The noise is 0.004.
    assert summary["parameters"]["k"]["value"] == pytest.approx(14, rel=0.005)
    assert run_krl("predict", "krl-demo/system.toml", "krl-demo/log.csv").code == 0
    assert run_krl("demo").code == 0

    (tmp_path / "krl-demo/system.toml").write_text("# My own edits.")
    before = contents(tmp_path / "krl-demo")
    assert "system.toml" in run_krl("demo").err
    assert contents(tmp_path / "krl-demo") == before
    (tmp_path / "other").mkdir()
    (tmp_path / "other/summary.json").write_text("[]")
    assert "--force" in run_krl("demo", "--out", "other").err
