"""Run experiments, and write the results page again."""

import argparse
import sys
from pathlib import Path

from experiments.page import results_page
from experiments.registry import EXPERIMENTS
from experiments.runner import run_experiment
from krl_dynamics import KRLError
from krl_dynamics.base.errors import check_choice
from krl_dynamics.base.files import write_file
from krl_dynamics.cli.options import pairs

ROOT = Path(__file__).resolve().parent.parent


def main(arguments: list[str] | None = None, root: Path = ROOT) -> None:
    """The command `python -m experiments`, for the project at `root`."""
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="+", metavar="NAME", help=f"{', '.join(EXPERIMENTS)}; all; or page, for no run")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="jobs to run at once; -1 for one a core")
    parser.add_argument("--quick", action="store_true", help="a trial on simulated data, in experiments/runs/quick")
    parser.add_argument("--redo", action="append", metavar="KEY=VALUE", help="run again only the jobs that match")
    options = parser.parse_args(arguments)
    if options.jobs == 0:
        parser.error("--jobs cannot be 0")
    if options.quick:
        root = root / "experiments" / "runs" / "quick"
    try:
        for name in options.names:
            check_choice("experiment", name, [*EXPERIMENTS, "all", "page"])
        for name in EXPERIMENTS:
            if name in options.names or "all" in options.names:
                run_experiment(name, root, options.jobs, options.quick, pairs("--redo", options.redo))
        write_file(root / "docs" / "results.md", results_page(root))
    except KRLError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command carries on from here.")
    print(f"Wrote {root / 'docs' / 'results.md'}")


if __name__ == "__main__":
    main()
