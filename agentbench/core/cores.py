"""Sharing work among the machine's cores."""

import contextlib
import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

_MOST_WORKERS = 8
_BLAS_THREADS, _CERTIFICATES = "OPENBLAS_NUM_THREADS", "SSL_CERT_FILE"

T = TypeVar("T")

_work: list[Callable[[int], Any]] = []  # forked workers inherit it, since a closure cannot be sent to them


def usable_cores() -> int:
    """A job or a container may be confined to a few of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shared_out(
    work: Callable[[int], T],
    count: int,
    *,
    worth_it: bool,
    at_a_time: int = 1,
    on_done: Callable[[], None] = lambda: None,
) -> list[T]:
    """work(0) to work(count - 1)."""
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    def seen(result: T) -> T:
        on_done()
        return result

    workers = min(usable_cores(), _MOST_WORKERS, count)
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


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Modules last as long as the process, so the collector need not walk them, now or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_aiohttp_without_certificates() -> None:
    """It would load the system's twice, for contexts that we never use: an `Endpoint` brings its own."""
    before = os.environ.get(_CERTIFICATES)
    os.environ[_CERTIFICATES] = os.devnull
    try:
        import aiohttp  # noqa: F401
    finally:
        del os.environ[_CERTIFICATES]
        os.environ.update({} if before is None else {_CERTIFICATES: before})


def _do(number: int) -> Any:
    with contextlib.suppress(MemoryError):
        return _work[0](number)
    raise MemoryError  # anew, once the frames of the first have given back what it takes to send one
