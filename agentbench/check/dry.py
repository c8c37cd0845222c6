"""`check --dry`: starts each distinct launch over pretend GPUs, and proves its host tier."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from agentbench.check.inputs import checked_at
from agentbench.compliance.acceptance import Checked, Verdict, only
from agentbench.core.endpoint import open_session
from agentbench.core.errors import BEFORE_LOG, InputError, Keys, LaunchError, Placed
from agentbench.core.findings import finding
from agentbench.core.groups import grouped
from agentbench.core.point import BYTES_PER_GIB, Point
from agentbench.core.records import ENGINE, ServerInfo
from agentbench.core.secrets import mask
from agentbench.core.text import listed, tell
from agentbench.dry.gpus import gpus
from agentbench.dry.models import BadModelConfig
from agentbench.dry.plugin.protocol import WorkerSizes
from agentbench.offload import backend_of
from agentbench.runner.dry import (
    DryOptions,
    Refused,
    Unsupported,
    check_model_configs,
    dry_services,
    installed,
    make_dry,
)
from agentbench.runner.launch import Launch
from agentbench.runner.plan import launch_key
from agentbench.runner.prepare import CheckOptions
from agentbench.runner.sizing import shadow_warning
from agentbench.runner.target import Target, dry_target
from agentbench.serving.info import find_model, take_first_step
from agentbench.sweep.planned import Planned
from agentbench.validity.workers import check_workers

# Nothing is timed, so the proof need not wait for a profile's steps.
_QUICK = {"step_s": 0.001, "prefill_token_s": 0.0, "decode_token_s": 0.0, "context_token_s": 0.0}


async def check_launches_dry(planned: list[Planned], options: DryOptions) -> list[Checked]:
    checked, ready = [], []
    for one in planned:
        try:
            ready.append(_quick(make_dry(one, options)))
        except Placed as error:
            if not isinstance(error.cause, Unsupported):
                raise
            checked.append(checked_at(one, error.place, only("dry-unknown", "unknown", str(error.cause))))
    check_model_configs(ready)
    for one in ready:
        installed(one.point)
    launches, said = grouped(ready, lambda one: launch_key(one.point, dry_services)), set[str]()
    for number, same in enumerate(launches.values(), 1):
        try:
            target, notes = dry_target(same[:1])
        except Placed as error:  # of this machine, and not of the config
            if isinstance(error.cause, BadModelConfig):
                raise
            checked += (
                checked_at(one, one.locate(()), only("dry-unknown", "unknown", str(error.cause)))
                for one in same
            )
            continue
        tell(*(n for n in notes if n not in said), f"[{number}/{len(launches)}] {same[0].point.name}")
        said.update(notes)
        verdict, keys = await _check(target, same[0].point)
        checked += (
            replace(checked_at(one, one.locate(keys), verdict), simulated=True, dry=True) for one in same
        )
    return checked


def _quick(one: Planned) -> Planned:
    assert one.point.dry
    dry = structs.replace(one.point.dry, costs=one.point.dry.costs | _QUICK)
    return replace(one, point=structs.replace(one.point, dry=dry))


async def _check(target: Target, point: Point) -> tuple[Verdict, Keys]:
    """Also the setting that is at fault, if one is. The logs are kept unless it passes."""
    folder = Path(tempfile.mkdtemp(prefix="agentbench-check-"))
    launch = Launch(target, point, folder)
    keys: Keys = ()
    try:
        verdict = await _judge(launch, point)
    except Refused as error:
        verdict, keys = only("launch-refused", "error", str(error)), error.keys(point)
    except (LaunchError, InputError) as error:
        verdict = only("dry-unknown", "unknown", mask(str(error), launch.secrets).partition(BEFORE_LOG)[0])
    except BaseException:
        await launch.stop()
        shutil.rmtree(folder)
        raise
    await launch.stop()
    if all(found.level == "warning" for found in verdict.findings):
        shutil.rmtree(folder)
        return verdict, keys
    first, *rest = verdict.findings
    first = structs.replace(first, message=f"{first.message} The logs are in {folder}.")
    return replace(verdict, findings=(first, *rest)), keys


async def _judge(launch: Launch, point: Point) -> Verdict:
    async with open_session() as session:
        await launch.start(session, lambda _: None)
        endpoints, proof = launch.endpoints(session), None
        served = await find_model(endpoints[ENGINE], None)
        if not (failure := await take_first_step(endpoints[ENGINE], served.id)):
            info = (infos := await launch.infos(endpoints))[ENGINE]
            pool, _ = await launch.text_pool(endpoints, info.model)
            probers = launch.probers(endpoints, infos, pool, secrets.token_hex(8))
            proof = await launch.prove(probers, CheckOptions())
        failure = failure or await take_first_step(endpoints[ENGINE], served.id)
        if failure or launch.deaths():
            raise LaunchError(f"The server started, and then failed: {failure or 'a process ended'}.")
    findings = list(check_workers(point, infos, info))
    if proof and proof.served is False:
        findings.append(finding("offload-broken", "error", proof.detail))
    elif proof and not proof.served:
        findings.append(finding("offload-unproven", "unknown", proof.detail, ""))
    if warning := shadow_warning(point, info.gpu_kv_tokens, info.host_kv_tokens):
        findings.append(finding("offload-too-small", "warning", warning, ""))
    sizes = launch.dry_sizes()
    assert sizes
    return Verdict(tuple(findings), " ".join(_describe(point, info, sizes)))


def _describe(point: Point, info: ServerInfo, sizes: WorkerSizes) -> Iterator[str]:
    assert point.dry
    each = f" on each of {point.engines} engines" if point.engines > 1 else ""
    blocks = listed(f"{size:,}" for size in sizes.block_tokens)
    kv, weights, reserve = (
        f"{(n or 0) / BYTES_PER_GIB:.1f} GiB"
        for n in (sizes.kv_bytes, sizes.weights_bytes, sizes.reserve_bytes)
    )
    estimate = f" and an estimated {reserve} of activations" if sizes.reserve_bytes else ""
    yield f"vLLM {info.version} starts on {point.gpus} x {gpus()[point.dry.gpu].name}."
    yield f"Block size {blocks}; hit unit {sizes.hit_unit_tokens:,}."
    yield f"The GPU holds {sizes.gpu_tokens:,} tokens{each}: {sizes.gpu_blocks:,} blocks in {kv} a GPU,"
    yield f"beside {weights} of weights{estimate}."
    if info.most_prefix_tokens:
        yield f"That counts running requests; cached prefixes can reach {info.most_prefix_tokens:,}."
    if point.offloads:
        held = f"holds {info.host_kv_tokens:,} tokens" if info.host_kv_tokens else "is of unknown size"
        chunks = f" in chunks of {info.chunk_tokens:,}" if "chunk-size" in backend_of(point).settings else ""
        yield f"The {point.offload} tier {held}{chunks}, and served a stored prompt."
