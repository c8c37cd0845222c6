"""What vLLM would refuse, or run as something else, found before any weights load."""

import os
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from agentbench.core.arguments import (
    SPECULATIVE,
    argument_value,
    flags_in,
    json_or_text,
    refuse_owned,
    spells,
    split_argument,
    turns_caching_off,
)
from agentbench.core.errors import Incomplete, InputError, Refusal
from agentbench.core.mistakes import Mistakes, together
from agentbench.core.model import Shape
from agentbench.core.point import MAX_RANKS, VLLM, Point
from agentbench.core.text import listed
from agentbench.offload import BACKENDS, backend_of, check_offered, taking
from agentbench.offload.backend import ROW_KEY, Setting

_ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
_MEMORY_SHARES = ("--gpu-memory-utilization", "--device-memory-utilization")
_ADDRESS = "agentbench chooses the address, and speaks plain HTTP to it."
_BACKEND = "Use --offload and --dram-gb, or a row's kv-offload-backend."
_OWNED = {
    "--model": "Give --model before the `--`, or the entry's model and server.model-path.",
    "--host": "Give --host before the `--`.",
    "--tensor-parallel-size": "Use --tp, or a row's tp.",
    "--decode-context-parallel-size": "Use --dcp, or a row's dcp-size.",
    "--pipeline-parallel-size": "Use a config, and a row's pp.",
    "--prefill-context-parallel-size": "Use a config, and a row's pcp-size.",
    "--data-parallel-size": "Use a config, and a row's tp and dp-attn.",
    "--enable-expert-parallel --no-enable-expert-parallel": "Use a config, and a row's ep.",
    "--kv-transfer-config --kv-offloading-size --kv-offloading-backend": _BACKEND,
    "--disable-log-stats": "Cache shares and acceptance come from the counters that it turns off.",
    "--spec-method": "Give --spec-method before the `--`.",
    "--spec-model": "Use --draft-model.",
    "--spec-tokens": "Use --draft-tokens.",
    "--config": "A file could set anything: give its settings as arguments.",
    "--port --uds --headless --grpc --ssl-certfile": _ADDRESS,
}
_OWNED_SPECULATIVE = {
    "method": "Use --spec-method, or speculative.method.",
    "model": "Use --draft-model, or speculative.model.",
    "num_speculative_tokens": "Use --draft-tokens, or speculative.draft-tokens.",
    "num_speculative_tokens_per_batch_size": "A golden value holds for one draft length.",
    "enable_adaptive_verification": "A golden value holds for one draft length.",
    "draft_sample_method": "Use --draft-sample-method.",
    "rejection_sample_method": "Acceptance is synthetic in agentic runs, and real in fixed-length ones.",
    "synthetic_acceptance_length": "It comes from the golden curve.",
    "synthetic_acceptance_rates": "They come from the golden curve.",
}


def check_point(point: Point) -> Point:
    """Returns it with any --speculative-config among its arguments merged into its own."""
    check_offered(point, VLLM)
    with together() as mistakes:
        engine_args, extras = _check_arguments(point.engine_args, mistakes)
        if speculation := point.speculation:
            speculation = structs.replace(speculation, extras=speculation.extras | extras)
            with mistakes.noted():
                _check_speculative_keys(speculation.extras, verified=speculation.acceptance_length is None)
        elif extras:
            message = "--speculative-config is given, but the point does not speculate. Give it draft-tokens."
            mistakes.add(Refusal(message, "server", "args", "speculative-config"))
        point = structs.replace(point, engine_args=engine_args, speculation=speculation)
        for check in (_check_geometry, _check_backend, _check_settings, _check_memory_share):
            with mistakes.noted():
                check(point)
    return point


def _check_arguments(arguments: Sequence[str], mistakes: Mistakes) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The arguments to pass on, and the keys that they add to the point's speculative config.

    Those keys are taken out and merged, since vLLM would keep only the last of two such flags.
    """
    kept: list[str] = []
    extras: dict[str, Any] = {}
    rest = iter(arguments)
    for argument in rest:
        flag, key, value = split_argument(argument)
        with mistakes.noted():
            refuse_owned([argument], _OWNED)
            if spells(flag, SPECULATIVE):
                extras |= _speculative_keys(key, next(rest, "") if value is None else value)
            else:
                kept.append(argument)
    return tuple(kept), extras


def _check_speculative_keys(keys: dict[str, Any], *, verified: bool) -> None:
    for owned, remedy in _OWNED_SPECULATIVE.items():
        chooses_verifier = verified and owned == "rejection_sample_method" and keys.get(owned) != "synthetic"
        if owned in keys and not chooses_verifier:
            raise Refusal(
                f"The speculative key {owned} sets what the point owns. {remedy}", "speculative", owned
            )


def _speculative_keys(key: str, value: str) -> dict[str, Any]:
    parsed = json_or_text(value)
    keys = {key.replace("-", "_"): parsed} if key else parsed
    if not isinstance(keys, dict) or "." in key or not value:
        raise InputError(f"{SPECULATIVE} takes one JSON object, such as '{{\"prompt_lookup_max\": 3}}'.")
    return keys


def needs_shape(point: Point) -> bool:
    """Under dp-attn each engine has all the heads. Two of vLLM's flags can give a model other ones."""
    overrides, elsewhere = (
        argument_value(point.engine_args, f"--hf-{name}") for name in ("overrides", "config-path")
    )
    changed = elsewhere or (overrides and "head" in " ".join(point.engine_args))
    return (point.tp or 1) > point.engines and not changed


def check_model(point: Point, shape: Shape) -> None:
    """As ModelConfig.verify_with_parallel_config, and the attention layers, of vLLM 0.33.0."""
    tp, dcp, heads = point.tp or 1, point.dcp or 1, shape.heads
    kv_heads = None if shape.mla else shape.kv_heads  # under MLA every rank has the one latent
    if not heads:
        return

    def splits(ranks: int) -> bool:
        """KV heads are shared out evenly, or else copied evenly."""
        return not (heads % ranks or (kv_heads and kv_heads % ranks and ranks % kv_heads))

    if not splits(tp):
        seen = f"{heads} attention heads" if heads % tp else f"{kv_heads} KV heads"
        sizes = ", ".join(map(str, filter(splits, range(1, min(heads, MAX_RANKS) + 1))))
        raise Refusal(f"TP {tp} does not suit a model with {seen}. Choose a TP from {sizes}.", "tp")
    if kv_heads and dcp > 1 and point.pcp == 1 and tp % dcp == 0:
        # DCP only shares out the copies that ranks hold once there are more of them than KV heads.
        copies, queries = tp // kv_heads, heads // kv_heads
        suited = [n for n in range(1, max(copies, 1) + 1) if tp % n == 0 and queries % n == 0]
        if dcp not in suited:
            raise Refusal(
                f"DCP {dcp} does not suit a model with {kv_heads} KV heads and {heads} query "
                f"heads at TP {tp}. Choose a DCP from {', '.join(map(str, suited))}.",
                "dcp-size",
            )


def _check_memory_share(point: Point) -> None:
    for flag in _MEMORY_SHARES:
        if (typed := argument_value(point.engine_args, flag)) is None:
            continue
        try:
            share = float(typed)
        except ValueError:
            share = 0
        if not 0 < share <= 1:
            remedy = (
                f"For {share:g}%, write {share / 100:g}." if 1 < share <= 100 else "Write one such as 0.9."
            )
            message = f"{flag[2:]} is {typed}, and vLLM takes a share above 0 and at most 1. {remedy}"
            raise Refusal(message, "server", "args", flag)


def _check_geometry(point: Point) -> None:
    tp, dcp, pcp = point.tp or 1, point.dcp or 1, point.pcp or 1
    if point.ep not in (1, tp):
        raise Incomplete(f"vLLM spreads experts over all {tp} ranks or none. Set ep to 1 or {tp}.", "ep")
    if dcp > 1 and point.dp_attn:
        raise Refusal("With dp-attn each engine has TP 1, which DCP cannot divide. Drop one.", "dcp-size")
    if pcp > 1 and dcp not in (1, pcp, tp * pcp):
        raise Refusal(f"With PCP {pcp}, vLLM takes a DCP of 1 or {pcp}. Change dcp-size.", "dcp-size")


def _check_backend(point: Point) -> None:
    if point.offload != "none" and turns_caching_off(point.engine_args):
        message = "Offload needs prefix caching: without it, vLLM only warns and stores nothing. Turn it on."
        raise Refusal(message, "server", "args", "enable-prefix-caching")
    expands = "expandable_segments:True" in (os.environ | point.server.env).get(_ALLOCATOR, "")
    own_allocator = {"--enable-cumem-allocator", "--enable-sleep-mode"} & set(flags_in(point.engine_args))
    if point.offload != "none" and expands and not own_allocator:
        message = f"vLLM takes no connector with expandable_segments in {_ALLOCATOR}. Unset it."
        raise Refusal(message, "server", "env", _ALLOCATOR)


def _check_settings(point: Point) -> None:
    backend = backend_of(point)
    given: dict[Setting, list[str]] = {
        "lazy": [""] * point.lazy_offload,
        "chunk-size": [""] * bool(point.chunk_tokens),
        "extra-config": list(point.connector_extras),
        "args": flags_in(point.sidecar_args),
        "store": list(point.store),
    }
    for key, name in ((key, name) for key, names in given.items() for name in names):
        if key not in backend.settings:
            raise Refusal(
                f"{key} is for {listed(taking(key))}, not {point.offload}. Remove it.", ROW_KEY, key
            )
        # Of any backend: a row that was copied from another's would keep a setting that does nothing.
        owned = (word for one in BACKENDS.values() for word in one.settings.get(key, ()))
        if any(spells(name, word) if key == "args" else name == word for word in owned):
            remedy = "Use the budget, lazy or chunk-size; addresses are chosen."
            raise Refusal(f"{name} sets what the point owns. {remedy}", ROW_KEY, key, name)
    if backend.check:
        backend.check(point)
