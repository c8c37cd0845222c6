"""A run folder's jobs, and what Slurm says of them.

A job is known by a random name, written down before it is submitted, so that none can be lost and no
stranger's is ever cancelled. States come from squeue, since sacct needs an accounting database.
"""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from agentbench.core.errors import InputError
from agentbench.results.folder import write_json
from agentbench.serving.allocation import ask_slurm

FOLDER = "slurm"
_OVER = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REVOKED TIMEOUT"


class Ticket(msgspec.Struct, frozen=True):
    name: str
    points: dict[str, str]  # each one's name, and a digest of its settings


@dataclass(frozen=True, slots=True)
class JobState:
    job: str
    state: str
    place: str  # its nodes, or why it waits

    @property
    def is_over(self) -> bool:
        return self.state in _OVER.split()


def keep(out: Path, ticket: Ticket) -> None:
    (out / FOLDER).mkdir(exist_ok=True)
    write_json(out / FOLDER / f"{ticket.name}.json", ticket)


def drop(out: Path, ticket: Ticket) -> None:
    (out / FOLDER / f"{ticket.name}.json").unlink(missing_ok=True)


def live_tickets(out: Path) -> list[Ticket]:
    """Those of jobs that have ended are dropped."""
    tickets = []
    for path in sorted((out / FOLDER).glob("agentbench-*.json")):
        try:
            tickets.append(msgspec.json.decode(path.read_bytes(), type=Ticket))
        except ValueError as error:
            raise InputError(
                f"{path}: not the record of a job: {error}. Remove it if the job has ended."
            ) from None
    try:
        states = read_states(tickets)
    except InputError as error:
        raise InputError(
            f"Jobs may still write to {out}. If none does, remove {out / FOLDER}. {error}"
        ) from None
    live = [ticket for ticket in tickets if ticket.name in states and not states[ticket.name].is_over]
    for ticket in tickets:
        if ticket not in live:
            drop(out, ticket)
    return live


def read_states(tickets: list[Ticket]) -> dict[str, JobState]:
    """By name. Slurm forgets a job some minutes after its end."""
    if not tickets:
        return {}
    names = ",".join(ticket.name for ticket in tickets)
    lines = ask_slurm(
        "squeue", "--noheader", "--all", "--states=all", f"--name={names}", "--format=%j|%i|%T|%R"
    )
    rows = (line.split("|", 3) for line in lines.splitlines() if line.count("|") >= 3)
    return {name: JobState(*rest) for name, *rest in rows}


def cancel(states: list[JobState]) -> None:
    if jobs := [state.job for state in states if not state.is_over]:
        ask_slurm("scancel", *jobs)
