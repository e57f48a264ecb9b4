"""Spreading compiled loops over the cores."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import TypeVar

Result = TypeVar("Result")
_PREFIX = "krl-pool"


def cores() -> int:
    """How many threads to use: the cores that this process may run on, or `OMP_NUM_THREADS` if that is fewer."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(available, int(wanted))) if wanted.isdigit() else available


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since a fork leaves the parent's threads behind."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix=_PREFIX)


def spread(
    work: Callable[[int, int], Result], count: int, worthwhile: bool = True, cancel: Callable[[], None] | None = None
) -> list[Result]:
    """Call `work(first, last)` on contiguous shares of range(count), one a core; `work` must release the GIL.

    Args:
        cancel: Makes the work return soon. With it the caller only waits, and so stays free to answer Ctrl-C.
    """
    parts = min(cores(), count) if worthwhile and count > 1 else 1
    # A pool's thread that waited for the pool could wait for ever.
    if not (parts > 1 or cancel) or threading.current_thread().name.startswith(_PREFIX):
        return [work(0, count)]
    shares = list(pairwise(count * i // parts for i in range(parts + 1)))
    own, futures = 0 if cancel else 1, list[Future[Result]]()
    try:
        futures += (_pool(os.getpid()).submit(work, *share) for share in shares[own:])
        while cancel and wait(futures, timeout=0.1).not_done:
            pass  # A signal that another thread received does not end a wait.
        return [*(work(*share) for share in shares[:own]), *(future.result() for future in futures)]
    finally:
        if cancel:
            cancel()
        wait(futures)
