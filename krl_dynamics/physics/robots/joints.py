"""What acts at a robot's joints, as formulas: actuators, springs, friction and stops."""

import math
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.terms import added
from krl_dynamics.physics.robots.compiling import Robot
from krl_dynamics.physics.robots.names import Names


class Joints:
    """Builds the fields that concern the joints.

    Attributes:
        names: Of every joint. Those in `robot.joints` are the coordinates.
        rotors: The name of each joint's rotor inertia.
    """

    def __init__(self, robot: Robot, names: Names) -> None:
        self._robot, self._model, self._new = robot, robot.model, names.new
        forms, order = ("{}", "{}_dot", "{}_ddot", "p_{}"), dict.fromkeys([*robot.joints, *range(self._model.njnt)])
        self.names = {j: names.new(robot.name("joint", j), forms=forms) for j in order}
        self.parameters: dict[str, dict[str, Any]] = {}
        self._inputs: list[str] = []
        self._rates: dict[str, str] = {}
        self._pushes: dict[int, list[str]] = {j: [] for j in order}
        self._rotor, self._damping = self._model.dof_armature.copy(), self._model.dof_damping.copy()
        for j in () if robot.actuated else robot.joints:
            self._inputs.append(names.new(f"u_{self.names[j]}"))
            self._pushes[j].append(self._inputs[-1])
        for a in range(self._model.nactuator):
            self._add_actuator(a)
        self.rotors = {j: self._parameter(j, "rotor", self._rotor[j], "kg m^2", "kg") for j in order}

    def fields(self) -> dict[str, Any]:
        """The coordinates, inputs, forces, springs, stops and start."""
        robot, model = self._robot, self._model
        forces: dict[str, list[str]] = {self.names[j]: [] for j in robot.joints}
        springs = []
        for j, drive in enumerate(robot.drives):
            terms = self._forces(j)
            forces[self.names[drive.leader]] += terms if drive.ratio == 1 else [f"{drive.ratio!r}*({added('', terms)})"]
            if model.jnt_stiffness[j] and robot.enabled("SPRING"):
                stiffness = self._parameter(j, "stiffness", model.jnt_stiffness[j], "N m/rad", "N/m")
                springs.append(f"-{stiffness}*({_sum((1, self._position(j)), (-model.qpos_spring[j], ''))})^2/2")
        ranges = {j: self._range(j) for j in robot.joints}
        pose = model.key_qpos[0] if model.nkey else model.qpos0
        return {
            "coordinates": list(forces),
            "angles": [self.names[j] for j in robot.joints if self._is_periodic(j, ranges[j])],
            "inputs": self._inputs,
            "lagrangian": added("0", springs),
            "forces": {name: added("", terms) for name, terms in forces.items()},
            "rates": self._rates,
            "events": [
                {"name": f"{self.names[j]} at its {end} limit", "when": _sum((1, self.names[j]), (-limit, "")), **stop}
                for j, limits in ranges.items()
                for limit, (end, stop) in zip(limits, _STOPS.items(), strict=True)
                if math.isfinite(limit)
            ],
            "start": {self.names[j]: float(np.clip(pose[j], *ranges[j])) for j in robot.joints},
        }

    def _parameter(self, j: int, what: str, value: float, turning: str, sliding: str) -> str:
        name, hinge = self._new(f"{self.names[j]}_{what}"), self._model.jnt_type[j] == mujoco.mjtJoint.mjJNT_HINGE
        self.parameters[name] = {"value": float(value), "min": 0, "unit": turning if hinge else sliding}
        return name

    def _position(self, j: int) -> str:
        leader, ratio, offset = self._robot.drives[j]
        return self.names[j] if leader == j else f"({_sum((ratio, self.names[leader]), (offset, ''))})"

    def _velocity(self, j: int) -> str:
        leader, ratio, _ = self._robot.drives[j]
        return f"{self.names[leader]}_dot" if ratio == 1 else f"({ratio!r}*{self.names[leader]}_dot)"

    def _forces(self, j: int) -> list[str]:
        """Damping and dry friction have parameters even where the file has none, so that a fit can find them."""
        robot, model, terms = self._robot, self._model, self._pushes[j]
        if terms and robot.actuated and model.jnt_actfrclimited[j]:
            terms = [_clipped(added("", terms), model.jnt_actfrcrange[j])]
        viscous = self._parameter(j, "damping", self._damping[j] * robot.enabled("DAMPER"), "N m s/rad", "N s/m")
        loss = model.dof_frictionloss[j] * robot.enabled("FRICTIONLOSS", "CONSTRAINT")
        dry, leader = self._parameter(j, "friction", loss, "N m", "N"), robot.drives[j].leader
        against = "-" if robot.drives[j].ratio > 0 else ""
        return [*terms, f"-{viscous}*{self._velocity(j)}", f"{against}{dry}*sign({self.names[leader]}_dot)"]

    def _add_actuator(self, a: int) -> None:
        robot, model, given = self._robot, self._model, self._robot.name("actuator", a)
        kinds = [
            mujoco.mjtTrn(model.actuator_trntype[a]),
            mujoco.mjtDyn(model.actuator_dyntype[a]),
            mujoco.mjtGain(model.actuator_gaintype[a]),
            mujoco.mjtBias(model.actuator_biastype[a]),
        ]
        _, dynamics, gain_type, bias_type = words = [kind.name.partition("_")[2].lower() for kind in kinds]
        if strange := [word for word in words if word not in _KNOWN]:
            raise FormulaError(
                f"The actuator {given!r} is of the kind {strange[0]!r}, which cannot be simulated. "
                "Use a motor, or a position or velocity servo, on a joint."
            )
        j, gear, port = model.actuator_trnid[a, 0], model.actuator_gear[a, 0], model.actuator_ctrladr[a]
        self._inputs.append(command := self._new(given, f"u_{given}"))
        self._rotor[j] += gear**2 * model.actuator_armature[a]
        self._damping[j] += gear**2 * model.actuator_damping[a]
        if model.actuator_delay[a]:
            command = f"delay({command}, {float(model.actuator_delay[a])!r})"
        if model.actuator_ctrllimited[port] and robot.enabled("CLAMPCTRL"):
            command = _clipped(command, model.actuator_ctrlrange[port])
        if dynamics != "none":
            command = self._activation(a, command, dynamics)

        def affine(prm: np.ndarray) -> str:
            return _sum((prm[0], ""), (prm[1] * gear, self._position(j)), (prm[2] * gear, self._velocity(j)))

        gain = model.actuator_gainprm[a]
        force = _sum((gain[0], command)) if gain_type == "fixed" else f"({affine(gain)})*{command}"
        if bias_type == "affine" and model.actuator_biasprm[a, :3].any():
            force = (
                added(force, [affine(model.actuator_biasprm[a])]) if force != "0" else affine(model.actuator_biasprm[a])
            )
        if model.actuator_forcelimited[a]:
            force = _clipped(force, model.actuator_forcerange[a])
        if robot.enabled("ACTUATION") and not model.opt.disableactuator >> model.actuator_group[a] & 1:
            self._pushes[j].append(force if gear == 1 else f"{float(gear)!r}*({force})")

    def _activation(self, a: int, command: str, dynamics: str) -> str:
        model, state = self._model, self._new(f"{self._inputs[-1]}_activation", forms=("{}", "{}_dot"))
        lag = max(float(model.actuator_dynprm[a, 0]), mujoco.mjMINVAL)
        rate = command if dynamics == "integrator" else f"({command} - {state})/{lag!r}"
        if model.actuator_actlimited[a]:
            low, high = map(float, model.actuator_actrange[a])
            rate = f"max({rate}, 0)*({state} < {high!r}) + min({rate}, 0)*({state} > {low!r})"
        self._rates[state] = rate
        return state

    def _range(self, leader: int) -> tuple[float, float]:
        """What the limits of a joint and of its followers leave it."""
        robot, low, high = self._robot, -math.inf, math.inf
        for j, drive in enumerate(robot.drives):
            if drive.leader == leader and self._model.jnt_limited[j] and robot.enabled("LIMIT", "CONSTRAINT"):
                ends = (self._model.jnt_range[j] - drive.offset) / drive.ratio
                low, high = max(low, float(ends.min())), min(high, float(ends.max()))
        if low >= high:
            raise FormulaError(f"The limits of {self.names[leader]} and its followers leave it no room. Widen them.")
        return low, high

    def _is_periodic(self, j: int, limits: tuple[float, float]) -> bool:
        model = self._model
        servos = model.actuator_trnid[(model.actuator_biasprm[:, 1] != 0) | (model.actuator_gainprm[:, 1] != 0), 0]
        alone = sum(drive.leader == j for drive in self._robot.drives) == 1
        free = alone and not math.isfinite(limits[0]) and not model.jnt_stiffness[j] and j not in servos
        return free and model.jnt_type[j] == mujoco.mjtJoint.mjJNT_HINGE


_KNOWN = ("joint", "jointinparent", "none", "integrator", "filter", "filterexact", "fixed", "affine")
_STOPS: Mapping[str, Mapping[str, Any]] = {
    "lower": {"direction": -1, "restitution": "0"},
    "upper": {"direction": 1, "restitution": "0"},
}


def _sum(*terms: tuple[float, str]) -> str:
    """The text of a sum of numbers times formulas, which may be empty."""
    texts = [text if size == 1 and text else f"{float(size)!r}*{text}".rstrip("*") for size, text in terms if size]
    return added("0", texts)


def _clipped(text: str, limits: np.ndarray) -> str:
    return f"clip({text}, {float(limits[0])!r}, {float(limits[1])!r})"
