"""The results page, made from the summaries of the experiments that have been run."""

import json
import re
from pathlib import Path

from experiments.registry import EXPERIMENTS, experiment
from krl_dynamics import __version__

_HEAD = """\
# Results

Every measured figure of the project stands here. `python -m experiments page` writes this page from the summaries in
`experiments/results/`; [Running the experiments](experiments.md) tells how to get the data and repeat them.

- **Fits.** On the measured rigs the hybrid usually has a fraction of its formula's error, or else the formula is kept.
  It is behind the best published models on Silverbox's multisine, the tanks and EMPS. After a short log it is now and
  then far worse than its formula, once a prediction leaves the data.
- **Uncertainty.** 95% intervals cover at least 90% in every case.
- **Robots.** Their dynamics agree with MuJoCo's. A six-joint arm is fitted to a few per cent, which is less close
  than MuJoCo's own tools come.
- **Tables.** The default is ahead of the best peer on average, though not in every case.
- **Control.** MPC holds its limits with no offset, and is much quicker than do-mpc at the same cost.
- **Speed.** Simulation is quicker than every peer. A fit of a formula alone is slower than one by hand in CasADi.
"""


def results_page(root: Path) -> str:
    """The text of `docs/results.md` for the project at `root`."""
    sections, contents = [], []
    for name in EXPERIMENTS:
        path = root / "experiments" / "results" / f"{name}.json"
        if path.exists():
            module, summary = experiment(name), json.loads(path.read_text(encoding="utf-8"))
            seconds = summary["cpu_seconds"]
            cost = f"{seconds:.0f} CPU-seconds" if seconds < 120 else f"{seconds / 60:.0f} CPU-minutes"
            source = f"`{summary['command']}` took {cost} on {'; '.join(summary['hardware'])}."
            older = f"**Measured with release {summary['release']}, and not since.**\n\n" * (
                summary["release"] != __version__
            )
            anchor = re.sub(r"[^\w -]", "", module.TITLE.lower()).replace(" ", "-")
            contents.append(f"[{module.TITLE}](#{anchor})")
            sections.append(f"## {module.TITLE}\n\n{older}{module.render(summary['rows']).strip()}\n\n{source}\n")
    return "\n".join([_HEAD, "Sections: " + " ·\n".join(contents) + "\n", *sections])
