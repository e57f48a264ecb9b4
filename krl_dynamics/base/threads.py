"""Spreading compiled loops over the cores, and keeping the libraries' own threads out of small work."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, lru_cache
from itertools import pairwise
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")
_PREFIX = "krl-pool"
THREADED_WORK = 1e8  # Multiplications. Fewer are over before a busy machine would wake another thread.
_holders: dict[int, int] = {}  # The threads inside `one_thread`, each with the count that torch gets back.
_entering = threading.Lock()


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


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS and torch to one thread in a block or, as `@one_thread()`, in a function. `spread` is not affected.

    Their threads spin while they wait for each other, so on a busy machine every small operation waits for the
    scheduler. The user's settings are back afterwards, also where calls overlap in several threads. Only libraries
    that are already imported are held.
    """
    me, torch = threading.get_ident(), sys.modules.get("torch")
    with ExitStack() as restore:
        if me not in _holders:
            with _entering:
                if not _holders:  # BLAS has one count for the process, so the first to come sets and restores it.
                    restore.enter_context(_blas(len(sys.modules)).limit(limits=1))
                # Torch has one for each thread, and a new thread starts from the last that was set, which may be ours.
                _holders[me] = max([*_holders.values(), torch.get_num_threads() if torch else 1])
                restore.callback(_holders.pop, me)
                if torch:
                    restore.callback(torch.set_num_threads, _holders[me])
                    torch.set_num_threads(1)
        yield


def threads_for(work: float) -> AbstractContextManager[None]:
    """`one_thread`, unless each step of a loop has enough multiplications to repay the user's threads."""
    return one_thread() if work < THREADED_WORK else nullcontext()


@lru_cache(maxsize=1)
def _blas(modules: int) -> ThreadpoolController:
    """The BLAS libraries. Finding them takes milliseconds, so it is repeated only after further imports."""
    return ThreadpoolController().select(user_api="blas")
