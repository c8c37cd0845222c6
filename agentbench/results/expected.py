"""What a run's caches should have served: its own calls, in their order, through the cache model."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush

import msgspec

from agentbench.core.blocks import Runs, count_blocks
from agentbench.core.records import Request, block_span_tokens, hit_unit_tokens
from agentbench.core.tiers import Tiers
from agentbench.offload import backend_of
from agentbench.results.counters import Growth, window_samples
from agentbench.results.folder import Run
from agentbench.results.summary import ExpectedShares, Shares
from agentbench.serving.capacity import tiers_of
from agentbench.simulator.cache import Cache
from agentbench.simulator.calls import Strands
from agentbench.simulator.profile import Profile

# Of the measured requests. More would make a large sweep slow to compare, and tell little more.
MOST_REQUESTS = 4000
# Below this share of the prompt tokens, there was too little for a host tier to deliver.
_LEAST_ALLOWED_SHARE = 0.02


def expected_reuse(run: Run, observed: Shares) -> ExpectedShares | None:
    """None where a capacity, or the observed shares, are unknown."""
    tiers = _tiers(run)
    if not tiers or observed.gpu_share is None or (run.manifest.open_loop and run.engines > 1):
        return None
    begun = [r for r in run.requests if r.ttft_s is not None and r.input_tokens and r.status != "failed"]
    begun.sort(key=_first_s)
    before = sum(request.phase != "measure" for request in begun)
    if partial := len(begun) - before > MOST_REQUESTS:
        # The counters are read once a second, so the stretch ends at a reading.
        samples = window_samples(run.pooled)
        cut_s = _first_s(begun[before + MOST_REQUESTS])
        last = next((sample for sample in samples if sample.t_s >= cut_s), samples[-1])
        observed = Growth(samples[0].values, last.values).cache_shares()
        begun = begun[: bisect_left(begun, last.t_s, key=_first_s)]
    gpu, host, total = _replay(begun, tiers, run.engines)
    gpu_seen, host_seen, computed_seen = observed.gpu_share, observed.host_share, observed.computed_share
    if not total or gpu_seen is None or host_seen is None or computed_seen is None:
        return None
    allowed = (gpu + host) / total - gpu_seen  # for the host, of what the GPU did not serve
    return ExpectedShares(
        gpu_share=gpu / total,
        host_share=host / total,
        computed_share=1 - (gpu + host) / total,
        observed=Shares(gpu_seen, host_seen, computed_seen),
        delivered_share=host_seen / allowed if min(allowed, host / total) >= _LEAST_ALLOWED_SHARE else None,
        requests=len(begun) - before,
        partial=partial,
        gpu_tokens=tiers.gpu_tokens,
        host_tokens=tiers.host_tokens,
    )


def recorded_host_tokens(run: Run) -> int | None:
    manifest, info = run.manifest, run.server
    if info and info.simulated and manifest.profile:
        return msgspec.convert(manifest.profile, Profile).tiers(manifest.point).host_tokens
    return (info.host_kv_tokens if info else None) or manifest.host_kv_tokens


def _tiers(run: Run) -> Tiers | None:
    point, info = run.manifest.point, run.server
    if not (info and info.gpu_kv_tokens and info.block_tokens and info.prefix_caching):
        return None
    if info.most_prefix_tokens:  # it hits only at checkpoints, of which the model knows nothing
        return None
    host_tokens = 0 if point.offload == "none" else recorded_host_tokens(run)
    if host_tokens is None or point.isl or point.workers or info.engine:  # the model is of one vLLM
        return None
    unit = hit_unit_tokens(point, info)
    # Unless the backend has chunks, a unit above the block is the engine's, and binds both tiers.
    own = block_span_tokens(point, info)
    block = own if backend_of(point).storage.chunk_tokens or info.simulated else unit
    if info.simulated:  # whose backends all behave alike
        gpu_tokens, lazy = info.gpu_kv_tokens, point.lazy_offload
        return Tiers(gpu_tokens=gpu_tokens, block_tokens=block, host_tokens=host_tokens, lazy=lazy)
    return tiers_of(point, info.gpu_kv_tokens, host_tokens, block, unit)


def _first_s(request: Request) -> float:
    return request.start_s + (request.ttft_s or 0.0)


def _replay(begun: list[Request], tiers: Tiers, engines: int) -> list[int]:
    """The measured prompts' tokens: from the GPU, from the host, and in all."""
    sizes = (r.planned_input_tokens // blocks for r in begun if (blocks := count_blocks(r.blocks)))
    # The chat template's tokens lie between the blocks, and are spread over them here.
    drift = sum(r.input_tokens or 0 for r in begun) / max(1, sum(r.planned_input_tokens for r in begun))
    tokens_each, strands = min(sizes, default=1) * drift, Strands(tiers.block_tokens)
    found = [0, 0, 0]
    for engine in range(engines):
        own = [request for request in begun if request.lane % engines == engine]
        prompts = [
            strands.runs(
                r.trace, (r.lane, r.play), r.blocks, tokens_each, r.system_tokens * drift, r.input_tokens or 0
            )
            for r in own
        ]
        for request, hits in zip(own, _hits(own, prompts, Cache(tiers)), strict=True):
            if request.phase == "measure":
                found = [found[0] + hits[0], found[1] + hits[1], found[2] + (request.input_tokens or 0)]
    return found


def _hits(requests: list[Request], prompts: list[Runs], cache: Cache) -> Iterator[tuple[int, int]]:
    """No record tells when a request was admitted, so it takes its blocks at its first token.

    That keeps the order of admission, on which the hits depend.
    """
    running: list[tuple[float, int, int]] = []
    unseen = deque(sorted(range(len(requests)), key=lambda number: requests[number].start_s))
    earlier_s = 0.0
    for number, (request, runs) in enumerate(zip(requests, prompts, strict=True)):
        if cache.tiers.looks_ahead and number not in cache.locked:
            while unseen and requests[unseen[0]].start_s <= max(request.start_s, earlier_s):
                waiting = unseen.popleft()
                cache.look_up(waiting, prompts[waiting])
        prompt, output, earlier_s = request.input_tokens or 0, request.output_tokens or 1, _first_s(request)
        hits = None
        while hits is None:
            if not running or running[0][0] > earlier_s:
                hits = cache.acquire(runs, prompt, output, number)
            # A real engine does not reserve whole outputs, and so may hold one request more.
            if hits is None and running:
                _, ended, tokens = heappop(running)
                cache.release(prompts[ended], tokens, tokens - 1)
            elif hits is None:
                break
        if hits:
            cache.computed(runs, prompt, output)
            heappush(running, (request.end_s, number, prompt + output))
        yield hits or (0, 0)
