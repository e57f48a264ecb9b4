from krl_dynamics.base.labels import one_spelling  # noqa: F401
