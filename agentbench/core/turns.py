"""Forked processes that make the items of one sequence in turn, while their parent does something else."""

import contextlib
import fcntl
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Generic, TypeVar

from agentbench.core.errors import InputError

T = TypeVar("T")

_PIPE_BYTES = 2**20  # how far a process may run ahead of its parent
_NICENESS = 5  # so that the parent, which all else waits for, keeps a core to itself


def can_fork() -> bool:
    """A fork would copy another thread's locks, or an event loop's signal handlers."""
    asyncio = sys.modules.get("asyncio")
    return threading.active_count() == 1 and not (asyncio and asyncio._get_running_loop())


class InTurns(Generic[T]):
    """`share(k, n)` gives items k, k + n, k + 2n and so on. An InputError is raised in its item's place."""

    def __init__(self, share: Callable[[int, int], Iterator[T]], processes: int) -> None:
        self._pipes: list[Connection] = []
        self._processes: list[multiprocessing.process.BaseProcess] = []
        self._turn = 0
        context = multiprocessing.get_context("fork")
        # They inherit this mask, so Ctrl-C reaches only us.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            for number in range(processes):
                ours, theirs = context.Pipe(duplex=False)
                self._pipes.append(ours)
                with theirs:
                    with contextlib.suppress(AttributeError, OSError):  # only Linux can, and up to a limit
                        fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
                    arguments = share(number, processes), theirs
                    (process := context.Process(target=self._send, args=arguments, daemon=True)).start()
                self._processes.append(process)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def __iter__(self) -> "InTurns[T]":
        return self

    def __next__(self) -> T:
        try:
            item: T | Exception = self._pipes[self._turn].recv()
        except (EOFError, OSError):  # it was killed, as the kernel does when memory is short
            item = MemoryError()
        if isinstance(item, Exception):
            self.close()
            raise item
        self._turn = (self._turn + 1) % len(self._pipes)
        return item

    def is_ready(self) -> bool:
        """Whether the next item, or the end, has begun to arrive."""
        return self._pipes[self._turn].poll()

    def close(self) -> None:
        for process, pipe in zip(self._processes, self._pipes, strict=True):
            process.kill()
            process.join()
            pipe.close()

    def _send(self, items: Iterator[T], pipe: Connection) -> None:
        # With the parent as each pipe's only reader, our next write fails once it is gone, however it ended.
        for inherited in self._pipes:
            inherited.close()
        with contextlib.suppress(OSError):
            os.nice(_NICENESS)
        with contextlib.suppress(BrokenPipeError, MemoryError):
            try:
                for item in items:
                    pipe.send(item)
                pipe.send(StopIteration())
            except InputError as error:
                pipe.send(error)
