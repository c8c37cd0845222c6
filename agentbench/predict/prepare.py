"""From a config's points to trials that the virtual clock can run."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache

from msgspec import structs

from agentbench.core.arguments import argument_count, turns_caching_off
from agentbench.core.errors import InputError, Refusal
from agentbench.core.groups import grouped
from agentbench.core.point import VLLM, Point
from agentbench.core.records import TraceSet, prefix_bound_tokens
from agentbench.core.scenario import Scenario
from agentbench.core.text import listed, percent, tokens_text
from agentbench.core.tiers import Tiers
from agentbench.dry.plugin import protocol
from agentbench.predict.calibrate import COSTS
from agentbench.predict.evidence import Calibration, calibrate
from agentbench.predict.virtual import Trial
from agentbench.runner.dry import GENERIC_PROFILE
from agentbench.runner.sizing import KnownServer, Sizes, geometry, host_bytes_a_token, size_point
from agentbench.serving.capacity import engine_gpus
from agentbench.simulator.engine import Setup, engine_setup
from agentbench.simulator.profile import Profile, load_profile
from agentbench.sweep.planned import Planned, Stated, located
from agentbench.workload.corpus import as_replayed, load_traces, select_traces
from agentbench.workload.trace import Trace

MAX_POINTS = 500
_UNEVEN = 1.25  # about a rung of the band's ladder
_DRY_SOURCE, _ONE_SERVER = "a dry run", "the model is of one vLLM server."
_load_traces, _load_profile, _calibrate = cache(load_traces), cache(load_profile), cache(calibrate)


@dataclass(frozen=True, slots=True)
class Asked:
    """The command line's own sources, which go over the config's."""

    stated: Stated
    block_tokens: int | None
    server: KnownServer | None
    calibrate: str | None
    seed: int


@dataclass(frozen=True, slots=True)
class Case:
    point: Point
    sizes: Sizes
    selection: TraceSet
    trial: Trial
    searchable: bool = True  # by the fast model


@dataclass(frozen=True, slots=True)
class DrySizes:
    engine: protocol.WorkerSizes
    host_tokens: int | None
    chunk_tokens: int | None

    @property
    def most_prefix_tokens(self) -> int | None:
        return prefix_bound_tokens(self.engine.gpu_tokens, self.engine.gpu_blocks, self.engine.span_tokens)


def prepare_cases(
    planned: list[Planned], asked: Asked, dry: DrySizes | None = None
) -> tuple[list[Case], list[str]]:
    """Also notes on what the prediction rests on. `dry` is of the one launch that serves all the points."""
    (planned, notes), cases = chosen(planned, asked), []
    for one in planned:
        point = one.point
        with located(one.locate, "server", "profile"):
            named = _load_profile(one.stated.profile) if one.stated.profile else None
        timing, servers, said = _timing(one, named, asked, bool(dry))
        sizes = size_point(one, named, servers, download=True)
        if dry:
            sizes, timing = _as_dry(sizes, timing, dry)
        bounds = [w.info.most_prefix_tokens for w in servers] + [dry and dry.most_prefix_tokens]
        if uneven := any(bound and sizes.gpu and bound > _UNEVEN * sizes.gpu[0] for bound in bounds):
            seen = f"The prefix cache of {point.model} can hold far more than vLLM's KV cache size"
            who = "the fast model cannot tell: no band or DRAM is sought" if dry else "only --dry can tell"
            said.append(f"{seen}, by an amount that {who}.")
        with located(one.locate):
            setup = _setup(point, sizes, _tiers(point, sizes), timing, servers)
            traces, selection = _selected(one.scenario, asked.seed, setup.max_model_len)
            scenario = as_replayed(one.scenario, traces, point.conc)
        trial = Trial(traces, scenario, point.conc, asked.seed, setup, point.engines)
        cases.append(Case(point, sizes, selection, trial, searchable=not (dry and uneven)))
        notes += (*said, *_assumptions(cases[-1]))
    return cases, list(dict.fromkeys(notes))


@cache
def _selected(scenario: Scenario, seed: int, limit_tokens: int) -> tuple[list[Trace], TraceSet]:
    return select_traces(_load_traces(scenario, seed), scenario, limit_tokens)


def _timing(
    one: Planned, named: Profile | None, asked: Asked, dry: bool
) -> tuple[Profile, list[KnownServer], list[str]]:
    """The costs, the servers whose capacities count, and notes on both."""
    timing, servers, notes = named or _load_profile(GENERIC_PROFILE), list(filter(None, [asked.server])), []
    if kv := size_point(one, named, download=True).kv:
        timing = structs.replace(timing, kv_heads=kv.heads, kv_bytes_per_token=kv.token_bytes)
    if asked.calibrate:
        calibration = _calibrate(asked.calibrate, timing)
        timing, notes = calibration.fit.profile, list(_calibration_notes(calibration, one.point))
        servers += (w for w in calibration.servers if w.serves(one.point) or (w.info.simulated and not named))
    elif not named:
        seen = "Times come from the generic profile `node`, not from this model"
        notes.append(f"{seen}, and the shares move with them. Give --profile{' or --calibrate' * (not dry)}.")
    if asked.server and not asked.server.is_laid_out_as(one.point):
        notes.append("Some rows have another geometry than the server, so its capacities are not theirs.")
    return timing, servers, notes


def _assumptions(case: Case) -> Iterator[str]:
    point, scenario = case.point, case.trial.scenario
    if case.sizes.kv and not case.sizes.shape:
        yield f"{point.model}: config.json is not at hand, so its KV is taken to be the profile's."
    if not (scenario.traces or scenario.isl):
        yield "The traces are generated, and the band moves with them. Give yours with --traces."
    if point.dram_gb and (point.isl or case.trial.traces[0].open_loop):
        yield "No band or DRAM is sought for fixed lengths, or for a trace that sets its own load."
    if point.speculation and not point.speculation.acceptance_length:
        yield "Drafts that are really verified have no known acceptance, so none is counted."


def _as_dry(sizes: Sizes, timing: Profile, dry: DrySizes) -> tuple[Sizes, Profile]:
    engine = dry.engine
    sizes = replace(
        sizes,
        gpu=(engine.gpu_tokens, _DRY_SOURCE + ", with activations estimated" * bool(engine.reserve_bytes)),
        host=None if dry.host_tokens is None else (dry.host_tokens, _DRY_SOURCE),
        block_tokens=engine.hit_unit_tokens,
        chunk_tokens=dry.chunk_tokens,
        shape=sizes.shape and replace(sizes.shape, max_tokens=engine.max_model_len),
    )
    limits = {name: getattr(engine, name) for name in ("max_model_len", "max_num_seqs", "max_batched_tokens")}
    return sizes, structs.replace(timing, **limits)


def chosen(planned: list[Planned], asked: Asked) -> tuple[list[Planned], list[str]]:
    given = {name: value for name, value in asdict(asked.stated).items() if value}
    kept, notes = [], []
    for one in planned:
        point = one.point
        is_other = (point.workers or point.engine != VLLM) and f"{point.key}: {_ONE_SERVER}"
        uncached = turns_caching_off(point.engine_args) and f"{point.name} has no prefix caching."
        if why := is_other or one.reason or uncached:
            notes.append(f"Not predicted: {why}")
            continue
        server = structs.replace(
            point.server, kv_block_tokens=asked.block_tokens or point.server.kv_block_tokens
        )
        kept.append(
            replace(one, point=structs.replace(point, server=server), stated=replace(one.stated, **given))
        )
    if not kept:
        raise InputError(notes[0])
    if len(kept) > MAX_POINTS:
        raise InputError(f"{len(kept):,} points are above the limit of {MAX_POINTS}. Choose with --key.")
    # One count cannot be true of two geometries, and would hide the very difference that is asked about.
    for flag, count, shape in (
        ("gpu-kv-tokens", lambda one: one.stated.gpu_tokens, lambda p: (p.model, geometry(p))),
        (
            "host-kv-tokens",
            lambda one: one.point.dram_gb and one.stated.host_tokens,
            lambda p: (p.model, geometry(p), p.dram_gb, p.offload),
        ),
    ):
        for tokens, same in grouped(kept, count).items():
            if tokens and len({shape(one.point) for one in same}) > 1:
                raise InputError(
                    f"{flag} {tokens:,} is given for rows that differ in model, geometry or host tier. State "
                    "it under `server` on each row, or choose rows with --key, --tp, --dcp and --offload."
                )
    return kept, notes


def _tiers(point: Point, sizes: Sizes) -> Tiers:
    if tiers := sizes.tiers(point):
        if tiers.gpu_tokens < tiers.block_tokens:
            raise Refusal("The GPU's cache is smaller than one block. Correct its size.", "server")
        return tiers
    unknown = {
        "--gpu-kv-tokens": sizes.gpu,
        "--host-kv-tokens": sizes.host,
        "--kv-block-size": sizes.block_tokens,
    }
    seen = f"The KV of {point.model} cannot be worked out, since {sizes.no_kv_reason}."
    if sizes.kv:
        held = sizes.host and sizes.host[0]
        host = f"The host tier holds {tokens_text(held)} tokens, but the" if held else "The"
        seen = f"{host} size of the GPU's cache is unknown."
    file = ", or --model-config" if not (sizes.kv or sizes.shape) and sizes.block_tokens else ""
    raise Refusal(
        f"{seen} Give {listed(flag for flag, found in unknown.items() if not found)}, "
        f"as vLLM logs at start-up{file}; "
        "or take them from a server with --url, or from a run with --calibrate.",
        "model",
    )


def _setup(point: Point, sizes: Sizes, tiers: Tiers, timing: Profile, servers: list[KnownServer]) -> Setup:
    def argument(flag: str) -> int | None:
        return argument_count(point.engine_args, flag)

    gpus, token_bytes = engine_gpus(point), timing.kv_bytes_per_token
    if not sizes.kv and tiers.host_tokens:  # it only times the loads
        token_bytes = host_bytes_a_token(point, tiers) / gpus * timing.shards(gpus, point.dcp or 1)
    limits = (
        argument("--max-model-len"),
        *(w.info.max_model_len for w in servers),
        sizes.shape and sizes.shape.max_tokens,
    )
    profile = structs.replace(
        timing,
        kv_bytes_per_token=token_bytes,
        max_model_len=next((limit for limit in limits if isinstance(limit, int)), timing.max_model_len),
        max_num_seqs=argument("--max-num-seqs") or timing.max_num_seqs,
        max_batched_tokens=argument("--max-num-batched-tokens") or timing.max_batched_tokens,
    )
    return engine_setup(point, profile, gpus, tiers)


def _calibration_notes(calibration: Calibration, point: Point) -> Iterator[str]:
    found, points = calibration.fit, len(calibration.servers)
    simulated = any(server.info.simulated or server.info.dry for server in calibration.servers)
    costs = ", ".join(f"{name.replace('_', '-')}: {getattr(found.profile, name):.3g}" for name in COSTS)
    yield (
        f"Fitted to {points} {'simulated ' * simulated}point{'s' * (points > 1)}, "
        f"for TP {found.profile.tp}: {costs}. Median error: {percent(found.ttft_error, 0)} in TTFT without "
        f"a queue, {percent(found.tpot_error, 0)} in TPOT."
    )
    if found.ttft_error is None or found.tpot_error is None:
        unfitted = "prefill" if found.ttft_error is None else "decode"
        yield f"The run has too few requests to fit {unfitted}. Add a point at --conc 1."
    if not calibration.servers[0].serves(point):
        yield f"Those times are of {calibration.servers[0].info.model}, not {point.model}."
