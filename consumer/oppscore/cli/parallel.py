"""Large outputs, made on every core and printed in order."""

import multiprocessing
import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor

PART = 10_000
MAX_WORKERS = 8

_render: Callable[[slice], bytes]


def in_parts(render: Callable[[slice], bytes], size: int) -> Iterator[bytes]:
    """`render` for each part of `size` rows. Workers are forked, so they share what is loaded."""
    global _render
    _render = render
    first, *rest = (slice(start, start + PART) for start in range(0, max(size, 1), PART))
    yield render(first)  # Loads the kernel once, for all workers.
    # Only on Linux is it safe to fork a process that has loaded system libraries.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    if cores < 2 or len(rest) < 4:
        yield from map(render, rest)
        return
    workers = min(cores, MAX_WORKERS)
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork")  # The file reader's are idle.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        for start in range(0, len(rest), 8 * workers):  # A slow reader must not fill the memory.
            yield from pool.map(_work, rest[start : start + 8 * workers])


def _work(part: slice) -> bytes:
    return _render(part)
