"""The environments that come registered: textbook systems, with effects that their formulas lack as an option."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import gymnasium

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.dynamics.model import Model
from krl_dynamics.physics.catalogue import load_system
from krl_dynamics.physics.system import System
from krl_envs import registration
from krl_envs.vector import ModelVectorEnv

# Each environment's built-in system, which is also the name of its built-in task.
BUILT_IN = {
    "KRL/Pendulum-v0": "pendulum",
    "KRL/Spring-v0": "spring",
    "KRL/CartPole-v0": "cartpole",
    "KRL/Acrobot-v0": "acrobot",
}
# For each coordinate, its dry friction and its quadratic drag, in the units of its force.
_EFFECTS = {
    "pendulum": {"q": (0.8, 0.08)},
    "spring": {"q": (0.2, 0.3)},
    "cartpole": {"x": (2.0, 0.5), "q": (0.02, 0.002)},
    "acrobot": {"q1": (0.2, 0.1), "q2": (0.2, 0.03)},
}
_CREEP = 0.1  # The speed at which dry friction is three quarters of its full size.


def make_model(system: str, effects: float = False, parameters: Mapping[str, float] | None = None) -> Model:
    """The model behind a built-in environment.

    Args:
        effects: True, or a factor, adds dry friction and quadratic drag. They become parameters, `dry_q` and `drag_q`
            for a coordinate q, which can be set or drawn at random.
        parameters: Values in place of the usual ones.
    """
    check_choice("built-in environment's system", system, _EFFECTS)
    if not isinstance(effects, Real) or not 0 <= float(effects) < math.inf:
        raise KRLError(f"effects must be True, False, or a factor of zero or more; got {effects!r}.")
    fields = load_system(system).to_dict()
    for q, sizes in _EFFECTS[system].items() if effects else ():
        fields["forces"][q] += f" - dry_{q}*tanh({q}_dot/{_CREEP}) - drag_{q}*{q}_dot*abs({q}_dot)"
        for name, size in zip(("dry", "drag"), sizes, strict=True):
            fields["parameters"][f"{name}_{q}"] = {"value": size * effects, "min": 0}
    return Model(System(**fields).with_values(parameters or {}))


def make(
    system: str, effects: float = False, parameters: Mapping[str, float] | None = None, **more: Any
) -> gymnasium.Env[Any, Any]:
    """What `gymnasium.make` calls."""
    return registration.make(model=make_model(system, effects, parameters), **more)


def make_vec(
    system: str, effects: float = False, parameters: Mapping[str, float] | None = None, **more: Any
) -> ModelVectorEnv:
    """What `gymnasium.make_vec` calls."""
    return ModelVectorEnv(make_model(system, effects, parameters), **more)


def register_built_in() -> None:
    """Register all of `BUILT_IN`."""
    for env_id, name in BUILT_IN.items():
        registration.register_makers(env_id, f"{__name__}:make", f"{__name__}:make_vec", name, system=name)
