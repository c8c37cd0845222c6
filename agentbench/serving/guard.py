"""Runs one server, and ends its whole process tree when its own standard input closes.

The pipe closes even when the harness is killed with SIGKILL, so no engine outlives it. Should the guard be
killed too, a shell that has waited on a pipe of the guard's ends what is left.

    python -m agentbench.serving.guard LOG COMMAND...

If the server exits unasked, its status is printed at once. It is also the guard's own exit status.
"""

import contextlib
import ctypes
import os
import secrets
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import IO

import psutil

from agentbench.core.secrets import find_secrets, mask

TERMINATE_WAIT_S = 20.0
# A killed engine can take long to give its pinned memory back.
KILL_WAIT_S = 120.0
_POLL_S = 0.05
_PR_SET_CHILD_SUBREAPER = 36
_LONGEST_LINE_BYTES = 2**20
_MARK = "AGENTBENCH_GUARD"  # in the environment of all that descends from one server
# Its command line names neither us nor Python, since whatever killed the guard may go by those names.
_WATCH = 'read -r _; exec "$GUARD_PROGRAM" -P -c "$GUARD_CODE"'


def guard(log_path: str, command: list[str]) -> int:
    if sys.platform == "linux":
        # Workers whose parent has died then become our children, not init's, and can still be found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    asked = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: asked.set())

    watcher = _watch(mark := secrets.token_hex(16))
    server = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {_MARK: mark},
    )
    copier = threading.Thread(target=_copy, args=(server.stdout, log_path, command), daemon=True)
    copier.start()
    try:
        while server.poll() is None and not asked.is_set():
            if select.select([sys.stdin], [], [], _POLL_S)[0]:
                break
        if server.poll() is not None:
            os.write(1, b"%d\n" % _shell_status(server.returncode))
    finally:
        _end(lambda: _descendants(server, watcher.pid))
        watcher.kill()
        watcher.wait()
        copier.join(timeout=2)
    return _shell_status(-signal.SIGKILL if server.returncode is None else server.returncode)


def _shell_status(returncode: int) -> int:
    return 128 - returncode if returncode < 0 else returncode


def _copy(output: IO[bytes], log_path: str, command: list[str]) -> None:
    hidden = find_secrets(command)  # vLLM logs its arguments
    with open(log_path, "ab", buffering=0) as log:
        while line := output.readline(_LONGEST_LINE_BYTES):
            with contextlib.suppress(OSError):  # on a full disk, the server must still not block
                log.write(mask(line.decode(errors="replace"), hidden).encode())


def _watch(mark: str) -> "subprocess.Popen[bytes]":
    code = f"from agentbench.serving.guard import end_orphans; end_orphans({os.getpid()}, {mark!r})"
    return subprocess.Popen(
        ["/bin/sh", "-c", _WATCH],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        env=os.environ | {"GUARD_PROGRAM": sys.executable, "GUARD_CODE": code},
        start_new_session=True,
    )


def _descendants(server: "subprocess.Popen[bytes]", watcher_pid: int) -> set[psutil.Process]:
    tree = {process for process in psutil.Process().children(recursive=True) if process.pid != watcher_pid}
    server.poll()
    for orphan in {process.pid for process in tree} - {server.pid}:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(orphan, os.WNOHANG)
    return tree


def end_orphans(session: int, mark: str) -> None:
    """A worker may leave the guard's session, and one that sets its title overwrites its environment."""
    known: set[psutil.Process] = set()

    def left() -> set[psutil.Process]:
        alive = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                ours = (
                    process in known
                    or os.getsid(process.pid) == session
                    or process.environ().get(_MARK) == mark
                )
                if ours and process.status() != psutil.STATUS_ZOMBIE:
                    alive |= {process, *process.children(recursive=True)}
        known.update(alive)
        return alive

    _end(left)


def _end(left: Callable[[], set[psutil.Process]]) -> None:
    for number, wait_s in ((signal.SIGTERM, TERMINATE_WAIT_S), (signal.SIGKILL, KILL_WAIT_S)):
        deadline_s = time.monotonic() + wait_s
        signalled: set[psutil.Process] = set()
        while (tree := left()) and time.monotonic() < deadline_s:
            for process in tree - signalled:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
            signalled.update(tree)
            time.sleep(_POLL_S)


if __name__ == "__main__":
    # A plain exit would wait for the copier, should something that we cannot end hold its pipe.
    os._exit(guard(sys.argv[1], sys.argv[2:]))
