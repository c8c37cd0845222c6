"""Rules for the host tier: whether it was seen to serve, and why it served so little."""

from collections.abc import Iterator

from agentbench.core import records
from agentbench.core.blocks import count_blocks, shared_blocks
from agentbench.core.findings import Finding, finding
from agentbench.offload import BACKENDS, backend_of
from agentbench.results.counters import Growth, whole_point, window_samples
from agentbench.results.expected import recorded_host_tokens
from agentbench.results.folder import Run
from agentbench.results.summary import Figures
from agentbench.serving.capacity import tiers_of
from agentbench.simulator.cache import Lru

# A host hit in this last share of the window shows that a sidecar lived to the end.
_LATE_SHARE = 0.02
_NEAR_ZERO_SHARE = 0.01
# Of a tier's capacity, what prompts can count on: replies and the rounding to units take some.
_SURE_SHARE = 0.7
# Prompts that run at once miss each other's blocks, so a little reuse is lost whatever the caches hold.
_NEEDED_SHARE = 0.05
# A hit ends on a whole unit, half a unit short on average, and drafting gives up one more.
_LOST_UNITS = 1.5
_NOTHING = "This point says nothing about the backend's cache hits."


def host_proven(run: Run, figures: Figures) -> bool | None:
    """Whether the host tier serves, by the proof or by hits in the window. None: no evidence."""
    if any(event.proof.served is False for event in run.events_of(records.OffloadCheckEvent)):
        return False
    proof = _proof(run, closing=False)
    return True if figures.cache.host_share or (proof and proof.served) else None


def check_offload(run: Run, figures: Figures) -> Iterator[Finding]:
    offload, host_share = run.manifest.point.offload, figures.cache.host_share
    if offload == "none" and host_share:
        seen = f"The point has offload none, but {host_share:.1%} of its prompt tokens came from a connector."
        yield finding("label-contradicted", "error", seen)
    if not run.manifest.point.offloads:
        return
    opening, closing = _proof(run, closing=False), _proof(run, closing=True)
    if opening and opening.served is False:
        yield finding("offload-broken", "error", opening.detail)
        return
    lost = list(_losses(run, closing))
    yield from lost
    if not run.completed or any(found.level == "error" for found in lost):
        return
    proven = host_proven(run, figures)
    if not proven:
        why = opening.detail if opening else "No proof was tried."
        yield finding("offload-unproven", "unknown", f"The host tier was never seen to serve. {why}")
    elif not closing and _may_have_died(run):
        seen = "The sidecar is out of sight, and nothing shows that it outlived the window."
        yield finding("offload-unproven", "unknown", seen)
    if host_share is not None and host_share < _NEAR_ZERO_SHARE:
        yield _why_idle(run, figures, bool(proven))


def _proof(run: Run, *, closing: bool) -> records.OffloadCheck | None:
    return next(
        (event.proof for event in run.events_of(records.OffloadCheckEvent) if event.closing == closing), None
    )


def _may_have_died(run: Run) -> bool:
    assert run.server
    (window,) = run.events_of(records.WindowEvent)
    return is_out_of_sight(run.manifest, run.server) and not served_late(run.pooled, window)


def is_out_of_sight(manifest: records.Manifest, info: records.ServerInfo) -> bool:
    """vLLM serves on without a dead sidecar, and we do not see that of an attached server die."""
    in_process = (backend := BACKENDS.get(manifest.point.offload or "")) and not backend.sidecar
    return not (manifest.commands or info.simulated or in_process)


def served_late(pooled: list[records.Sample], window: records.WindowEvent) -> bool:
    late_s = window.end_s - _LATE_SHARE * (window.end_s - window.t_s)
    samples = window_samples(pooled)
    earlier = [sample for sample in samples if sample.t_s < late_s]
    return bool(
        earlier and Growth(earlier[-1].values, samples[-1].values).of(records.BY_SOURCE, records.HOST_HIT)
    )


def _losses(run: Run, closing: records.OffloadCheck | None) -> Iterator[Finding]:
    for event in run.events_of(records.DegradedEvent):
        ending = "and found it again" if event.recovered else "for good"
        seen = f"vLLM's log says that it lost its sidecar {ending}, and served on without it."
        yield finding("offload-lost", "warning" if event.recovered else "error", seen)
    if closing and closing.served is False:
        seen = f"The host tier had served, and no longer did after the window. {closing.detail}"
        yield finding("offload-lost", "error", seen)
    elif closing and closing.served is None:
        seen = f"The sidecar is out of sight, and was not shown to have outlived the window. {closing.detail}"
        yield finding("offload-unproven", "unknown", seen)


def _why_idle(run: Run, figures: Figures, proven: bool) -> Finding:
    assert run.server
    cache, info = figures.cache, run.server
    served_share = (cache.gpu_share or 0) + (cache.host_share or 0)
    seen = f"{cache.host_share:.1%} of the prompt tokens came from the host"
    unit = records.hit_unit_tokens(run.manifest.point, info)
    reusable = sum(max(0.0, request.ideal_tokens - _LOST_UNITS * unit) for request in run.completed)
    counted = figures.tokens.server_input or sum(r.planned_input_tokens for r in run.completed)
    missed_share = reusable / counted - served_share
    # An LRU evicts this point's blocks only once the point has itself brought in more than it holds.
    engine = whole_point(run.pooled)
    new_tokens = (engine.of(records.BY_SOURCE, records.COMPUTED) or 0) + (
        engine.of(records.GENERATED_TOKENS) or 0
    )
    if max(reusable / counted, served_share) < _NEEDED_SHARE:
        return finding("offload-not-needed", "warning", f"{seen}: hardly any was used again.", _NOTHING)
    if missed_share < _NEEDED_SHARE or new_tokens < (info.gpu_kv_tokens or 0):
        remedy = _NOTHING if run.manifest.open_loop else None
        return finding("offload-not-needed", "warning", f"{seen}: the GPU kept what was used again.", remedy)

    seen += f", while {missed_share:.0%} or more had been seen before and were computed again"
    return _why_missed(run, seen, proven, served_share + _NEEDED_SHARE, counted)


def _why_missed(run: Run, seen: str, proven: bool, due_share: float, counted: float) -> Finding:
    """It is broken if it had room for `due_share` of the `counted` prompt tokens, and else too small."""
    assert run.server
    point, info = run.manifest.point, run.server
    sidecar, never_evicted = backend_of(point).sidecar, False
    if sidecar and sidecar.churn_series:
        its_own = whole_point([sample for sample in run.samples if sample.source == point.offload])
        written, evicted = map(its_own.of, sidecar.churn_series)
        never_evicted = bool(written) and not evicted
    # Where a sidecar can tell its size, nothing else is trusted.
    host_tokens = info.host_kv_tokens if sidecar and sidecar.read_status else recorded_host_tokens(run)
    habits = tiers_of(point, 0, 0, 1)  # LMCache evicts well before it is full
    kept_share = 1.0 if info.simulated else habits.watermark * (1 - habits.evicted_share)
    capacity = _SURE_SHARE * kept_share * (host_tokens or 0) * run.engines
    within_reach = capacity and _reusable_within(
        run, capacity, _LOST_UNITS * records.hit_unit_tokens(point, info)
    )
    if never_evicted or within_reach / counted >= due_share:
        return finding("offload-broken", "warning", f"{seen}, though the host tier had room for them.")
    if host_tokens:
        gpu = f", and the GPU {info.gpu_kv_tokens:,}" if info.gpu_kv_tokens else ""
        return finding("offload-too-small", "warning", f"{seen}. It holds {host_tokens:,} tokens{gpu}.")
    if proven:
        seen += ". It passed its proof, so it has probably evicted them."
        return finding("offload-too-small", "warning", seen)
    return finding("offload-unproven", "unknown", f"{seen}: it is too small, or broken.")


def _reusable_within(run: Run, capacity_tokens: float, lost_tokens: float) -> float:
    """What an LRU of that size would have served in the window. A prompt computed again takes no room."""
    requests = sorted((r for r in run.requests if r.status in records.COMPLETED), key=lambda r: r.start_s)
    blocks = sum(count_blocks(request.blocks) for request in requests)
    block_tokens = sum(request.planned_input_tokens for request in requests) / max(1, blocks)
    held, served = Lru(), 0.0
    for request in requests:
        strands = [(hash((request.lane, request.play, first)), count) for first, count in request.blocks]
        kept = tuple((first, min(count, held.reach(first, 0))) for first, count in strands)
        hit = shared_blocks(tuple(strands), kept)
        served += max(0.0, hit * block_tokens - lost_tokens) * (request.phase == "measure")
        for first, count in reversed(strands):
            held.put(first, 0, count)
        held.shrink_to(int(capacity_tokens / block_tokens))
    return served
