"""From a config's points to trials that the virtual clock can run."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cache

from msgspec import structs

from agentbench.core.arguments import argument_count, turns_caching_off
from agentbench.core.errors import InputError, Refusal
from agentbench.core.groups import grouped
from agentbench.core.point import VLLM, Point
from agentbench.core.records import TraceSet, prefix_bound_tokens
from agentbench.core.scenario import Scenario
from agentbench.core.terms import Terms
from agentbench.core.text import percent
from agentbench.core.tiers import Tiers
from agentbench.dry.gpus import USUAL_SEQUENCES, known_gpu, usual_batch_tokens
from agentbench.dry.plugin import protocol
from agentbench.predict.calibrate import COSTS
from agentbench.predict.caveats import caveats
from agentbench.predict.evidence import Calibration, calibrate
from agentbench.predict.missing import ask_for_missing
from agentbench.predict.virtual import Trial
from agentbench.runner.sizing import KnownServer, Sizes, geometry, host_bytes_a_token, model_place, size_point
from agentbench.runner.timing import GENERIC_PROFILE, step_times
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
    calibrate: tuple[str, ...]  # RUNs, or points' folders
    seed: int


@dataclass(frozen=True, slots=True)
class Case:
    point: Point
    sizes: Sizes
    selection: TraceSet
    trial: Trial
    terms: Terms
    setup_at: Callable[
        [int], tuple[Point, Setup]
    ]  # another concurrency, which a config's arguments may follow
    searchable: bool = True  # by the fast model
    caveats: tuple[str, ...] = ()  # what bends its answer

    def at(self, conc: int) -> "Case":
        point, setup = self.setup_at(conc)
        return replace(self, point=point, trial=replace(self.trial, conc=conc, setup=setup))


@dataclass(frozen=True, slots=True)
class DrySizes:
    engine: protocol.WorkerSizes
    host_tokens: int | None
    chunk_tokens: int | None

    @property
    def most_prefix_tokens(self) -> int | None:
        return prefix_bound_tokens(self.engine.gpu_tokens, self.engine.gpu_blocks, self.engine.span_tokens)


@dataclass(frozen=True, slots=True)
class _Sized:
    planned: Planned
    sizes: Sizes
    timing: Profile
    servers: list[KnownServer]  # whose capacities count


def prepare_cases(
    planned: list[Planned], asked: Asked, dry: DrySizes | None = None
) -> tuple[list[Case], list[str]]:
    """Also notes on what was done and left undone. `dry` is of the one launch that serves all the points."""
    planned, notes = chosen(planned, asked)
    sized = [_sized(one, asked, dry) for one in planned]
    ask_for_missing([(one.planned, one.sizes) for one in sized])
    cases = [_case(one, asked, dry) for one in sized]
    for one, case in zip(sized, cases, strict=True):
        if asked.calibrate:
            notes.append(_fit_note(_calibration(one.planned, asked.calibrate)))
        if case.point.dram_gb and (case.point.isl or case.trial.traces[0].open_loop):
            notes.append(
                "No band or DRAM is sought for fixed lengths, or for a trace that sets its own load."
            )
    return cases, list(dict.fromkeys(notes))


def _sized(one: Planned, asked: Asked, dry: DrySizes | None) -> _Sized:
    timing, named, servers = _profile(one), _named_profile(one), list(filter(None, [asked.server]))
    if asked.calibrate:
        calibration = _calibration(one, asked.calibrate)
        timing = calibration.fit.profile
        servers += (w for w in calibration.servers if w.serves(one.point) or (w.info.simulated and not named))
    sizes = size_point(one, named, servers, download=True)
    if dry:
        sizes, timing = _as_dry(sizes, timing, dry)
    return _Sized(one, sizes, timing, servers)


def _case(sized: _Sized, asked: Asked, dry: DrySizes | None) -> Case:
    one, point, sizes = sized.planned, sized.planned.point, sized.sizes
    said: tuple[str, ...] = ()
    with located(one.locate):
        setup = _setup(point, sizes, _tiers(point, sizes), sized.timing, sized.servers)
        traces, selection = _selected(one.scenario, asked.seed, setup.max_model_len)
        scenario = as_replayed(one.scenario, traces, point.conc)
    if asked.calibrate:
        said = tuple(_fit_caveats(_calibration(one, asked.calibrate), point))
    elif not one.stated.profile:
        model, gpu = model_place(point, one.stated.model_config), known_gpu(one.stated.gpu, point.runner)
        profile, said = step_times(setup.profile, point, model, gpu, lambda: traces, download=True)
        setup = replace(setup, profile=profile)
    elif one.stated.gpu:
        said = (f"Times are those of the profile {one.stated.profile}, whatever the GPU.",)
    if asked.server and not asked.server.is_laid_out_as(point):
        said += ("Some rows differ from the server in parallelism, so its cache sizes are not theirs.",)
    bounds = [w.info.most_prefix_tokens for w in sized.servers] + [dry and dry.most_prefix_tokens]
    if uneven := any(bound and bound > _UNEVEN * setup.tiers.gpu_tokens for bound in bounds):
        seen = f"The prefix cache of {point.model} can hold far more than vLLM's KV cache size"
        who = "the fast model cannot tell: no band or DRAM is sought" if dry else "only --dry can tell"
        said += (f"{seen}, by an amount that {who}.",)

    def setup_at(conc: int) -> tuple[Point, Setup]:
        other = _at_conc(one, conc)
        return other, _setup(other, sizes, setup.tiers, setup.profile, sized.servers)

    trial = Trial(traces, scenario, point.conc, asked.seed, setup, point.engines)
    said = (*caveats(point, sizes, selection, trial), *said)
    return Case(
        point, sizes, selection, trial, one.terms, setup_at, searchable=not (dry and uneven), caveats=said
    )


def _at_conc(one: Planned, conc: int) -> Point:
    """As its row has it, with the command line's arguments. If the row refuses, it keeps its own."""
    point = structs.replace(one.point, conc=conc)
    with contextlib.suppress(InputError):
        if one.expand_at:
            own, other = one.expand_at(one.point.conc).point, one.expand_at(conc).point
            arguments = other.engine_args + point.engine_args[len(own.engine_args) :]
            return structs.replace(point, engine_args=arguments, speculation=other.speculation)
    return point


@cache
def _selected(scenario: Scenario, seed: int, limit_tokens: int) -> tuple[list[Trace], TraceSet]:
    return select_traces(_load_traces(scenario, seed), scenario, limit_tokens)


def _named_profile(one: Planned) -> Profile | None:
    with located(one.locate, "server", "profile"):
        return _load_profile(one.stated.profile) if one.stated.profile else None


def _profile(one: Planned) -> Profile:
    """The named one or the generic one, with what is known of the model's KV and of vLLM's limits."""
    named = _named_profile(one)
    profile = named or _load_profile(GENERIC_PROFILE)
    if not named and (gpu := known_gpu(one.stated.gpu, one.point.runner)):
        limits = {"max_num_seqs": USUAL_SEQUENCES, "max_batched_tokens": usual_batch_tokens(gpu)}
        profile = structs.replace(profile, **limits)
    if kv := size_point(one, named, download=True).kv:
        profile = structs.replace(profile, kv_heads=kv.heads, kv_bytes_per_token=kv.token_bytes)
    return profile


def _calibration(one: Planned, runs: tuple[str, ...]) -> Calibration:
    return _calibrate(runs, _profile(one))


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


def restated(one: Planned, stated: Stated) -> Planned:
    return replace(one, stated=replace(one.stated, **{k: v for k, v in asdict(stated).items() if v}))


def chosen(planned: list[Planned], asked: Asked) -> tuple[list[Planned], list[str]]:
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
        kept.append(restated(replace(one, point=structs.replace(point, server=server)), asked.stated))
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
                    f"{flag} {tokens:,} is given for rows that differ in model, layout or host tier. State "
                    "it under `server` on each row, or choose rows with --key, --tp, --dcp and --offload."
                )
    return kept, notes


def _tiers(point: Point, sizes: Sizes) -> Tiers:
    tiers = sizes.tiers(point)
    assert tiers
    if tiers.gpu_tokens < tiers.block_tokens:
        raise Refusal("The GPU's cache is smaller than one block. Correct its size.", "server")
    return tiers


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


def _fit_note(calibration: Calibration) -> str:
    found, points = calibration.fit, len(calibration.servers)
    simulated = any(server.info.simulated or server.info.dry for server in calibration.servers)
    costs = ", ".join(f"{name.replace('_', '-')}: {getattr(found.profile, name):.3g}" for name in COSTS)
    return (
        f"Fitted to {points} {'simulated ' * simulated}point{'s' * (points > 1)}, "
        f"for TP {found.profile.tp}: {costs}. Median error: {percent(found.ttft_error, 0)} in TTFT without "
        f"a queue, {percent(found.tpot_error, 0)} in TPOT."
    )


def _fit_caveats(calibration: Calibration, point: Point) -> Iterator[str]:
    found = calibration.fit
    if found.ttft_error is None or found.tpot_error is None:
        unfitted = "prefill" if found.ttft_error is None else "decode"
        yield f"The run has too few requests to fit {unfitted}. Add a point at --conc 1."
    if not calibration.servers[0].serves(point):
        yield f"Those times are of {calibration.servers[0].info.model}, not {point.model}."
