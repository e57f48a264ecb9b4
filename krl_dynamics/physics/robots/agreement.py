"""A check that nothing in a robot file was dropped in silence: the system must accelerate as MuJoCo's model does."""

import mujoco
import numpy as np

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.graph import Program, constant
from krl_dynamics.base.graph.derivatives import directional
from krl_dynamics.base.graph.node import ordered, substitute
from krl_dynamics.physics.mechanics import Mechanics
from krl_dynamics.physics.robots.compiling import Robot
from krl_dynamics.physics.system import System

POSES = 4
TOLERANCE = 1e-5  # Of the forces that act, summed without their signs.
MASSLESS = 1e-13  # [kg] or [kg m²]


def check_agreement(system: System, robot: Robot) -> None:
    """Compare the forces that our accelerations need with those that act, at a few random states."""
    model, n, rng = robot.model, len(robot.joints), np.random.default_rng(0)
    coupling = np.array([[drive.ratio * (drive.leader == j) for j in robot.joints] for drive in robot.drives])
    model.actuator_delay[:] = 0
    model.actuator_actearly[:] = False
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    ours, data, mass = _accelerations(system), mujoco.MjData(model), np.zeros((model.nv, model.nv))
    values = [parameter.value for parameter in system.parameters.values()]
    for q, v, act, u in (
        np.split(row, np.cumsum([n, n, model.na]))
        for row in rng.uniform(-1, 1, (POSES, 2 * n + model.na + len(system.inputs)))
    ):
        data.qpos, data.qvel, data.act = coupling @ q + [drive.offset for drive in robot.drives], coupling @ v, act
        if robot.actuated:
            data.ctrl = u
        mujoco.mj_forward(model, data)
        mujoco.mj_fullM(model, data, mass)
        reduced, acting = coupling.T @ mass @ coupling, coupling.T @ data.qfrc_smooth + (0 if robot.actuated else u)
        if (own := np.diag(reduced)).min() < MASSLESS:
            name = system.coordinates[own.argmin()]
            raise FormulaError(f"The joint {name} moves nothing that has inertia. Give its link an <inertial>.")
        acceleration = ours(0, *q, *v, *act, *u, *values)
        size = np.abs(reduced) @ (1 + np.abs(acceleration)) + np.abs(acting)
        if len(
            wrong := np.flatnonzero(~(np.abs(reduced @ acceleration - acting) <= TOLERANCE * size + 1e-8 * size.max()))
        ):
            raise FormulaError(
                f"Something acts on the joint {system.coordinates[wrong[0]]} that cannot be simulated, such as a "
                "nonlinear spring or damper. Remove it from the file, and add it to the system's [forces]."
            )


def _accelerations(system: System) -> Program:
    """Of t, the coordinates, velocities, added states, inputs and parameters; with no dry friction and no delay."""
    mechanics, n = Mechanics(system), len(system.coordinates)
    x, velocities = mechanics.x, mechanics.flow[:n]
    forces = mechanics.evaluate_all([*system.forces.values()], dict(zip(system.velocities, velocities, strict=True)))
    plain = {node: constant(0) for node in ordered(forces) if node.op == "sign"}
    plain |= {delay.variable: mechanics.u[delay.source] for delay in mechanics.delays}
    pushes = [a + b for a, b in zip(mechanics.flow[n:], substitute(forces, plain), strict=False)]
    nodes = substitute(
        directional(velocities, x[: 2 * n], velocities + pushes), dict(zip(x, mechanics.chart, strict=True))
    )
    return Program([mechanics.t, *x, *mechanics.u[: len(system.inputs)], *mechanics.theta], nodes)
