"""A compiled robot as the fields of a system: a link for each joint, with the bodies that are fixed to it merged in."""

from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from krl_dynamics.physics.robots.compiling import Robot
from krl_dynamics.physics.robots.joints import Joints
from krl_dynamics.physics.robots.names import Names
from krl_dynamics.physics.robots.view import drawing_of

_PLACE = ("{}_x", "{}_y", "{}_z")
_GYRATION = ("xx", "yx", "yy", "zx", "zy", "zz")


def fields_of(robot: Robot) -> dict[str, Any]:
    """All the fields but the labels."""
    model, names = robot.model, Names()
    joints, data = Joints(robot, names), mujoco.MjData(model)
    fields = joints.fields()
    data.qpos[:] = [drive.offset for drive in robot.drives]  # With every coordinate at zero.
    mujoco.mj_kinematics(model, data)
    carriers = _carriers(model)
    frames = _Frames(model, data)
    links, parameters = list[dict[str, Any]](), dict[str, Any]()
    for j, drive in enumerate(robot.drives):
        body = model.jnt_bodyid[j]
        parent = j - 1 if j > model.body_jntadr[body] else carriers[model.body_parentid[body]]
        link: dict[str, Any] = {
            "name": names.new(robot.name("body", body) if carriers[body] == j else joints.names[j], forms=["link {}"]),
            "parent": "" if parent < 0 else links[parent]["name"],
            "joint": joints.names[drive.leader],
            "ratio": drive.ratio,
            "type": "hinge" if model.jnt_type[j] == mujoco.mjtJoint.mjJNT_HINGE else "slide",
            "axis": _tidy(frames.rotations[j].T @ data.xaxis[j]),
            "position": _tidy(frames.local(parent, frames.origin(j))),
            "orientation": _tidy(
                Rotation.from_matrix(frames.rotations[parent].T @ frames.rotations[j]).as_quat(True, scalar_first=True)
            ),
            "rotor": joints.rotors[j],
            "points": {},
        }
        if carried := [b for b, carrier in enumerate(carriers) if carrier == j]:
            inertial, own = _inertial(link["name"], names, *frames.merged(j, carried, model.body_mass[carried]))
            lifted = model.body_mass[carried] * model.body_gravcomp[carried] * robot.enabled("GRAVITY")
            moment = lifted @ [frames.local(j, data.xipos[b]) for b in carried]
            link |= {**inertial, "compensated": _tidy([lifted.sum(), *moment])}
            parameters |= own
        links.append(link)

    def point(name: str, body: int, place: np.ndarray) -> list[str]:
        """The formulas of a point's coordinates in the world. One that moves gets a name."""
        if (j := carriers[body]) < 0:
            return [repr(value) for value in _tidy(place)]
        name = names.new(name, f"{name}_point", forms=_PLACE)
        links[j]["points"][name] = _tidy(frames.local(j, place))
        return [form.format(name) for form in _PLACE]

    drawing = drawing_of(robot, data, carriers, point)
    gravity = (model.opt.gravity * robot.enabled("GRAVITY")).tolist()
    return fields | {
        "links": links,
        "gravity": gravity,
        "parameters": parameters | joints.parameters,
        "drawing": drawing,
    }


def _carriers(model: Any) -> list[int]:
    """For each body, the last joint on the way to it; -1 for one that is fixed to the world."""
    carriers = [-1]
    for body in range(1, model.nbody):
        count = int(model.body_jntnum[body])
        carriers.append(int(model.body_jntadr[body]) + count - 1 if count else carriers[model.body_parentid[body]])
    return carriers


class _Frames:
    """Each link's frame in one pose: at its joint's anchor, along its body's axes. The last is the world's."""

    def __init__(self, model: Any, data: Any) -> None:
        self._model, self._data = model, data
        self.rotations = [*data.xmat[model.jnt_bodyid].reshape(-1, 3, 3), np.eye(3)]
        self._origins = [*data.xanchor, np.zeros(3)]
        for j in np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE):  # MuJoCo's anchor does not slide.
            self._origins[j] = self._origins[j] + data.xaxis[j] * (data.qpos[j] - model.qpos0[j])

    def origin(self, j: int) -> np.ndarray:
        return self._origins[j]

    def local(self, j: int, place: np.ndarray) -> np.ndarray:
        return self.rotations[j].T @ (place - self._origins[j])

    def merged(self, j: int, bodies: list[int], masses: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The bodies' mass, its centre, and the covariance of its distribution, in link j's frame."""
        centres = np.array([self.local(j, self._data.xipos[body]) for body in bodies])
        centre = masses @ centres / masses.sum()
        second = (centres - centre).T * masses @ (centres - centre)
        for body in bodies:
            axes, moments = self.rotations[j].T @ self._data.ximat[body].reshape(3, 3), self._model.body_inertia[body]
            second += axes * (moments.sum() / 2 - moments) @ axes.T
        return float(masses.sum()), centre, second / masses.sum()


def _inertial(
    link: str, names: Names, mass: float, centre: np.ndarray, covariance: np.ndarray
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A link's inertia as formulas, and their parameters.

    The covariance of the mass's distribution is written as R·Rᵀ, with R lower triangular. So every value of the
    parameters is that of some real body, and the only bound is that the mass is not negative.
    """
    values, vectors = np.linalg.eigh(covariance)
    upper = np.linalg.qr((vectors * np.sqrt(values.clip(0))).T).R  # Cholesky's method would fail on a thin rod.
    radii = (upper.T * np.where(np.diag(upper) < 0, -1, 1))[np.tril_indices(3)]
    m, *rest = (names.new(f"{link}_{key}") for key in ("mass", "cx", "cy", "cz", *(f"r{key}" for key in _GYRATION)))
    xx, yx, yy, zx, zy, zz = rest[3:]
    x, y, z = f"{xx}^2", f"{yx}^2 + {yy}^2", f"{zx}^2 + {zy}^2 + {zz}^2"
    inertia = [f"{m}*({y} + {z})", f"{m}*({x} + {z})", f"{m}*({x} + {y})"]
    inertia += [f"-{m}*{xx}*{yx}", f"-{m}*{xx}*{zx}", f"-{m}*({yx}*{zx} + {yy}*{zy})"]
    lengths = {name: {"value": value, "unit": "m"} for name, value in zip(rest, _tidy([*centre, *radii]), strict=True)}
    parameters = {m: {"value": float(f"{mass:.13g}"), "min": 0, "unit": "kg"}, **lengths}
    return {"mass": m, "centre": rest[:3], "inertia": inertia}, parameters


def _tidy(values: Any) -> list[float]:
    """Numbers without the round-off that a trip through the world's frame has left in them."""
    return [round(float(value), 14) + 0.0 for value in values]
