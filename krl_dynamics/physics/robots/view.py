"""A robot's `[drawing]`: a rod from each body to the next, seen from where its motion shows best."""

from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np

from krl_dynamics.base.terms import added
from krl_dynamics.physics.robots.compiling import Robot

_OBLIQUE = np.array([0.45, -0.8, 0.4])  # Towards the eye.
_APART = 1e-6  # [m]

Point = Callable[[str, int, np.ndarray], list[str]]  # From a name, a body and a place to the formulas of x, y and z.


def drawing_of(robot: Robot, data: Any, carriers: list[int], point: Point) -> dict[str, list[str]]:
    """The parts. Every moving body and named site is given to `point`, whether it is drawn or not."""
    model, screen = robot.model, _screen(robot.model, data)

    def seen(formulas: list[str]) -> str:
        sums = (
            [f"{k:.3g}*{text}".removeprefix("1*") for k, text in zip(row, formulas, strict=True) if k] for row in screen
        )
        return ", ".join(added("0", terms) for terms in sums)

    spots = [seen(point(robot.name("body", body), body, data.xpos[body])) for body in range(model.nbody)]
    ends: dict[int, list[str]] = {}
    for site, body in enumerate(model.site_bodyid):
        if model.site(site).name:
            ends.setdefault(body, []).append(seen(point(model.site(site).name, body, data.site_xpos[site])))
    parts = {}
    for body in (body for body, carrier in enumerate(carriers) if carrier >= 0):
        name, parent = robot.name("body", body), model.body_parentid[body]
        sliding = model.body_jntnum[body] and model.jnt_type[model.body_jntadr[body]] == mujoco.mjtJoint.mjJNT_SLIDE
        rod = [spots[body]] if carriers[parent] < 0 and (sliding or not parent) else [spots[parent], spots[body]]
        if body not in model.body_parentid:  # Its far end is a site, or else as far again as its centre of mass.
            tip = 2 * data.xipos[body] - data.xpos[body]
            if body in ends:
                rod.append(ends[body][-1])
            elif np.linalg.norm(tip - data.xpos[body]) > _APART:
                rod.append(seen(point(f"{name}_end", body, tip)))
        parts[name] = rod
    return parts


def _screen(model: Any, data: Any) -> np.ndarray:
    """The world's directions that are to the right and upwards. A planar mechanism is seen square on."""
    hinges = model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE
    eye = data.xaxis[hinges][0] if hinges.any() else _OBLIQUE
    if not np.allclose(np.abs(data.xaxis @ eye), hinges, atol=1e-3):
        eye = _OBLIQUE
    eye = eye / np.linalg.norm(eye) * np.sign(eye @ _OBLIQUE or 1)
    right = np.cross([0, 1, 0] if abs(eye[2]) > 0.99 else [0, 0, 1], eye)
    right /= np.linalg.norm(right)
    return np.array([right, np.cross(eye, right)]).round(3)
