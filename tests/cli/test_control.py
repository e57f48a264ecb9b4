import json

import pandas as pd
import pytest
from PIL import Image

import krl_dynamics as krl

INLINE = ("--dt", 0.2, "--cost", "(q - 1)**2", "--limit", "u=-2,2")


def test_a_model_is_controlled_and_everything_is_written(run_krl, tmp_path):
    task = tmp_path / "task.toml"
    task.write_text('name = "<b>hold</b>"\ndt = 0.2\nsteps = 12\ncost = "q**2"\nlimits = { u = [-1, 1] }\n')
    arguments = "control", "spring", "--task", task, "--episodes", 2, "--out", tmp_path / "out", "--json"
    code, out, _ = run_krl(*arguments)
    summary, table = json.loads(out), pd.read_csv(tmp_path / "out/episodes.csv")
    assert code == 0 and table.groupby("reset seed")["step reward"].sum().tolist() == pytest.approx(summary["returns"])
    assert table.dropna()["step reward"].tolist() == pytest.approx((-(table.dropna()["q"] ** 2)).tolist())
    assert Image.open(tmp_path / "out/animation.gif").n_frames > 10
    assert "&lt;b&gt;hold" in (tmp_path / "out/report.html").read_text()
    assert "--force" in run_krl(*arguments).err


def test_options_alone_make_a_task_and_the_plant_may_differ(run_krl, tmp_path):
    krl.save(krl.Model(krl.load_system("spring").with_values({"k": 1.5})), tmp_path / "stiff.krl")
    options = "--controller", "lqr", "--episodes", 1, "--no-animate", "--plant", tmp_path / "stiff.krl"
    assert run_krl("control", "spring", *INLINE, *options, "--out", tmp_path).code == 0
    end = pd.read_csv(tmp_path / "episodes.csv").iloc[-2]
    assert end["q"] == pytest.approx(1, abs=1e-4) and end["u"] == pytest.approx(1.5 * end["q"], rel=1e-3)


def test_constraints_and_a_measured_input_reach_the_summary(run_krl, tmp_path):
    (tmp_path / "room.toml").write_text('inputs = ["w", "u"]\nrates = { x = "w + delay(u, 0.3) - x" }\n')
    (task := tmp_path / "task.toml").write_text(
        'dt = 0.2\ncost = "(x - 2)**2"\nmeasured = ["w"]\nsteps = 30\nstart.x = 2\n'
    )
    options = "--limit", "u=0,3", "--constraint", "x <= 1", "--budget", 0.1, "--episodes", 1, "--out", tmp_path / "out"
    code, out, _ = run_krl("control", tmp_path / "room.toml", "--task", task, *options)
    assert code == 0 and "no plan met x <= 1" in " ".join(out.split())
    assert pd.read_csv(tmp_path / "out/episodes.csv")["x"].iloc[-1] == pytest.approx(1, abs=1e-3)


def test_the_loop_learns_an_environment(run_krl, tmp_path):
    options = "--env", "KRL/Spring-v0", "--variable", "q=obs[0]", "--variable", "q_dot=obs[1]", "--residual", "none"
    more = "--rounds", 1, "--steps", 60, "--episodes", 1, "--no-animate", "--out", tmp_path, "--json"
    summary = json.loads(run_krl("control", "duffing", "--task", "spring", *options, *more).out)
    assert summary["data_steps"] == 60 and summary["mean_return"] > -6
    assert krl.load(tmp_path / "model.krl").values["k3"] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Say what to achieve"),
        ((*INLINE[:4], "--limit", "u=2"), "NAME=LOW,HIGH"),
        ((*INLINE[:4], "--limit", "u=2,-2"), "crossed"),
        ((*INLINE, "--controller", "pid"), "Unknown controller"),
        ((*INLINE, "--controller", "lqr", "--horizon", 1), "are for MPC"),
        ((*INLINE, "--steps", 10), "Add --env"),
        ((*INLINE, "--env", "Pendulum-v1"), "needs a --variable"),
        ((*INLINE, "--env", "Pendulm-v1", "--variable", "q=obs[0]"), "Did you mean: `Pendulum`"),
    ],
)
def test_bad_options_are_explained(run_krl, tmp_path, arguments, message):
    code, _, err = run_krl("control", "spring", *arguments, "--out", tmp_path)
    assert code == 1 and message in err and not list(tmp_path.iterdir())
