"""`python -m krl_dynamics` is the `krl` command."""

from krl_dynamics.cli.main import main

if __name__ == "__main__":
    main()
