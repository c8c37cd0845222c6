"""What a live server or a measured run can tell a prediction."""

from dataclasses import dataclass

from agentbench.core.errors import InputError
from agentbench.core.records import Account
from agentbench.core.scenario import Scenario
from agentbench.report.inputs.load import each_run, find_inputs
from agentbench.results.expected import recorded_host_tokens
from agentbench.results.folder import Run
from agentbench.runner.predict.calibrate import Fit, fit, joined, rows_of
from agentbench.runner.sizing import Witness
from agentbench.serving.account import read_account
from agentbench.serving.endpoint import Endpoint, key_headers, open_session
from agentbench.simulator.profile import Profile
from agentbench.sweep.grid import Grid, attached_points


@dataclass(frozen=True, slots=True)
class Calibration:
    fit: Fit
    witnesses: list[Witness]  # one for each point


async def ask_server(url: str) -> Witness:
    async with open_session() as session:
        account = await read_account(Endpoint(session, url, key_headers(None)), None)
    if not account.gpu_kv_tokens:
        raise InputError(f"{url} does not tell the size of its KV cache. Give --gpu-kv-tokens instead.")
    (point,) = attached_points(Grid(), account, Scenario(), None, False)
    return Witness(_name("server", account), point, account, account.host_kv_tokens)


def calibrate(typed: str, profile: Profile) -> Calibration:
    inputs = find_inputs([typed])
    if any(one.published for one in inputs):
        raise InputError(f"--calibrate needs the requests of a run's folder, and {typed} has none.")
    found = each_run(
        inputs,
        lambda _, run, summary: (
            (
                rows_of(
                    run, summary["acceptance"]["measured"] or summary["acceptance"]["configured"], profile
                ),
                Witness(
                    _name("run", run.account),
                    run.manifest.point,
                    run.account,
                    recorded_host_tokens(run),
                    bool(run.manifest.commands) and not run.account.simulated,
                ),
            )
            if summary["valid"] and run.account and _is_modelled(run)
            else None
        ),
    )
    if not (valid := [one for one in found if one]):
        raise InputError(
            f"--calibrate needs a valid point, and {typed} has none that it can model. It leaves out "
            "several workers, and data parallelism that is open-loop or has several GPUs to an engine."
        )
    witnesses = [witness for _, witness in valid]
    if len(models := sorted({witness.point.model for witness in witnesses})) > 1:
        raise InputError(
            f"--calibrate fits one model, and {typed} has {', '.join(models)}. Give one's points."
        )
    first, rest = (joined([rows[kind] for rows, _ in valid]) for kind in (0, 1))
    return Calibration(fit(profile, first, rest), witnesses)


def _is_modelled(run: Run) -> bool:
    point = run.manifest.point
    return (
        not point.workers
        and run.engines == point.engines
        and not (run.manifest.open_loop and run.engines > 1)
    )


def _name(kind: str, account: Account) -> str:
    return (
        f"a simulated {kind}" if account.simulated else f"a {'dry ' * account.dry}{kind} of {account.model}"
    )
