"""`krl systems`, `krl simulate` and `krl energy`, as a user runs them."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import krl_dynamics as krl

BALL = 'name = "<b>$ball$"\ncoordinates = ["y"]\nmomenta = ["p"]\nhamiltonian = "p^2/2 + 9.81*y"\n'


@pytest.fixture
def krl_json(run_krl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(words):
        code, out, err = run_krl(*shlex.split(words), "--json")
        assert (code, err) == (0, "")
        return json.loads(out)

    return run


def write_log():
    """A spring with drag 0.2, pushed from rest by a unit force."""
    t, w = np.linspace(0, 30, 601), np.sqrt(0.99)
    q = 1 - np.exp(-0.1 * t) * (np.cos(w * t) + 0.1 / w * np.sin(w * t))
    pd.DataFrame({"time": t, "Q": q, "u": 1.0, "other": t**2}).to_csv("log.csv", index=False)
    return q


def test_systems_are_listed_and_a_printed_one_loads(run_krl, krl_json):
    assert {"acrobot", "fput", "lotka_volterra"} <= {entry["name"] for entry in krl_json("systems")}
    assert "linked_pendulum[:N]" in run_krl("systems").out
    Path("mine.toml").write_text(run_krl("systems", "fput:4").out)
    assert krl.load_system("mine.toml") == krl.load_system("fput", size=4) == krl.System(**krl_json("systems fput:4"))


def test_a_driven_spring_matches_its_closed_form_at_the_times_asked(krl_json):
    krl_json("simulate spring --start q=0 --set k=4 --input u=sin(t) --samples 11 --show=-2*q")
    table, t = pd.read_csv("simulation/rollout.csv"), np.arange(11)
    assert table["t"].to_numpy() == pytest.approx(t)
    assert table["q"].to_numpy() == pytest.approx((np.sin(t) - np.sin(2 * t) / 2) / 3, abs=1e-5)
    assert table["'-2*q"].to_numpy() == pytest.approx(-2 * table["q"].to_numpy())


def test_several_runs_each_end_at_their_event_and_names_stay_text(krl_json):
    Path("ball.toml").write_text(BALL)
    summary = krl_json("simulate ball.toml --start y_dot=5:7:3 --stop y --animate --speed 5")
    landings = 2 * np.array([5, 6, 7]) / 9.81
    assert summary["event_t"] == pytest.approx(landings)
    assert pd.read_csv("simulation/rollout.csv").groupby("run #")["t"].max().to_numpy() == pytest.approx(landings)
    assert "<b>" not in Path("simulation/report.html").read_text(encoding="utf-8")
    assert Path("simulation/animation.gif").read_bytes().startswith(b"GIF89a")


def test_a_section_at_one_energy(krl_json):
    summary = krl_json("simulate henon_heiles --start y=0,0.1 --energy px=0.1 --duration 30 --samples 50 --section x")
    table = pd.read_csv("simulation/section.csv")
    assert len(table) == summary["crossings"] == 8 and (table["px"] > 0).all()
    energy = (table["px"] ** 2 + table["py"] ** 2 + table["y"] ** 2) / 2 - table["y"] ** 3 / 3
    assert energy.to_numpy() == pytest.approx(0.1)


def test_a_log_gives_a_saved_model_its_inputs_and_its_start(krl_json):
    q = write_log()
    Path("fit").mkdir()
    krl.save(krl.Model(krl.load_system("spring").with_values({"c": 0.2}), "force"), "fit/model.krl")
    summary = krl_json("simulate fit log.csv --between 5 30")
    assert pd.read_csv("simulation/rollout.csv")["q"].to_numpy() == pytest.approx(q[100:], abs=1e-4)
    assert "Columns left unused: other." in summary["notes"]


def test_a_measured_log_is_audited_and_one_of_inputs_is_simulated(krl_json):
    q = write_log()
    (measured,) = krl_json("energy spring log.csv --set c=0.2")["runs"]
    assert list(pd.read_csv("energy/energy.csv"))[-2] == "unexplained"
    (simulated,) = krl_json("energy spring log.csv --column u=u --start q=0 --set c=0.2 --force")["runs"]
    assert [measured["input_work"], simulated["input_work"]] == pytest.approx([q[-1]] * 2, abs=1e-3)
    assert abs(measured["unexplained"]) < 1e-3 and abs(simulated["integrator_error"]) < 1e-7


def test_invariants_and_methods_are_reported(krl_json):
    summary = krl_json("energy kepler --duration 100 --method verlet --dt 0.03 --invariant angular_momentum --compare")
    drift = summary["runs"][0]["drift"]
    assert drift["angular_momentum"]["worst"] < 1e-13 and drift["energy"]["growth"] == pytest.approx(1, abs=0.05)
    growth = {trial["method"]: trial["growth"] for trial in summary["equal_cost"]}
    assert growth["gauss4"] < 2 < growth["rk4"]
    assert len(pd.read_csv("energy/methods.csv")) == 30


def test_a_system_at_rest_has_a_report_too(krl_json):
    assert krl_json("energy spring --start q=0 --against rk4")["runs"][0]["remainder_share"] == 0


def test_dry_friction_stops_a_spring_where_theory_says(krl_json):
    system = krl.load_system("spring").replace(forces={"q": "-0.15*sign(q_dot)"})
    Path("dry.toml").write_text(system.to_toml())
    # Each half swing is 0.3 shorter than the one before.
    assert krl_json("simulate dry.toml --duration 12")["end"]["q"] == pytest.approx(-0.1, abs=1e-3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("systems pendulm", "Did you mean 'pendulum'"),
        ("simulate spring --start qq=1", "Unknown start variable 'qq'. Did you mean 'q'"),
        ("simulate spring --set kk=1", "Unknown parameter 'kk'"),
        ("simulate spring --input v=1", "Unknown input 'v'"),
        ("simulate spring --start q=1:2", "first:last:count"),
        ("simulate spring --start q=1,5 --set k=1,2,3", "differ in length"),
        ("simulate spring --samples 1", "--samples must be from 2"),
        ("simulate spring --duration -1", "--duration must be one finite number above zero"),
        ("simulate spring --speed 2", "Add --animate"),
        ("simulate spring --stop q --direction left", "Unknown direction 'left'"),
        ("simulate spring --section z", "In --section, 'z': unknown symbol"),
        ("simulate spring --column u=a", "are for a log"),
        ("simulate spring log.csv --duration 3", "A log sets the times"),
        ("simulate spring log.csv --input u=t", "The log gives u"),
        ("simulate spring log.csv --column qq=Q", "Unknown variable 'qq'"),
        ("simulate kepler log.csv", "as in --column x=COLUMN"),
        ("simulate henon_heiles --start y=3 --dt 0.01", "check the formula there.\n"),
        ("energy cascaded_tanks", "has no energy"),
        ("energy lotka_volterra --start prey=1", "not finite at the start"),
        ("energy spring log.csv --dt 1 --compare", "Leave out --dt, --compare"),
    ],
)
def test_a_mistake_gets_its_remedy_and_writes_nothing(run_krl, krl_json, words, message):
    write_log()
    code, _, err = run_krl(*words.split())
    assert code == 1 and message in err
    assert [path.name for path in Path().iterdir()] == ["log.csv"]


def test_a_motion_that_no_step_follows_is_refused(run_krl, krl_json):
    assert "check the formula for a singularity" in run_krl("simulate", "kepler", "--start", "x=1").err
    assert "a division by zero" in run_krl("simulate", "kepler", "--start", "py=1").err


def test_earlier_results_are_kept(run_krl, krl_json):
    Path("energy").mkdir()
    Path("energy/energy.csv").write_text("mine")
    assert "--force" in run_krl("energy", "spring").err and Path("energy/energy.csv").read_text() == "mine"
