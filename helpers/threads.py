"""Running a stream of jobs on several threads, with little memory and in order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")
_MOST_THREADS = 4


def in_order(jobs: Iterable[Callable[[], Result]]) -> Iterator[Result]:
    """Each job's result. `jobs` is read in the caller's thread, a few ahead of the results."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Result]] = deque()
        for job in jobs:
            running.append(pool.submit(job))
            while running and (running[0].done() or len(running) > 2 * threads):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
