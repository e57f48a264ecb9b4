"""URDF and MJCF files as the fields of a system. MuJoCo parses them, and is not needed after that."""

import warnings
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from krl_dynamics.base.errors import FormulaError
from krl_dynamics.base.extras import import_extra
from krl_dynamics.physics.base_parameters import base_parameters, inertial_names
from krl_dynamics.physics.system import System

ENDINGS = (".urdf", ".xml", ".mjcf")


def load_robot(path: Path) -> System:
    """The system that a robot file describes. What it leaves out is named in a warning and in its description."""
    import_extra("mujoco", "robots", "Reading a URDF or MJCF file")
    from krl_dynamics.physics.robots.agreement import check_agreement
    from krl_dynamics.physics.robots.compiling import compile_robot
    from krl_dynamics.physics.robots.conversion import fields_of
    from krl_dynamics.physics.robots.document import read_document

    try:
        robot = compile_robot(read_document(path))
        system = System(**fields_of(robot), name=path.stem, description=" ".join([f"From {path.name}.", *robot.notes]))
        check_agreement(system, robot)
    except FormulaError as error:
        raise FormulaError(f"{path}: {error}") from None
    if robot.notes:
        warnings.warn(f"{path.name}: {' '.join(robot.notes)}", stacklevel=3)
    return _with_idle_parameters_fixed(system)


def _with_idle_parameters_fixed(system: System) -> System:
    """Fix each inertial parameter that the motion does not depend on, such as a planar arm's thickness."""
    anywhere = np.random.default_rng(0).uniform(1, 2, len(system.parameters))
    felt = np.abs(base_parameters(system).at(anywhere)[1]).max(axis=0) > 1e-9
    idle = inertial_names(system).intersection(compress(system.parameters, ~felt))
    return system.replace(parameters={name: replace(p, fixed=name in idle) for name, p in system.parameters.items()})
