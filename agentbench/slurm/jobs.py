"""Submits jobs through submitit, and stays with them until they end."""

import os
import secrets
import shlex
import signal
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from agentbench.core.errors import InputError
from agentbench.core.text import tell
from agentbench.serving.allocation import SlurmError, ask_slurm
from agentbench.serving.machine import inherited_variables
from agentbench.slurm import inside, queue
from agentbench.slurm.order import VARIABLE, Order, OrderedPoint, pack
from agentbench.slurm.queue import JobState, Ticket
from agentbench.slurm.request import JobRequest

_FIRST_POLL_S, _LONGEST_POLL_S, _POLL_GROWTH, _TICK_S = 1.0, 30.0, 1.15, 0.1
_FIXED = {
    "export": "ALL",
    "no-requeue": True,  # a second start would find its points' folders taken
    "signal": "B:CONT@1",  # in place of submitit's warning of the time limit, which would kill the servers
}
# sbatch lets SBATCH_ variables overrule a script. Most are named after their option.
_VARIABLE_OF = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE"}
_NEVER_INHERITED = ("JOB_NAME", "OUTPUT", "ERROR", "REQUEUE", "WAIT", "ARRAY_INX", "CLUSTERS")

# Given the names of a job's points and how it ended, says whether the other jobs should go on.
OnEnd = Callable[[list[str], str], bool]


@dataclass(slots=True)
class JobWatch:
    out: Path
    tickets: list[Ticket]
    on_end: OnEnd
    signals: list[int] = field(default_factory=list)
    seen: dict[str, JobState] = field(default_factory=dict)


def run_jobs(
    order: Order, requests: list[JobRequest], digests: Mapping[str, str], adopted: list[Ticket], on_end: OnEnd
) -> bool:
    """Whether we were interrupted. Ctrl-C cancels the jobs. Any other end of ours leaves them running."""
    watch = JobWatch(Path(order.out), list(adopted), on_end)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:
            signal.signal(number, lambda number, _: watch.signals.append(number))
    try:
        for request in requests:
            if signal.SIGINT not in watch.signals:
                names = [one.point.name for one in request.planned]
                ticket = Ticket(f"agentbench-{secrets.token_hex(6)}", {n: digests.get(n, "") for n in names})
                queue.keep(watch.out, ticket)
                watch.tickets.append(ticket)
                _submit(order, request, ticket.name)
    except SlurmError:
        if signal.SIGINT not in watch.signals:  # which ends sbatch too
            new = watch.tickets[len(adopted) :]
            queue.cancel(list(queue.read_states(new).values()))
            queue.drop(watch.out, new[-1])
            raise
    _wait(watch)
    return bool(watch.signals)


def _submit(order: Order, request: JobRequest, name: str) -> None:
    import submitit

    items = [
        OrderedPoint(one.point, one.scenario, one.stated, one.position, one.terms) for one in request.planned
    ]
    tuning = list(inherited_variables({}))
    options, environment = request.options | _FIXED, dict(os.environ)
    for ours in (*_NEVER_INHERITED, *(_VARIABLE_OF.get(option, option) for option in options)):
        os.environ.pop(f"SBATCH_{ours.upper().replace('-', '_')}", None)
    os.environ[VARIABLE] = pack(replace(order, items=items, container=request.container, tuning=tuning))
    try:
        executor = submitit.SlurmExecutor(
            Path(order.out, queue.FOLDER), python=f"{shlex.quote(sys.executable)} -P"
        )
        executor.update_parameters(
            job_name=name,
            wckey=None,
            use_srun=False,  # the client is the batch script, and makes the steps
            stderr_to_stdout=True,
            additional_parameters=options,
        )
        executor.submit(inside.work)
    except RuntimeError as error:
        said = " ".join(dict.fromkeys(str(error).strip().splitlines()))
        raise SlurmError(
            f"Slurm refused the job of {request.planned[0].point.name}: {said}\nA partition or an account "
            "goes under `slurm` in the --runners file, or in SBATCH_PARTITION and SBATCH_ACCOUNT."
        ) from None
    finally:
        del os.environ[VARIABLE]
        os.environ.update(environment)


def _wait(watch: JobWatch) -> None:
    poll_s, goes_on, cancelled, trouble = _FIRST_POLL_S, True, False, ""
    while watch.tickets:
        if watch.signals not in ([], [signal.SIGINT]):
            tell(f"{len(watch.tickets)} jobs have not ended. They write to {watch.out}.")
            return
        heard = len(watch.signals)
        try:
            states = queue.read_states(watch.tickets)
            if (heard or not goes_on) and not cancelled:
                tell(
                    "Cancelling the jobs. Ctrl-C again stops waiting for them."
                    if heard
                    else "Cancelling the rest."
                )
                queue.cancel(list(states.values()))
                cancelled, poll_s = True, _FIRST_POLL_S
            for ticket in list(watch.tickets):
                goes_on &= _note(watch, ticket, states.get(ticket.name))
        except SlurmError as error:  # a controller that is down has not ended the jobs
            if trouble != (trouble := str(error)):
                tell(f"warning: {error} Trying again.")
        deadline_s = time.monotonic() + poll_s * (goes_on or cancelled or bool(trouble))
        while watch.tickets and len(watch.signals) == heard and time.monotonic() < deadline_s:
            time.sleep(_TICK_S)
        poll_s = min(_LONGEST_POLL_S, poll_s * _POLL_GROWTH)


def _note(watch: JobWatch, ticket: Ticket, state: JobState | None) -> bool:
    earlier, names = watch.seen.get(ticket.name), list(ticket.points)
    state = state or JobState(earlier.job if earlier else ticket.name, "GONE", "")
    log = watch.out / queue.FOLDER / f"{state.job}_0_log.out"
    if state != earlier:
        about = f"  {', '.join(names)}" if not earlier else ""
        where = f", log {log}" if state.state == "RUNNING" else ""
        tell(f"job {state.job}  {state.state} {state.place.replace('(None)', '')}".rstrip() + where + about)
        watch.seen[ticket.name] = state
    if not (state.is_over or state.state == "GONE"):
        return True
    watch.tickets.remove(ticket)
    lines = log.read_text(errors="replace").splitlines() if log.is_file() else []
    cause = next((line.removeprefix("error:") for line in reversed(lines) if line.startswith("error: ")), "")
    if cause:
        tell(f"error: job {state.job}:{cause}")
    goes_on = watch.on_end(names, f"Slurm job {state.job} ended as {state.state}.{cause}")
    queue.drop(watch.out, ticket)
    return goes_on


def check_ready(out: Path) -> None:
    try:
        import submitit  # noqa: F401
    except ImportError:
        raise InputError("--slurm needs submitit. Install agentbench with its extra `slurm`.") from None
    if "%" in str(out) or not str(out).isprintable():
        raise InputError(
            "Slurm reads % in a path as a pattern, and takes no line break. Choose another --out."
        )
    ask_slurm("sbatch", "--version")
