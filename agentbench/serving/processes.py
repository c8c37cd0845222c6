"""Starts a server under a guard, waits until it is healthy, and stops it."""

import asyncio
import contextlib
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from agentbench.core.endpoint import Endpoint, Unreachable
from agentbench.core.errors import BEFORE_LOG, InputError, LaunchError
from agentbench.core.service import Service

_POLL_S = 0.1
_TAIL_LINES, _TAIL_CAUSES, _TAIL_BYTES, _TAIL_LINE_CHARACTERS = 15, 4, 2**20, 600
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_EXCEPTION = re.compile(r"\b[A-Z]\w*(?:Error|Exception): .*")
# -P keeps the working folder off the import path.
_PYTHON = (sys.executable, "-P", "-m")


def find_program(name: str, env: dict[str, str]) -> list[str]:
    if name == "agentbench":
        return [*_PYTHON, name]
    found = shutil.which(name, path=env.get("PATH")) or shutil.which(name, path=Path(sys.executable).parent)
    if not found and name == "vllm-router":
        raise InputError("`vllm-router` is not on PATH. Install agentbench with its extra `router`.")
    if not found:
        raise InputError(
            f"`{name}` is not on PATH. Activate the environment that has it, set a config's "
            "command-prefix, or attach to a running server with --url."
        )
    return [found]


def resolved(service: Service) -> list[str]:
    words, place = service.command, service.program_at
    find_program(words[0], service.env)
    return [*words[:place], *find_program(words[place], service.env), *words[place + 1 :]]


class Process:
    def __init__(self, service: Service, folder: Path, more_env: dict[str, str] | None = None) -> None:
        self.service = service
        self.log = folder / f"{service.name}.log"
        self._died_with: int | None = None
        command = resolved(service)
        for name, text in service.files.items():
            (folder / name).write_text(text, encoding="utf-8")
        with self.log.open("ab") as log:
            # In a session of its own, so that Ctrl-C reaches us alone and we stop things in order.
            self._guard = subprocess.Popen(
                [*_PYTHON, "agentbench.serving.guard", self.log, *command],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | service.env | (more_env or {}),
                start_new_session=True,
            )
        self._stopping = False

    def died_with(self) -> int | None:
        """Its exit status, if it has ended without our asking."""
        assert self._guard.stdout
        # poll, since select cannot take the high descriptors that many connections bring.
        pipe = select.poll()
        pipe.register(self._guard.stdout, select.POLLIN)
        if self._died_with is None and pipe.poll(0):
            if report := self._guard.stdout.readline():
                self._died_with = int(report)
            elif not self._stopping:
                self._died_with = self._guard.poll()
        return self._died_with

    async def stop(self) -> int:
        assert self._guard.stdin
        self.died_with()
        asked_before, self._stopping = self._stopping, True
        self._guard.stdin.close()
        while (status := self._guard.poll()) is None:
            await asyncio.sleep(_POLL_S / 5)
        if status < 0 and not asked_before:  # the guard was killed, and its group is what is left
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._guard.pid, signal.SIGKILL)
        return status

    def listens(self) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self._guard.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    listening = (c for c in process.net_connections("tcp") if c.status == psutil.CONN_LISTEN)
                    if any(c.laddr and c.laddr.port == self.service.port for c in listening):
                        return True
        return False

    def failure(self, what: str) -> LaunchError:
        with self.log.open("rb") as log:
            log.seek(max(0, self.log.stat().st_size - _TAIL_BYTES))
            text = _COLOUR.sub("", log.read().decode(errors="replace"))
        lines = [line[:_TAIL_LINE_CHARACTERS] for line in text.splitlines() if line.strip()]
        shown = lines[-_TAIL_LINES:]
        # vLLM's last words are only "see root cause above": a worker's exception, pages earlier.
        causes = {match[0]: line for line in lines[:-_TAIL_LINES] if (match := _EXCEPTION.search(line))}
        if causes:
            shown = [*list(causes.values())[-_TAIL_CAUSES:], "[...]", *shown]
        tail = "".join(f"\n  {line}" for line in shown)
        return LaunchError(f"`{self.service.title}` {what}.{BEFORE_LOG}{self.log}:{tail or ' it is empty.'}")


async def wait_until_healthy(
    awaited: Process, processes: list[Process], endpoint: Endpoint, timeout_s: float
) -> None:
    """It depends on the other processes, so none may die meanwhile."""
    deadline_s = time.monotonic() + timeout_s
    while True:
        with contextlib.suppress(Unreachable):
            if (await endpoint.fetch(awaited.service.health_path, timeout_s=5)).status == 200:
                break
        for process in processes:
            if (status := process.died_with()) is not None:
                await process.stop()  # only then is the log whole
                raise process.failure(f"exited with status {status} while starting")
        if time.monotonic() > deadline_s:
            raise awaited.failure(f"was not healthy after {timeout_s:g} s")
        await asyncio.sleep(_POLL_S)
    if not (awaited.service.wrapped or awaited.listens()):
        raise awaited.failure(f"is not the process that answers on port {awaited.service.port}")
