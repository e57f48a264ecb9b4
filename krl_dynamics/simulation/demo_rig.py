"""The demo's simulated rig: a pendulum with friction, and a textbook formula that has none."""

import numpy as np

from krl_dynamics.data.run import Run
from krl_dynamics.dynamics.model import Model
from krl_dynamics.physics.system import System
from krl_dynamics.simulation.rollout import rollout

STIFFNESS = 14.0  # [1/s^2]
FRICTION = "-0.12*tanh(q_dot/0.3) - 0.02*q_dot*abs(q_dot)"  # A dry bearing, and the air.
NOISE = 0.004  # [rad]


def formula() -> System:
    """What the fit is given: no friction, and a poor guess of the stiffness."""
    return System(
        name="simulated pendulum",
        coordinates=["q"],
        momenta=["p"],
        angles=["q"],
        hamiltonian="p**2/2 + k*(1 - cos(q))",
        parameters={"k": {"value": 9.81, "min": 0, "unit": "1/s^2"}},
        start={"q": 2.0},
    )


def measure(seed: int) -> Run:
    """The rig's noisy angle over 40 s at 50 Hz, let go from rest."""
    rig = Model(formula().replace(forces={"q": FRICTION}).with_values({"k": STIFFNESS}))
    t = np.arange(2001) / 50
    angle = rollout(rig, rig.state(**rig.system.start), t, method="rk4", dt=0.002).x[:, 0].numpy()
    return Run(t, {"q": (angle + np.random.default_rng(seed).normal(0, NOISE, len(t))).round(5)}, units={"q": "rad"})
