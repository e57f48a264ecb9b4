"""Plants and loops that several files of tests share."""

import krl_envs
import numpy as np

import krl_dynamics as krl

HEATER = krl.System(
    inputs=["u"],
    rates={"T": "(20 - T + K*delay(u, theta) + load*(t > 300))/tau", "S": "(T - S)/lag"},
    rest={"S": "T"},
    sensors={"T": "S"},
    parameters={"K": 80, "tau": 80, "lag": 8, "theta": 6.5, "load": 0},
)
HOLD = krl.Task(2, "(T - 60)^2 + 10*u_dot^2", {"u": (0, 1)}, noise={"T": 0.05}, start={"T": 20}, steps=400)
# x' = −x + u + w, where w is measured.
ROOM = krl.System(inputs=["w", "u"], rates={"x": "-x + u + delay(w, lag)"}, parameters={"lag": 0})


def heater(**values):
    return krl.Model(HEATER.with_values(values))


def balanced(angles, dt):
    """Whether, for the last two seconds, an angle from upright stayed where the motors here can hold it still.

    That is within asin(0.4). A pendulum that is left alone leaves that range sooner, unless it all but stands on end.
    """
    return bool(np.all(np.cos(np.asarray(angles)[-round(2 / dt) :]) > (1 - 0.4**2) ** 0.5))


def loop(controller, plant, seed=0, tamper=lambda k, reading: reading, **options):
    """The true states, the inputs and the statuses of one episode through `step`."""
    env, rows = krl_envs.ModelEnv(plant, controller.task, normalize=False), []
    reading = env.reset(seed=seed)[0].astype(float)
    controller.reset()
    for k in range(controller.task.steps):
        u = controller.step(tamper(k, reading), **options)
        reading = env.step(u if env.task.actions == {} else env.action_for(u))[0].astype(float)
        rows.append((env.state, u, controller.status))
    x, u, statuses = zip(*rows, strict=True)
    return np.array(x), np.array(u), statuses
