"""A made-up arm as MJCF text, and logs of it under feedback from MuJoCo."""

import numpy as np

import krl_dynamics as krl

# Each joint's axis, its link's length [m], mass [kg] and radius [m], and its rotor's inertia [kg m²].
_LINKS = [
    ("0 0 1", 0.20, 5.0, 0.07, 0.30),
    ("0 1 0", 0.42, 6.0, 0.06, 0.30),
    ("0 1 0", 0.22, 3.0, 0.05, 0.15),
    ("0 0 1", 0.18, 2.0, 0.05, 0.05),
    ("0 1 0", 0.10, 1.5, 0.04, 0.05),
    ("0 0 1", 0.08, 0.8, 0.04, 0.03),
    ("1 0 0", 0.06, 0.4, 0.03, 0.03),
]
DAMPING = np.array([3.0, 4.0, 2.0, 0.8, 0.6, 0.4])  # [N m s/rad]
FRICTION = np.array([2.0, 3.0, 1.5, 0.6, 0.5, 0.3])  # [N m]
PAYLOAD = '<geom type="box" size="0.05 0.04 0.03" pos="0.05 -0.03 0.12" mass="2"/>'
PERIOD, SUBSTEPS = 0.002, 4  # Of the controller and the log [s].
NOISE = 1e-4  # [rad]


def arm(joints: int, loaded: bool = False) -> str:
    """The file. A `loaded` arm of six joints also has a payload, and viscous and dry friction."""
    bodies, offset = "", 0.0
    for j, (axis, length, mass, radius, rotor) in enumerate(_LINKS[:joints]):
        losses = f'damping="{DAMPING[j]}" frictionloss="{FRICTION[j]}"' if loaded else ""
        bodies += (
            f'<body name="link{j + 1}" pos="0 {0.04 * (j in (1, 2))} {offset}">'
            f'<joint name="q{j + 1}" axis="{axis}" armature="{rotor}" {losses}/>'
            f'<geom type="capsule" size="{radius}" fromto="0 0 0 0.02 0.01 {length}" mass="{mass}"/>'
        )
        offset = length
    numbers = range(1, joints + 1)
    return (
        f'<mujoco><option integrator="RK4" timestep="{PERIOD / SUBSTEPS}"><flag contact="disable"/></option>'
        f"<worldbody>{bodies}{PAYLOAD * loaded}{'</body>' * joints}</worldbody><actuator>"
        + "".join(f'<motor name="u{j}" joint="q{j}"/>' for j in numbers)
        + "</actuator><sensor>"
        + "".join(f'<jointpos name="angle{j}" joint="q{j}"/>' for j in numbers)
        + "</sensor></mujoco>"
    )


def tracking_log(seed: int, duration: float) -> krl.Run:
    """The loaded arm's noisy angles and its torques, as a PD controller on those angles follows a sum of sines."""
    import mujoco

    rng, model = np.random.default_rng(seed), mujoco.MjModel.from_xml_string(arm(6, loaded=True))
    data, t = mujoco.MjData(model), np.arange(round(duration / PERIOD)) * PERIOD
    rates, phases = 2 * np.pi * rng.uniform([0.1, 0.3, 0.7], [0.3, 0.7, 1.5], (6, 3)), rng.uniform(0, 7, (6, 3))
    targets = ([0.9, 0.4, 0.12] * np.sin(rates * t[:, None, None] + phases)).sum(-1) + np.array([0, 0.3, 0.8, 0, 0, 0])
    stiffness, drag = np.array([600, 900, 500, 100, 80, 40]), np.array([40, 60, 25, 4, 3, 1.5])
    data.qpos, angles, torques = targets[0], np.zeros((len(t), 6)), np.zeros((len(t), 6))
    for k, target in enumerate(targets):
        angles[k] = data.qpos + NOISE * rng.normal(size=6)
        speed = (angles[k] - angles[max(k - 3, 0)]) / (3 * PERIOD)
        data.ctrl = torques[k] = stiffness * (target - angles[k]) - drag * speed
        mujoco.mj_step(model, data, SUBSTEPS)
    columns = {f"{stem}{j + 1}": table[:, j] for stem, table in (("q", angles), ("u", torques)) for j in range(6)}
    return krl.Run(t, columns)
