"""A line on the terminal that says how far a long simulation has come."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET, REFRESH = 2.0, 0.5  # [s]


@contextmanager
def shown(done: Callable[[], float]) -> Iterator[None]:
    """While the block runs, show the share that `done` gives. A command that has a spinner of its own keeps that."""
    stream = sys.stderr
    if stream is None or not stream.isatty() or hasattr(stream, "rich_proxied_file"):
        yield
        return
    began, ended = time.monotonic(), threading.Event()

    def report() -> None:
        if ended.wait(QUIET):
            return
        while not ended.is_set():
            share, taken = min(done(), 1.0), time.monotonic() - began
            left = f", about {taken * (1 - share) / share:,.0f} s left" if share > 0 else ""
            print(f"\rSimulating: {share:.0%}{left}\033[K", end="", file=stream, flush=True)
            ended.wait(REFRESH)
        print("\r\033[K", end="", file=stream, flush=True)

    thread = threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
