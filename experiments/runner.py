"""Running an experiment. Each finished job is kept at once, so an interrupted run carries on where it stopped."""

import hashlib
import json
import os
import platform
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path

import joblib
import torch
from threadpoolctl import threadpool_limits

from experiments.registry import Row, experiment
from krl_dynamics import KRLError, __version__
from krl_dynamics.base.files import json_text, write_file, write_files
from krl_dynamics.report.plots import png


def run_experiment(
    name: str, root: Path, jobs: int = 1, quick: bool = False, redo: Mapping[str, str] | None = None
) -> list[Row]:
    """Run what is left of an experiment, and write its summary and its pictures in the project at `root`.

    An experiment that finished last time starts afresh.

    Args:
        jobs: How many jobs to run at once.
        redo: Run again only the jobs that have these values, and keep the others from last time.
    """
    module = experiment(name)
    scratch = root / "experiments" / "runs" / name
    finished = scratch / "finished"
    planned = {scratch / f"{_digest(job)}.json": job for job in module.jobs(quick)}
    stale = list(scratch.glob("*.json")) if finished.exists() else []
    if redo:
        stale = [path for path, job in planned.items() if all(str(job.get(key)) == redo[key] for key in redo)]
        if not stale:
            raise KRLError(f"No job of {name} matches --redo. Its jobs look like {next(iter(planned.values()))}.")
    for path in [*stale, finished]:
        path.unlink(missing_ok=True)

    timed = getattr(module, "TIMED", False)
    left = [
        joblib.delayed(_run_job)(name, job, quick, timed, path) for path, job in planned.items() if not path.exists()
    ]
    results = joblib.Parallel(1 if timed else jobs, return_as="generator_unordered")(left)
    for done, job in enumerate(results, len(planned) - len(left) + 1):
        print(f"{name}: {done} of {len(planned)}: {json.dumps(job)}", file=sys.stderr, flush=True)

    records = [json.loads(path.read_text(encoding="utf-8")) for path in planned]
    rows = [record["row"] for record in records]
    figures = module.figures(rows) if hasattr(module, "figures") else {}
    summary = {
        "command": f"python -m experiments {name}" + " --quick" * quick,
        "release": __version__,
        "hardware": sorted({record["hardware"] for record in records}),
        "cpu_seconds": round(sum(record["cpu_seconds"] for record in records), 1),
    }
    kept = [{key: value for key, value in row.items() if not key.startswith("_")} for row in rows]
    pictures = {root / "docs" / "images" / f"{stem}.png": png(figure, dpi=110) for stem, figure in figures.items()}
    write_files({root / "experiments" / "results" / f"{name}.json": _compact(summary, kept), **pictures, finished: ""})
    return kept


def _run_job(name: str, job: Row, quick: bool, timed: bool, path: Path) -> Row:
    module, threads, start = experiment(name), torch.get_num_threads(), _cpu_time()
    # With one thread a result does not depend on how many jobs run beside it.
    torch.set_num_threads(threads if timed else 1)
    try:
        with nullcontext() if timed else threadpool_limits(1):
            row = job | module.run(dict(job), quick)
    finally:
        torch.set_num_threads(threads)
    write_file(path, json_text({"row": row, "cpu_seconds": _cpu_time() - start, "hardware": _hardware()}))
    return job


def _cpu_time() -> float:
    """Of this process, and of its children that have ended [s]."""
    return sum(os.times()[:4])


def _digest(job: Row) -> str:
    return hashlib.sha256(json.dumps(job, sort_keys=True).encode()).hexdigest()[:16]


def _hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    processor = next(names, platform.processor() or platform.machine())
    processor += f" with {torch.backends.cpu.get_cpu_capability()}"
    return f"{processor}, {os.cpu_count()} cores, Python {platform.python_version()}, torch {version('torch')}"


def _compact(summary: Row, rows: list[Row]) -> str:
    """JSON with a row on each line and six digits in each number, which keeps the file and its diffs short."""
    rounded = json.loads(json.dumps(rows), parse_float=lambda text: float(f"{float(text):.6g}"))
    return json.dumps(summary)[:-1] + ', "rows": [\n' + ",\n".join(map(json.dumps, rounded)) + "\n]}\n"
