"""What vLLM or a backend would refuse, or run as something else, found before any weights load."""

import os

from msgspec.structs import replace

from agentbench.core.arguments import (
    argument_count,
    check_arguments,
    check_speculative_keys,
    flags_in,
    turns_caching_off,
)
from agentbench.core.errors import Incomplete, Refusal, choices_hint
from agentbench.core.model import Shape
from agentbench.core.point import CONNECTORS, Point
from agentbench.offload.backends import block_tokens, chunk_unit

_ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
_BACKEND = "kv-offload-backend"
_OWNED_EXTRAS = (
    "cpu_bytes_to_use cpu_bytes_to_use_per_rank num_cpu_blocks kv_offload_backend lazy_offload "
    "lmcache.mp.host lmcache.mp.port lmcache.mp.server_urls"
)
_OWNED_SIDECAR = (
    "--host --port --http-host --http-port --l1-size-gb --l1-manager --chunk-size "
    "--rpc-address --rpc-port --metrics-host --metrics-port"
)
_OWNED_STORE = "mode master_server_address global_segment_size"


def check_point(point: Point) -> Point:
    """Returns it with any --speculative-config among its arguments merged into its own."""
    check_offload_name(point)
    engine_args, extras = check_arguments(point.engine_args)
    if speculation := point.speculation:
        speculation = replace(speculation, extras=speculation.extras | extras)
        check_speculative_keys(speculation.extras, verified=speculation.acceptance_length is None)
    elif extras:
        message = "--speculative-config is given, but the point does not speculate. Give it draft-tokens."
        raise Refusal(message, "server", "args", "speculative-config")
    point = replace(point, engine_args=engine_args, speculation=speculation)
    _check_geometry(point)
    _check_backend(point)
    return point


def check_offload_name(point: Point) -> None:
    if point.offload not in CONNECTORS:
        raise Incomplete(
            f"There is no backend {point.offload}. {choices_hint(point.offload or '', CONNECTORS)}",
            _BACKEND,
            "name",
        )


def needs_shape(point: Point) -> bool:
    return (point.dcp or 1) > 1


def check_model(point: Point, shape: Shape | None) -> None:
    tp, dcp = point.tp or 1, point.dcp or 1
    if shape and shape.heads and shape.kv_heads and not shape.mla and dcp > 1 and point.pcp == 1:
        # DCP only shares out the copies that ranks hold once there are more of them than KV heads.
        copies, queries = tp // shape.kv_heads, shape.heads // shape.kv_heads
        suited = [n for n in range(1, max(copies, 1) + 1) if tp % n == 0 and queries % n == 0]
        if dcp not in suited:
            raise Refusal(
                f"DCP {dcp} does not suit a model with {shape.kv_heads} KV heads and {shape.heads} query "
                f"heads at TP {tp}. Choose a DCP from {', '.join(map(str, suited))}.",
                "dcp-size",
            )
    if point.offload != "lmcache":
        return
    block, asked_block = block_tokens(point), argument_count(point.engine_args, "--block-size")
    if block and asked_block and block < asked_block:
        message = f"kv-block-size is {block}, but vLLM is told to use at least {asked_block}. Correct it."
        raise Refusal(message, "server", "kv-block-size")
    unit = chunk_unit(point)
    if point.chunk_tokens and point.chunk_tokens % unit:
        seen = f"is no multiple of block size {block}" if block else "may be no multiple of the block size"
        raise Refusal(
            f"LMCache's chunk of {point.chunk_tokens:,} tokens {seen} times DCP {dcp}. Set chunk-size to a "
            f"multiple of {unit:,}, or {'leave it out' if block else 'state kv-block-size'}.",
            _BACKEND,
            "chunk-size",
        )


def _check_geometry(point: Point) -> None:
    tp, dcp, pcp = point.tp or 1, point.dcp or 1, point.pcp or 1
    if point.ep not in (1, tp):
        raise Incomplete(f"vLLM spreads experts over all {tp} ranks or none. Set ep to 1 or {tp}.", "ep")
    if dcp > 1 and point.dp_attn:
        raise Refusal("With dp-attn each engine has TP 1, which DCP cannot divide. Drop one.", "dcp-size")
    if pcp > 1 and dcp not in (1, pcp, tp * pcp):
        raise Refusal(f"With PCP {pcp}, vLLM takes a DCP of 1 or {pcp}. Change dcp-size.", "dcp-size")
    if pcp > 1 and dcp > 1 and point.offload == "lmcache":
        raise Refusal("LMCache takes DCP or PCP, not both. Drop one.", "pcp-size")


def _check_backend(point: Point) -> None:
    if point.offload != "none" and turns_caching_off(point.engine_args):
        message = "Offload needs prefix caching: without it, vLLM only warns and stores nothing. Turn it on."
        raise Refusal(message, "server", "args", "enable-prefix-caching")
    expands = "expandable_segments:True" in (os.environ | point.server.env).get(_ALLOCATOR, "")
    own_allocator = {"--enable-cumem-allocator", "--enable-sleep-mode"} & set(flags_in(point.engine_args))
    if point.offload != "none" and expands and not own_allocator:
        message = f"vLLM takes no connector with expandable_segments in {_ALLOCATOR}. Unset it."
        raise Refusal(message, "server", "env", _ALLOCATOR)
    for key, given, backends in (
        ("lazy", point.lazy_offload, ("vllm-simple",)),
        ("chunk-size", point.chunk_tokens, ("lmcache",)),
        ("args", point.sidecar_args, ("lmcache", "mooncake")),
        ("store", point.store, ("mooncake",)),
    ):
        if given and point.offload not in backends:
            raise Refusal(
                f"{key} is for {' and '.join(backends)}, not {point.offload}. Remove it.", _BACKEND, key
            )
    sidecar_flags = flags_in(point.sidecar_args)
    for key, clashes in (
        ("extra-config", [name for name in point.connector_extras if name in _OWNED_EXTRAS.split()]),
        ("args", [f for f in sidecar_flags if any(owned.startswith(f) for owned in _OWNED_SIDECAR.split())]),
        ("store", [name for name in point.store if name in _OWNED_STORE.split()]),
    ):
        for name in clashes:
            message = (
                f"{name} sets what the point owns. Use the budget, lazy or chunk-size; addresses are chosen."
            )
            raise Refusal(message, _BACKEND, key, name)
