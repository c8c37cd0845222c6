"""One run at a time in a folder."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from agentbench.core.errors import InputError


@contextlib.contextmanager
def claim(out: Path) -> Iterator[None]:
    """The kernel drops the lock when we end, in whatever way, so it is never stale."""
    path = out / ".lock"
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = path.open("a")
    except OSError as error:
        raise InputError(f"{out}: cannot be written: {error.strerror}. Choose another --out.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(lock.fileno()).st_ino != path.stat().st_ino:  # its holder has just removed it
                raise BlockingIOError
        except (BlockingIOError, FileNotFoundError):
            raise InputError(f"Another run is using {out}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise InputError(f"{out}: cannot be locked: {error.strerror}. Choose a local --out.") from None
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
