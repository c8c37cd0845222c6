"""What a live server or a measured run can tell a prediction."""

from dataclasses import dataclass

from agentbench.core.endpoint import endpoint_for, open_session
from agentbench.core.errors import InputError
from agentbench.core.point import RequestOptions
from agentbench.core.records import ServerInfo
from agentbench.core.text import listed
from agentbench.inputs.load import Input, each_run, find_inputs
from agentbench.predict.calibrate import Fit, Rows, fit, joined, rows_of
from agentbench.results.expected import recorded_host_tokens
from agentbench.results.folder import Run
from agentbench.results.summary import Summary
from agentbench.runner.sizing import KnownServer
from agentbench.serving.info import read_server_info
from agentbench.simulator.profile import Profile
from agentbench.sweep.grid import Grid, attached_points


@dataclass(frozen=True, slots=True)
class Calibration:
    fit: Fit
    servers: list[KnownServer]  # one for each point


async def ask_server(url: str, request: RequestOptions) -> KnownServer:
    async with open_session() as session:
        info = await read_server_info(endpoint_for(session, url, request), None)
    if not info.gpu_kv_tokens:
        raise InputError(f"{url} does not report the size of its KV cache. Give --gpu-kv-tokens instead.")
    (point,) = attached_points(Grid(), info)
    return KnownServer(_name("server", info), point, info, info.host_kv_tokens)


def calibrate(runs: tuple[str, ...], profile: Profile) -> Calibration:
    inputs, typed = find_inputs(runs), listed(runs)
    if any(one.published for one in inputs):
        raise InputError(f"--calibrate needs the requests of a run's folder, and {typed} has none.")

    def evidence(_: Input, run: Run, summary: Summary) -> tuple[tuple[Rows, Rows], KnownServer] | None:
        if not (summary.valid and (info := run.server) and _is_modelled(run)):
            return None
        lengths, launched = summary.figures.acceptance, bool(run.manifest.commands) and not info.simulated
        server = KnownServer(_name("run", info), summary.point, info, recorded_host_tokens(run), launched)
        return rows_of(run, lengths.measured or lengths.configured, profile), server

    if not (valid := [one for one in each_run(inputs, evidence) if one]):
        raise InputError(
            f"--calibrate needs a valid point, and {typed} has none that it can model. It leaves out "
            "several workers, and data parallelism that is open-loop or has several GPUs to an engine."
        )
    servers = [server for _, server in valid]
    if len(models := sorted({server.point.model for server in servers})) > 1:
        raise InputError(
            f"--calibrate fits one model, and {typed} has {', '.join(models)}. Give one's points."
        )
    first, rest = (joined([rows[kind] for rows, _ in valid]) for kind in (0, 1))
    return Calibration(fit(profile, first, rest), servers)


def _is_modelled(run: Run) -> bool:
    point, is_routed_freely = run.manifest.point, run.manifest.open_loop and run.engines > 1
    return not point.workers and run.engines == point.engines and not is_routed_freely


def _name(kind: str, info: ServerInfo) -> str:
    return f"a simulated {kind}" if info.simulated else f"a {'dry ' * info.dry}{kind} of {info.model}"
