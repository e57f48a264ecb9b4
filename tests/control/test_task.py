import pickle

import numpy as np
import pytest

import krl_dynamics as krl
from krl_dynamics.control.problem import Problem
from krl_dynamics.control.tasks import task_names

PLAIN = {"dt": 0.1, "cost": "q**2", "limits": {"u": (-1, 1)}}


def test_a_file_and_keywords_give_the_same_task(tmp_path):
    file = tmp_path / "hold.toml"
    file.write_text(
        'dt = 0.1\ncost = "q**2"\nlimits = { u = [-1, 1] }\ndelay = 2\n[start]\nq = [0, 1]\nq_dot = { std = 0.1 }\n'
    )
    task = krl.Task(**PLAIN, name="hold", delay=2, start={"q": np.array([0, 1]), "q_dot": {"std": 0.1}})
    assert krl.load_task(file) == task == krl.Task(**task.to_dict()) == pickle.loads(pickle.dumps(task))
    assert task.replace(delay=0) != task


@pytest.mark.parametrize("name", task_names())
def test_each_built_in_task_fits_its_system(name):
    problem = Problem(krl.Model(name), name)
    assert (problem.low < 0).all() and (problem.high > 0).all()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"limits": {"u": (2, -2)}}, "limits on 'u' are crossed"),
        ({"limits": {"u": (0, np.inf)}}, "limits.u.1: Input should be a finite number"),
        ({"dt": 0}, "dt: Input should be greater than 0"),
        ({"dt": np.nan}, "dt: Input should be a finite"),
        ({"cost": None}, "cost: Field required"),
        ({"cost": "q**"}, "syntax is wrong"),
        ({"delay": 10**6}, "delay: Input should be less than or equal to 200"),
        ({"constraints": ["q <"]}, "syntax is wrong"),
        ({"constraints": 3}, "constraints: Input should be a valid tuple"),
        ({"measured": ["u"]}, "Remove its limits"),
        ({"step": 5}, "Did you mean 'steps'"),
        ({"start": {"q": (1, 0)}}, "start.q is"),
        ({"start": {"q": "left"}}, "Give a number, a range"),
        ({"randomize": {"k": {"mean": 1}}}, "std: Field required"),
        ({"termination_cost": 1}, "no termination"),
        ({"actions": {"u": [-2, 2]}}, "beyond its limits"),
        ({"actions": {"v": [0, 1]}}, "none for 'u'"),
        ({"actions": {"u": [-1, 1]}, "rate_limits": {"u": 1}}, "both discrete actions and rate limits"),
        ({"actions": {"u": np.linspace(-1, 1, 10_001).tolist()}}, "over 10,000 discrete actions"),
    ],
)
def test_a_faulty_task_is_refused(fields, message):
    with pytest.raises(krl.KRLError, match=message):
        krl.Task(**{**PLAIN, **fields})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cost": "qdot**2"}, "unknown symbol 'qdot'. Did you mean 'q_dot'"),
        ({"limits": {"v": (0, 1)}}, "Unknown input 'v'"),
        ({"limits": {}}, "no limits for the input 'u'"),
        ({"measured": ["w"]}, "Unknown input 'w'"),
        ({"process_noise": {"q_dot": 1}}, "Unknown state with process noise"),
        ({"constraints": ["x < 1"]}, "unknown symbol 'x'"),
        ({"start": {"speed": 1}}, "Unknown start variable"),
        ({"start": {"p": 1, "q_dot": 1}}, "each settles the other"),
        ({"randomize": {"kk": (1, 2)}}, "Did you mean 'k'"),
        ({"randomize": {"k": (-1, 2)}}, "beyond its bounds"),
        ({"noise": {"p": 0.1}}, "Unknown noisy observation or variable 'p'"),
        ({"reference": {"k": "1"}}, "name of one of the system's variables"),
        ({"reference": {"r": "q"}}, "unknown symbol 'q'"),
    ],
)
def test_a_task_that_does_not_fit_the_model_is_refused(fields, message):
    with pytest.raises(krl.KRLError, match=message):
        krl.MPC(krl.Model("spring"), krl.Task(**{**PLAIN, **fields}))


def test_wrong_kinds_of_model_and_task_are_refused():
    with pytest.raises(krl.KRLError, match="no inputs to control"):
        krl.MPC(krl.Model("kepler"), "spring")
    with pytest.raises(krl.KRLError, match="Expected a Model"):
        krl.MPC(krl.load_system("spring"), "spring")
    with pytest.raises(krl.KRLError, match="Did you mean 'pendulum'"):
        krl.load_task("pendulm")
    with pytest.raises(krl.KRLError, match="Expected a Task"):
        krl.load_task(PLAIN)
