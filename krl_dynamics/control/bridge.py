"""Between a Gymnasium environment and a system: observations as variables, and inputs as actions."""

import re
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from krl_dynamics.base.errors import KRLError, check_choice
from krl_dynamics.base.formula import parse_formula
from krl_dynamics.base.graph import Program, evaluate, variable
from krl_dynamics.control.estimating.sensors import is_angle
from krl_dynamics.control.problem import Problem
from krl_dynamics.control.robots import observed_joints


class Bridge:
    """A continuous action is the input itself, unless the action space is ±1 and stands for the task's limits.
    A discrete action is a place among the task's `actions`.

    Args:
        variables: For each variable that is measured, a formula in the observation's entries, obs[0], obs[1] and so on.

    Attributes:
        wrapped: Shape (variable,): which are given only to within a turn, as by atan2, but are not periodic.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], problem: Problem, variables: Mapping[str, str] | None) -> None:
        if not isinstance(env, gymnasium.Env):
            raise KRLError(f"Expected one Gymnasium environment, as from gymnasium.make; got {type(env).__name__}.")
        if isinstance(variables, Mapping | None) and not set(variables or ()) - set(problem.given):
            variables = {**observed_joints(env, problem.system), **(variables or {})}
        if not isinstance(variables, Mapping) or not set(variables) - set(problem.given):
            raise KRLError("Say what the observations mean, as in variables={'q': 'atan2(obs[1], obs[0])'}.")
        for name in variables:
            check_choice("variable", name, (*problem.system.measurable, *problem.given))
        self.problem, self.variables, self.names = problem, dict(variables), tuple(variables)
        self._observations, self._actions = env.observation_space, env.action_space
        scope = {f"obs{i}": variable(f"obs{i}") for i in range(spaces.flatdim(env.observation_space))}
        texts = {name: re.sub(r"\bobs\[\s*(\d+)\s*\]", r"obs\1", str(text)) for name, text in variables.items()}
        nodes = [evaluate(parse_formula(text, scope, f"the formula for {name}"), scope) for name, text in texts.items()]
        self.wrapped = np.array([is_angle(texts[name], ()) and name not in problem.system.angles for name in texts])
        self._read = Program(list(scope.values()), nodes)
        self._middle, self._half = self._match(getattr(env.unwrapped, "normalize", False) is True)

    def read(self, observation: Any) -> np.ndarray:
        """The variables, in the order of `names`."""
        entries = np.asarray(spaces.flatten(self._observations, observation))
        if len(entries) != len(self._read.inputs):
            raise KRLError(f"Expected an observation of {len(self._read.inputs)} numbers; got {len(entries)}.")
        return self._read(*entries)

    def action(self, u: np.ndarray) -> Any:
        """The environment's action for an input."""
        space = self._actions
        if isinstance(space, spaces.Discrete):
            return int(space.start) + self.problem.nearest(u)
        assert isinstance(space, spaces.Box)
        action = ((u - self._middle) / self._half).reshape(space.shape).astype(space.dtype)
        return np.clip(action, space.low, space.high)  # Rounding may have crossed a bound.

    def _match(self, normalized: bool) -> tuple[Any, Any]:
        problem, space = self.problem, self._actions
        if isinstance(space, spaces.Discrete):
            if problem.levels is None or len(problem.levels) != space.n:
                raise KRLError(
                    f"The environment has {space.n} discrete actions. List the input that each stands for in the task, "
                    f"as in actions={{{problem.inputs[0]!r}: [-1, 1]}}."
                )
            return 0.0, 1.0
        if not isinstance(space, spaces.Box) or space.low.size != len(problem.low):
            raise KRLError(f"The action space is {space}. It must be Discrete, or a Box for {list(problem.inputs)}.")
        low, high = space.low.ravel(), space.high.ravel()
        slack = 1e-6 * (problem.high - problem.low)
        fits = (low <= problem.low + slack).all() and (problem.high - slack <= high).all()
        if (low == -1).all() and (high == 1).all() and (normalized or not fits):
            return (problem.low + problem.high) / 2, np.where(
                problem.high > problem.low, (problem.high - problem.low) / 2, 1
            )
        if not fits:
            raise KRLError(f"The task's limits go beyond the action space, {space}. Narrow them to it.")
        return 0.0, 1.0
