from krl_dynamics.base.errors import at_lines  # noqa: F401
