"""The integrators beside heyoka, odeint, CVODES, JAX and diffrax, in one process and at equal accuracy."""

from statistics import median
from typing import Any

from experiments import markdown
from experiments.integrators import default_call, hamiltonians, networks, stiff_fit
from experiments.registry import Row
from krl_dynamics.simulation.compiled.machine import host

TITLE = "Integrators beside the fastest peers"
TIMED = True

_PARTS: dict[str, Any] = {
    "hamiltonians": hamiltonians,
    "default_call": default_call,
    "networks": networks,
    "stiff_fit": stiff_fit,
}


def jobs(quick: bool) -> list[Row]:
    return [{"part": part, "case": case} for part, module in _PARTS.items() for case in module.cases(quick)]


def run(job: Row, quick: bool) -> Row:
    return {"races": _PARTS[job["part"]].run(job["case"], quick), "register": host().shape(False).register}


def render(rows: list[Row]) -> str:
    parts = [
        "Each side gets its quickest setting that reaches the stated error, except that the default call has no "
        "settings and the peers must match its error. Times are the least processor time of warm runs that take turns, "
        f"on one thread with vectors of {rows[0]['register']} doubles. A ratio above 1 means that we are faster. On a "
        "processor with AVX-512, `NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma,+avx` gives our AVX2 figures."
    ]
    for part, module in _PARTS.items():
        races = [(row["case"], race) for row in rows if row["part"] == part for race in row["races"]]
        lines = []
        for case, race in races:
            peers = {name: 1e3 * time for name, time in race["seconds"].items()}
            own = peers.pop("krl", None)
            others = ", ".join(f"{name} {time:.3g}" for name, time in peers.items()) or "none reached it"
            ratio = min(peers.values()) / own if peers and own else None
            lines.append((case, race["error"], own or "did not reach it", others, ratio))
        typical = median([line[-1] for line in lines if line[-1]] or [float("nan")])
        parts.append(f"{module.DESCRIPTION} The median ratio is {typical:.1f}.")
        parts.append(markdown.table(["case", "error", "krl [ms]", "peers [ms]", "fastest peer ÷ krl"], lines))
    return "\n\n".join(parts)
