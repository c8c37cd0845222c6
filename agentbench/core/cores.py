"""Sharing work among the machine's cores."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

_MOST_WORKERS = 8
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"

T = TypeVar("T")

_work: list[Callable[[int], Any]] = []  # forked workers inherit it, since a closure cannot be sent to them


def shared_out(
    work: Callable[[int], T],
    count: int,
    *,
    worth_it: bool,
    at_a_time: int = 1,
    on_done: Callable[[], None] = lambda: None,
) -> list[T]:
    """work(0) to work(count - 1)."""

    def seen(result: T) -> T:
        on_done()
        return result

    workers = min(os.cpu_count() or 1, _MOST_WORKERS, count)
    if not worth_it or workers <= 1:
        return [seen(work(number)) for number in range(count)]
    _work[:] = [work]
    pool = ProcessPoolExecutor(
        workers, multiprocessing.get_context("fork"), signal.signal, (signal.SIGINT, signal.SIG_IGN)
    )
    try:
        return list(map(seen, pool.map(_do, range(count), chunksize=at_a_time)))
    except BrokenProcessPool:  # a worker was killed, as the kernel does when memory is short
        raise MemoryError from None
    finally:
        pool.shutdown(cancel_futures=True)


def import_numpy_on_one_core() -> None:
    """Else it starts a spinning thread for each core. The servers that we start must not inherit this."""
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        import numpy  # noqa: F401

        del os.environ[_BLAS_THREADS]


def _do(number: int) -> Any:
    with contextlib.suppress(MemoryError):
        return _work[0](number)
    raise MemoryError  # anew, once the frames of the first have given back what it takes to send one
