import json

import numpy as np
import pandas as pd
import pytest

import krl_dynamics as krl
from experiments.datasets import rigs


def test_a_log_gives_a_system_file_and_a_model(run_krl, tmp_path):
    run, out = rigs.pendulum({"quadratic": 0.05}, 0.08).record(0, 400), tmp_path / "why"
    pd.DataFrame({"time": run.t, "angle": run["q"]}).to_csv(tmp_path / "log.csv", index=False)
    words = ["explain", tmp_path / "log.csv", "--system", "pendulum", "--column", "q=angle", "--residual", "none"]
    code, printed, _ = run_krl(*words, "--term", "cogging=sin(9*q)", "--term", "q>=1", "-o", out)
    assert code == 0
    assert "The formula lacks: quadratic drag." in printed
    assert "Not needed, or already in the formula: sin(9*q), (q>=1)." in printed
    system = krl.load_system(out / "system.toml")
    assert system.parameters["c_drag"].value == pytest.approx(0.05, rel=0.1)
    assert krl.load(out / "model.krl").system == system
    assert json.loads((out / "summary.json").read_text())["terms"][0]["symbol"] == "c_drag"
    assert r"c_{\mathrm{drag}}" in (out / "formula.tex").read_text()
    assert "--force" in run_krl(*words, "-o", out).err


def test_a_table_gives_a_formula(run_krl, tmp_path):
    generator = np.random.default_rng(0)
    v = generator.uniform(1, 10, 80)
    pd.DataFrame({"v": v, "force": 2 * v + 0.3 * v**2 + generator.normal(0, 0.1, 80)}).to_csv(
        tmp_path / "a.csv", index=False
    )
    words = [
        "--target",
        "force",
        "--formula",
        "c*v",
        "-p",
        "c=1",
        "--residual",
        "kernel",
        "--json",
        "-o",
        tmp_path / "o",
    ]
    summary = json.loads(run_krl("explain", tmp_path / "a.csv", *words).out)
    assert summary["formulas"] == {"force": "c*v + a_v_2*v**2"}
    assert krl.load(tmp_path / "o" / "model.krl").predict({"v": [20.0]}).item() == pytest.approx(160, rel=0.01)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Give either --system"),
        (["--system", "pendulum", "--formula", "x"], "no use for --formula"),
        (["--target", "y", "--time", "t"], "no use for --time"),
        (["b.csv", "--target", "y"], "A table is one file"),
        (["--system", "pendulum", "--no-library"], "nothing to try"),
        (["--system", "pendulum", "--term", "a=q", "--term", "a=p"], "gives 'a' twice"),
        (["--system", "pendulum", "--term", "sin(qq)"], "unknown symbol 'qq'"),
    ],
)
def test_bad_options_are_refused_before_the_file_is_read(run_krl, tmp_path, words, message):
    code, _, err = run_krl("explain", "absent.csv", *words, "-o", tmp_path / "o")
    assert code == 1
    assert message in err
