"""Spreading compiled loops over the cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import TypeVar

Result = TypeVar("Result")


def cores() -> int:
    """How many threads to use: the cores that this process may run on, or `OMP_NUM_THREADS` if that is fewer."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(available, int(wanted))) if wanted.isdigit() else available


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since a fork leaves the parent's threads behind."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="krl")


def spread(work: Callable[[int, int], Result], count: int, worthwhile: bool = True) -> list[Result]:
    """Call `work(first, last)` on contiguous shares of range(count), one a core; `work` must release the GIL."""
    shares = max(1, min(cores(), count)) if worthwhile else 1
    mine, *others = pairwise(count * i // shares for i in range(shares + 1))
    futures = [_pool(os.getpid()).submit(work, *share) for share in others]
    return [work(*mine), *(future.result() for future in futures)]
