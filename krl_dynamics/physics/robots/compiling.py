"""A robot's document as MuJoCo's compiled model, with all that cannot be simulated refused by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from xml.etree.ElementTree import tostring

import mujoco
import numpy as np

from krl_dynamics.base.errors import FormulaError, listing
from krl_dynamics.physics.links import MAX_LINKS
from krl_dynamics.physics.robots.document import MAX_MESH_BYTES, Document

_SLIGHT = 2e-15  # MuJoCo wants some mass on every link, even on one that only stands between two joints.
_ONLY = "Only a tree of hinges and slides on a fixed base can be simulated."


class Drive(NamedTuple):
    """A joint's position is `ratio` times that of its `leader`, plus `offset`. Most joints lead themselves."""

    leader: int
    ratio: float = 1.0
    offset: float = 0.0


class Robot(NamedTuple):
    """A model that can be simulated."""

    model: Any  # An MjModel.
    joints: list[int]  # Those that lead themselves, in the file's order.
    drives: list[Drive]  # For every joint.
    actuated: bool  # Whether the format has actuators.
    notes: list[str]  # What is left out.

    def enabled(self, *flags: str) -> bool:
        """Whether none of these is turned off under the file's <option>."""
        bits = [int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}")) for flag in flags]
        return not any(self.model.opt.disableflags & bit for bit in bits)

    def name(self, kind: str, index: int) -> str:
        """The name in the file, or else one such as joint3."""
        return getattr(self.model, kind)(index).name or f"{kind}{index + (kind != 'body')}"


def compile_robot(document: Document) -> Robot:
    """The compiled model. A mesh is read only if a moving body has no other source of its inertia."""
    notes: list[str] = []
    with _messages(notes):
        spec = mujoco.MjSpec.from_string(tostring(document.root, encoding="unicode"))
        _check_joints(spec)
        touching = [geom.parent.name or "an unnamed body" for geom in spec.geoms if geom.contype or geom.conaffinity]
        spec.compiler.fusestatic = False
        spec.compiler.boundmass = max(spec.compiler.boundmass, _SLIGHT)
        spec.compiler.boundinertia = max(spec.compiler.boundinertia, _SLIGHT)
        _keep_needed_meshes(spec, document)
        model = spec.compile()
    robot = Robot(model, [], [Drive(j) for j in range(model.njnt)], document.root.tag == "mujoco", notes)
    _couple(robot)
    written = [joint.get("name") for joint in document.root.findall("joint")]
    free = [j for j, drive in enumerate(robot.drives) if drive.leader == j]
    robot.joints.extend(sorted(free, key=lambda j: written.index(model.joint(j).name) if written else j))
    if (bodies := dict.fromkeys(document.colliding + touching)) and robot.enabled("CONTACT", "CONSTRAINT"):
        notes.insert(0, f"Contacts are left out, so these pass through each other: {listing(bodies)}.")
    return robot


@contextmanager
def _messages(notes: list[str]) -> Iterator[None]:
    """MuJoCo's errors as ours, and its warnings as notes, rather than as lines in a log file."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda text: notes.append(f"MuJoCo says: {text.rstrip('.')}."))
    try:
        yield
    except FormulaError:
        raise
    except (ValueError, mujoco.FatalError) as error:
        # Its line numbers are those of the text that it was given, and not the file's.
        text = " ".join(line.split(", line ")[0].strip() for line in str(error).splitlines())
        raise FormulaError(f"MuJoCo cannot read it. {text[:400].rstrip('.')}. Correct that in the file.") from None
    finally:
        mujoco.set_mju_user_warning(before)


def _keep_needed_meshes(spec: Any, document: Document) -> None:
    compiler, rule = spec.compiler, mujoco.mjtInertiaFromGeom
    owners: dict[str, str] = {}
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
        if not geom.meshname and not geom.hfieldname:
            continue
        body, (first, last) = geom.parent, compiler.inertiagrouprange
        inferred = compiler.inertiafromgeom == rule.mjINERTIAFROMGEOM_TRUE or (
            compiler.inertiafromgeom == rule.mjINERTIAFROMGEOM_AUTO and not body.explicitinertial
        )
        weighs = first <= geom.group <= last and (geom.density if np.isnan(geom.mass) else geom.mass) > 0
        if geom.meshname and inferred and weighs and (_moves(body) or compiler.settotalmass > 0):
            owners[geom.meshname] = body.name
        else:
            spec.delete(geom)
    assets = {}
    for i, mesh in enumerate(spec.meshes):
        if mesh.name not in owners:
            spec.delete(mesh)
        elif file := document.meshes.get(mesh.name):
            mesh.file = f"mesh{i}{file.suffix}"
            try:
                assets[mesh.file] = document.folder.read(file, MAX_MESH_BYTES)
            except FormulaError as error:
                raise FormulaError(
                    f"The body {owners[mesh.name]!r} has no <inertial>, so its mesh is needed. {error}"
                ) from None
    spec.assets = assets


def _moves(body: Any) -> bool:
    return body.name != "world" and (bool(body.joints) or _moves(body.parent))


def _check_joints(spec: Any) -> None:
    if len(spec.joints) > MAX_LINKS:
        raise FormulaError(f"It has {len(spec.joints):,} joints; the limit is {MAX_LINKS}. Use a smaller model.")
    if not spec.joints:
        raise FormulaError("It has no joint that moves. Check that this is the robot's own file.")
    for joint in spec.joints:
        body = f"The body {joint.parent.name!r}" if joint.parent.name else "An unnamed body"
        if joint.type == mujoco.mjtJoint.mjJNT_FREE:
            raise FormulaError(f"{body} is a floating base. Fix it, or remove it. {_ONLY}")
        if joint.type == mujoco.mjtJoint.mjJNT_BALL:
            raise FormulaError(f"{body} is on a ball joint. Give it three hinges instead. {_ONLY}")
    if spec.option.density or spec.option.viscosity:
        raise FormulaError("It moves in a fluid, which cannot be simulated. Remove <option>'s density and viscosity.")


def _couple(robot: Robot) -> None:
    """Let each joint that mimics another follow it. Any other constraint is a closed loop."""
    model, drives = robot.model, robot.drives
    for i in np.flatnonzero(model.eq_active0) if robot.enabled("EQUALITY", "CONSTRAINT") else ():
        follower, leader, (offset, ratio, *curved) = model.eq_obj1id[i], model.eq_obj2id[i], model.eq_data[i, :5]
        plain = model.eq_type[i] == mujoco.mjtEq.mjEQ_JOINT and leader >= 0 and ratio and not any(curved)
        if not plain or drives[follower].leader != follower or drives[leader].leader == follower:
            kind = mujoco.mjtEq(model.eq_type[i]).name.removeprefix("mjEQ_").lower()
            raise FormulaError(
                f"The <{kind}> constraint {robot.name('equality', int(i))!r} closes a loop. Remove it. {_ONLY}"
            )
        offset += model.qpos0[follower] - ratio * model.qpos0[leader]
        top = drives[leader]
        ratio, offset = float(ratio * top.ratio), float(ratio * top.offset + offset)
        for j, drive in enumerate(drives):
            if drive.leader == follower:
                drives[j] = Drive(top.leader, drive.ratio * ratio, drive.ratio * offset + drive.offset)
