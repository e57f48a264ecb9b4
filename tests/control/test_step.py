"""`step`: from readings to inputs, on plants that differ from the model."""

import copy
import pickle

import krl_envs
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_are

import krl_dynamics as krl
from tests.control.rigs import HEATER, HOLD, ROOM, balanced, heater, loop

PENDULUM = krl.Model("pendulum")
ANGLE = krl.load_task("pendulum").replace(observations=["cos(q)", "sin(q)"], noise={"q": 0.002})


@pytest.mark.parametrize("make", [krl.MPC, krl.LQR])
@pytest.mark.parametrize("gain", [0.8, 1.2])
def test_a_wrong_gain_and_a_load_leave_less_offset_than_the_sensor_s_noise(make, gain):
    controller = make(heater(), HOLD)
    x, _, _ = loop(controller, heater(K=80 * gain, load=-8))
    assert abs(x[-100:, 0].mean() - 60) < 0.05
    assert controller.observer.gains["u"] == pytest.approx(gain, abs=4 * controller.observer.gain_deviations[0])
    assert abs(controller.observer.gains["u"] - gain) < abs(1 - gain) / 2  # It is nearer to the plant than the model.


@pytest.mark.parametrize("make", [krl.MPC, krl.LQR, krl.SwingUp])
def test_a_steady_torque_does_not_tilt_the_pendulum(make):
    plant = krl.Model(PENDULUM.system.replace(forces={"q": "b*u - c*q_dot + 0.6"}))
    task = ANGLE.replace(cost="wrap(q - pi)^2 + 0.1*q_dot^2 + 1e-5*u_dot^2", start={"q": 3.0})
    controller = make(PENDULUM, task)
    x, u, _ = loop(controller, plant)
    # The tilt is under the sensor's noise, and so is the torque that it takes.
    assert abs(x[-50:, 0].mean() - np.pi) < 0.002 and u[-50:].mean() == pytest.approx(-0.6, abs=9.81 * 0.002)


@pytest.mark.parametrize("make", [krl.MPC, krl.LQR])
def test_two_coupled_nonlinear_tanks_both_reach_a_new_set_point(make):
    rates = {"a": "p - k*sqrt(a)", "b": "r + k*sqrt(a) - sqrt(b) - leak"}
    tanks = krl.System(inputs=["p", "r"], rates=rates, parameters={"k": 0.5, "leak": 0})
    cost, limits = "(a - level)^2 + (b - 2)^2 + p_dot^2 + r_dot^2", {"p": (0, 2), "r": (0, 2)}
    task = krl.Task(0.5, cost, limits, reference={"level": "1"}, observations=["a", "b"], start={"a": 1, "b": 1})
    x, _, _ = loop(
        make(krl.Model(tanks), task), krl.Model(tanks.with_values({"k": 0.6, "leak": 0.2})), reference={"level": 3}
    )
    assert x[-1] == pytest.approx([3, 2], abs=1e-3)


def test_a_regulator_corrects_for_a_residual_that_is_the_user_s_own_module():
    module = torch.nn.Linear(3, 2)
    module.weight.data[:], module.bias.data[:] = 0, torch.tensor([0, 0.3])
    task = krl.Task(0.2, "(q - 0.5)^2 + 0.01*u_dot^2", {"u": (-2, 2)}, start={"q": 0.5}, steps=100)
    x, _, _ = loop(krl.LQR(krl.Model("spring", module), task), krl.Model("spring"))
    assert x[-1, 0] == pytest.approx(0.5, abs=1e-3)


def test_a_set_point_is_on_the_reading_where_the_sensor_holds_part_of_the_response():
    # The heater's own transfer function, split into partial fractions, as a fit may find it.
    rates = {"T": "(20 - T + 80*80/72*delay(u, 6.5))/80", "slow": "(delay(u, 6.5) - slow)/8"}
    system = krl.System(inputs=["u"], rates=rates, rest={"slow": "u"}, sensors={"T": "T - 80*8/72*slow"})
    x, _, _ = loop(krl.LQR(krl.Model(system), HOLD.replace(steps=200)), heater())
    assert abs(x[-50:, 0].mean() - 60) < 0.05


def test_a_limit_looks_through_the_lag_of_a_sensor_that_also_holds_a_part_of_the_input():
    rates = {**HEATER.to_dict()["rates"], "slow": "(u - slow)/30"}
    system = HEATER.replace(rates=rates, rest={"S": "T", "slow": "u"}, sensors={"T": "S + 0.1*slow"})
    x, _, _ = loop(krl.MPC(krl.Model(system), HOLD.replace(constraints=["T <= 61"], steps=100)), heater())
    assert 60 - 4 * HOLD.noise["T"] < x[:, 0].max() < 61


def test_with_known_noise_and_a_right_model_the_filter_is_the_kalman_filter():
    task = krl.Task(0.1, "x^2", {"u": (-1, 1)}, noise={"x": 0.2}, process_noise={"x": 0.5})
    observer = krl.Observer(
        krl.Model(krl.System(inputs=["u"], rates={"x": "u - x"})), task, disturbance=1e-6, disturbed=[]
    )
    for k in range(60):
        observer.update([0.0], [0.0] if k else None)
    a = np.exp(-0.1)
    before = solve_discrete_are([[a]], [[1]], [[0.25 * (1 - a * a) / 2]], [[0.04]]).item()
    assert observer.covariance.item() == pytest.approx(1 / (1 / before + 1 / 0.04), rel=2e-3)  # Q is to second order.


def test_the_fit_s_noise_levels_are_used_unless_others_are_given():
    model = heater()
    model.sensor_noise, model.process_noise = {"T": 0.3}, {"T": 0.02}
    task = HOLD.replace(noise={}, observations=["2*T"])
    own, other = krl.MPC(model, task).observer, krl.LQR(model, task, noise=0.1, process_noise={"T": 0.5}).observer
    assert own.tuning.variance == pytest.approx([0.36]) and own.tuning.known[:2] == pytest.approx([4e-4, 0])
    assert other.tuning.variance == pytest.approx([0.01]) and other.tuning.known[0] == 0.25


def test_missing_and_wild_readings_are_named_and_do_not_upset_the_loop():
    faults = {100: np.nan, 101: np.inf, 110: 1e300, 120: -999, 121: -999, 122: -999, 130: 75}
    controller = krl.MPC(heater(), HOLD.replace(steps=150))
    x, _, statuses = loop(controller, heater(), tamper=lambda k, y: [faults[k]] if k in faults else y)
    assert [k for k, status in enumerate(statuses) if status.missing == ("T",)] == [100]
    assert [k for k, status in enumerate(statuses) if status.rejected == ("T",)] == list(faults)[1:]
    assert np.abs(x[90:, 0] - 60).max() < 4 * HOLD.noise["T"] and "rejected: T" in str(statuses[130])


@pytest.mark.parametrize("code", [-999, 0, 85])
def test_a_sensor_that_is_stuck_at_a_fault_code_is_never_believed(code):
    controller = krl.LQR(heater(), HOLD)
    x, _, statuses = loop(controller, heater(), tamper=lambda k, y: [code] if 100 <= k < 350 else y)
    assert [k for k, status in enumerate(statuses) if status.rejected] == list(range(100, 350))
    assert np.abs(x[90:, 0] - 60).max() < 4 * HOLD.noise["T"] and not any(status.blind for status in statuses)


def test_a_steady_reading_overrules_an_estimate_that_was_never_confirmed():
    observer = krl.Observer(heater(), HOLD)
    assert [observer.update([y], [0])[0] for y in (500, 20, 20, 20, 20)][-1] == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize("fault", [lambda k, y: y + 1e5 * (k == 0), lambda k, y: y + 30 * (k < 40)])
def test_a_wild_first_reading_or_a_real_jump_is_overcome(fault):
    x, _, _ = loop(krl.LQR(heater(), HOLD.replace(steps=250)), heater(), tamper=fault)
    assert abs(x[-30:, 0].mean() - 60) < 0.05


def test_with_no_reading_yet_the_input_is_held():
    controller = krl.LQR(heater(), HOLD)
    controller.reset(u=[0.4])
    assert controller.step({}) == [0.4] and controller.status.blind and controller.status.missing == ("T",)
    assert controller.step({"T": 52}) > 0.4 and not controller.status.blind


@pytest.fixture(scope="module")
def controllers():
    task = ANGLE.replace(limits={"u": (-1.5, 4)})
    limited = krl.MPC(PENDULUM, task.replace(constraints=["abs(q_dot) <= 3"]))
    return [
        limited,
        krl.MPC(PENDULUM, task, search=False),
        krl.LQR(PENDULUM, task, track=["k"]),
        krl.SwingUp(PENDULUM, task),
    ]


@pytest.mark.filterwarnings("error")
@settings(max_examples=60)
@given(reading=st.lists(st.floats(), min_size=2, max_size=2))
def test_any_reading_gives_an_input_within_the_limits(controllers, reading):
    for controller in controllers:
        assert -1.5 <= controller.step(reading)[0] <= 4


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_carries_on_alike_and_apart(controllers, duplicate):
    readings = [[np.cos(q), np.sin(q)] for q in np.linspace(2.9, 3.1, 6)]
    for controller in controllers:
        controller.reset()
        [controller.step(reading) for reading in readings[:3]]
        twin = duplicate(controller)
        ours, theirs = ([each.step(reading) for reading in readings[3:]] for each in (controller, twin))
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("make", [krl.MPC, krl.LQR])
def test_a_tracked_parameter_follows_the_plant(make):
    drifting = HEATER.replace(
        rates={**HEATER.to_dict()["rates"], "T": "(20 - T + (K + 30*(t > 300))*delay(u, theta))/tau"}
    )
    controller = make(heater(), HOLD, track=["K"])
    x, _, _ = loop(controller, krl.Model(drifting))
    assert controller.observer.values["K"] == pytest.approx(110, rel=0.01) and controller.observer.disturbances == {}
    assert abs(x[-100:, 0].mean() - 60) < 0.05


def test_a_stiffness_is_tracked_through_a_swing_and_the_gain_follows():
    task = krl.load_task("spring").replace(noise={"q": 0.001}, observations=["q"])
    plant, controller = (
        krl.Model(krl.load_system("spring").with_values({"k": 1.8})),
        krl.LQR(krl.Model("spring"), task, track="k"),
    )
    loop(controller, plant)
    assert controller.observer.values["k"] == pytest.approx(1.8, rel=0.02)
    assert controller.gain == pytest.approx(krl.LQR(plant, task).gain, rel=0.02)


@pytest.mark.parametrize("make", [krl.MPC, krl.LQR])
def test_a_running_controller_follows_values_that_are_assigned(make):
    model = heater()
    controller = make(model, HOLD)
    model.values["K"] = 100
    controller.reset(u=[0.4])
    assert controller.act([60]) == pytest.approx([0.4], abs=1e-5)
    model.values["theta"] = 20
    with pytest.raises(krl.KRLError, match="dead time has changed"):
        controller.act([60])


def test_a_tracked_parameter_carries_on_from_a_value_that_is_assigned():
    model = heater()
    controller = krl.MPC(model, HOLD, track=["K"])
    controller.step([20])
    model.values["K"] = 100
    controller.step([20])
    assert controller.observer.values["K"] == pytest.approx(100)


def test_a_wild_measured_input_is_named_and_held_and_a_real_step_is_believed():
    controller = krl.LQR(krl.Model(ROOM), krl.Task(0.2, "x^2", {"u": (-2, 2)}, measured="w"), R=1e-3)
    assert controller.observer.leaps == pytest.approx([8])  # w acts as u does, whose range is 4.
    for w in (0.7, -999, 1e30, np.inf, 0.7):
        assert controller.step([0, w]) == pytest.approx([-0.7], abs=1e-5)
        assert controller.status.rejected == ("w",) * (w != 0.7)
    assert controller.step([0, -1.5]) == pytest.approx([1.5], abs=1e-5)
    assert all(controller.step([0, -999]) == pytest.approx([1.5], abs=1e-5) for _ in range(30))  # It is stuck.
    controller.step([0, -1.5])
    assert [controller.step([np.nan, w])[0] < 0 for w in (20, 20.1, 20)] == [False, False, True]  # The gate doubles.
    controller.reset()
    [controller.step([np.nan, w]) for w in (-999, -999, 20, 20)]
    assert not controller.status.rejected  # A code that came first does not shut out a steady reading.


@pytest.mark.parametrize("make", [krl.MPC, krl.LQR])
def test_the_estimate_survives_a_state_at_which_the_model_has_no_slope(make):
    tank = krl.Model(krl.System(inputs=["u"], rates={"h": "u - sqrt(h)"}))
    controller = make(tank, krl.Task(0.1, "(h - 1)^2", {"u": (0, 2)}, start={"h": 0}, delay=1))
    for _ in range(2):
        assert controller.step([0]) == pytest.approx([2]) and not controller.status.blind


@pytest.mark.parametrize("make", [krl.MPC, krl.LQR])
@pytest.mark.parametrize("load", [3, -3])
def test_a_load_that_is_too_large_is_resisted_at_full_force(make, load):
    task = krl.Task(0.2, "x^2 + 0.001*u_dot^2", {"u": (-2, 2)}, measured=["w"], reference={"w": f"{load}*(t > 1)"})
    (episode,) = krl.play(make(krl.Model(ROOM), task.replace(start={"x": 0}, steps=40)))
    assert episode.u[7:, 1] == pytest.approx(-2 * np.sign(load))


def test_a_measured_input_may_be_read_or_given_and_is_held():
    task = krl.Task(0.2, "x^2", {"u": (-2, 2)}, measured=["w"])
    controller = krl.LQR(krl.Model(ROOM), task, R=1e-3)
    for call in (
        lambda: controller.step([0, 0.7]),
        lambda: controller.step({"x": 0, "w": 0.7}),
        lambda: controller.step([0], reference={"w": 0.7}),
        lambda: controller.act([0], reference={"w": lambda t: 0.7}),
    ):
        controller.reset()
        assert call() == pytest.approx([-0.7], abs=1e-5) and controller.act([0]) == pytest.approx([-0.7], abs=1e-5)
    assert krl.LQR(krl.Model(ROOM), task.replace(observations=["x"])).step([0, 0.7]) == pytest.approx([-0.7], abs=1e-5)
    controller.reset()
    with pytest.raises(krl.KRLError, match="measured input 'w' has no value"):
        controller.act([0])


@pytest.mark.parametrize("lag", [0, 0.6])
def test_a_preview_cancels_a_measured_input_despite_a_delay(lag):
    task = krl.Task(
        0.2, "x^2", {"u": (-2, 2)}, measured=["w"], reference={"w": "t > 1.1"}, delay=2, start={"x": 0}, steps=30
    )
    (episode,) = krl.play(krl.MPC(krl.Model(ROOM.with_values({"lag": lag})), task))
    assert np.abs(episode.x).max() < 1e-5 and episode.u[-1] == pytest.approx([1, -1], abs=1e-4)


def test_an_agent_reads_its_reference_from_the_observation():
    import krl_envs

    task = krl.Task(0.2, "(q - goal)^2 + 0.001*u_dot^2", {"u": (-2, 2)}, reference={"goal": "0"}, steps=60)
    env = krl_envs.ModelEnv("spring", task.replace(reference={"goal": "0.8"}))
    (episode,) = krl.Agent(krl.MPC(krl.Model("spring"), task), env, {"q": "obs[0]", "goal": "obs[2]"}).play()
    assert episode.x[-1, 0] == pytest.approx(0.8, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"disturbed": ["T", "S"]}, "disturbance on 'S' cannot be observed"),
        ({"disturbed": ["TT"]}, "Unknown disturbed state"),
        ({"track": ["theta"]}, "sets a dead time"),
        ({"track": ["KK"]}, "Did you mean 'K'"),
        ({"process_noise": {"T": -1}}, "process noise of T"),
        ({"process_noise": 0.1}, "a number for each state"),
        ({"trak": ["K"]}, "Did you mean 'track'"),
        ({"budget": 0}, "budget must be"),
        ({"search": "yes"}, "search must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(krl.KRLError, match=message):
        krl.MPC(heater(), HOLD, **options)


@pytest.mark.parametrize("friction", ["sign(v)", "tanh(v/0.01)"])
@pytest.mark.parametrize("effort", ["1e-5*u_dot^2", "0.01*u^2"])
def test_a_regulator_overcomes_dry_friction_and_does_not_count_on_it_as_damping(friction, effort):
    rough, smooth = (
        krl.Model(krl.System(inputs=["u"], rates={"x": "v", "v": f"u - v - {size}*{friction}"})) for size in (0.5, 0)
    )
    task = krl.Task(0.05, f"(x - 1)^2 + {effort}", {"u": (-3, 3)}, start={"x": 0}, steps=150, observations=["x"])
    controller = krl.LQR(rough, task)
    assert controller.gain == pytest.approx(krl.LQR(smooth, task).gain, rel=1e-6)
    band = 0.5 / controller.gain[0, 0] * (1 + controller.gain[0, 2:].sum())  # Within it, the gain alone would stall.
    # The 5% that is not cancelled stalls it within a twentieth of that, and the push ramps up over as much again.
    assert np.abs(krl.play(controller)[0].x[100:, 0] - 1).max() < band / 10


def test_a_model_with_dry_friction_still_catches_the_pendulum():
    plant, task = krl_envs.make_model("pendulum", effects=True), krl.load_task("pendulum")
    rough = krl.Model(plant.system.replace(forces={"q": "u - 0.8*sign(q_dot)"}))
    controller = krl.MPC(rough, task, effort=1)
    for episode in krl.play(controller, plant, range(3)):
        assert balanced(episode.x[:, 0] - np.pi, task.dt)


def test_a_dry_friction_of_zero_leaves_the_plans_regulator_as_it_is():
    plain, task = krl.Model("cartpole"), krl.load_task("cartpole")
    forces = plain.system.to_dict()["forces"]
    forces = {name: f"{force} - idle*sign({name}_dot)" for name, force in forces.items()}
    idle = krl.Model(plain.system.replace(forces=forces, parameters={**plain.system.parameters, "idle": 0.0}))
    first, second = (krl.MPC(model, task, effort=1)._planner._guide.anchor for model in (plain, idle))
    assert second == pytest.approx(first, rel=1e-4)
