"""Spreading work over joblib's workers, which may be other processes or a cluster."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from numbers import Integral
from typing import Any, TypeVar

from krl_dynamics.base.errors import KRLError

Result = TypeVar("Result")


def checked_jobs(n_jobs: Any) -> int | None:
    """`n_jobs` as joblib takes it."""
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise KRLError(f"n_jobs must be a number of workers, or -1 for all cores; got {n_jobs!r}.")
    return None if n_jobs is None else int(n_jobs)


def shares(count: int, n_jobs: int | None, least: int = 1) -> list[slice]:
    """Contiguous parts of range(count), one for each worker, as long as that leaves `least` in each."""
    from joblib import effective_n_jobs  # Here and below, so that work in one process does not wait for it.

    parts = max(1, min(effective_n_jobs(n_jobs), count // least))
    return [slice(*ends) for ends in pairwise(count * i // parts for i in range(parts + 1))]


def each(work: Callable[..., Result], jobs: Iterable[tuple], n_jobs: int | None) -> list[Result]:
    """`work(*job)` for each job, in order. Large arrays are shared with local workers, and copied on writing."""
    from joblib import Parallel, delayed

    return Parallel(n_jobs, mmap_mode="c")(delayed(work)(*job) for job in jobs)
