"""Gymnasium environments from krl_dynamics models. Importing this registers the built-in ones under "KRL/"."""

from krl_envs.registration import register
from krl_envs.single import ModelEnv
from krl_envs.textbook import BUILT_IN, make_model, register_built_in
from krl_envs.vector import ModelVectorEnv

__all__ = ["BUILT_IN", "ModelEnv", "ModelVectorEnv", "make_model", "register"]

register_built_in()
