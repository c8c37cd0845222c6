"""Compares a point's labels with what the server says of itself."""

import math
import re
from collections.abc import Container, Iterator
from typing import Any

from agentbench.core.findings import Finding, finding
from agentbench.core.point import DRAM_TOLERANCE, Point, same_length
from agentbench.core.records import ServerInfo
from agentbench.core.workers import DECODE, PREFILL
from agentbench.offload import backend_of

RUST_REMEDY = "vLLM's Rust front end has no route for that. Check its log, or let agentbench launch it."
# The labels that may agree without being equal.
HOST_GB, LENGTH, DRAFT_MODEL, METHOD = "host GB", "acceptance length", "draft model", "method"


def check_labels(
    point: Point, info: ServerInfo, optional: Container[str] = (), role: str | None = None
) -> Iterator[Finding]:
    """An `optional` label needs the server's word only if the point has it.

    A point's offload is that of prefill, and its drafting that of decode.
    """
    unconfirmed = []
    for name, label, said in (
        *_geometry(point, info),
        *(_offload(point, info) if role != DECODE else ()),
        *(_drafting(point, info) if role != PREFILL else ()),
    ):
        if said is None:
            unconfirmed += [name] if label is not None or name not in optional else []
        elif label is not None and not agree(name, label, said):
            seen = f"The point has {name} {_show(label)}, but the server runs with {_show(said)}."
            yield finding("label-contradicted", "error", seen)
    if info.prefix_caching is False and not point.offloads and role != DECODE:
        yield finding("prefix-caching-off", "warning", "The server runs without prefix caching.")
    if unconfirmed:
        remedy = "Only its sidecar or store knows that." if unconfirmed == [HOST_GB] else None
        remedy = "This engine has no route for that." if info.engine else remedy
        remedy = RUST_REMEDY if info.rust_frontend else remedy
        seen = f"The server does not report: {', '.join(unconfirmed)}."
        yield finding("label-unconfirmed", "unknown", seen, remedy)


def _geometry(point: Point, info: ServerInfo) -> Iterator[tuple[str, Any, Any]]:
    yield "TP", point.tp, info.tp_label
    yield "DCP", point.dcp, info.dcp
    # A launched point always has these, and an attached one has them from the server.
    for name, label, said in (("PP", point.pp, info.pp), ("PCP", point.pcp, info.pcp)):
        if label is not None and said is not None:
            yield name, label, said
    if (point.tp or 1) > 1 and None not in (point.ep, info.expert_parallel, info.dp):
        yield "expert parallelism", point.ep != 1, info.expert_parallel
        yield "data-parallel attention", point.dp_attn, info.dp != 1


def _offload(point: Point, info: ServerInfo) -> Iterator[tuple[str, Any, Any]]:
    yield "offload", point.offload, info.offload
    if point.offload != "none":
        if point.dram_gb or info.offload in (None, point.offload):
            yield HOST_GB, point.dram_gb, info.dram_gb
        if "lazy" in backend_of(point).settings or point.lazy_offload:
            yield "lazy offload", point.lazy_offload, info.lazy_offload
        if point.chunk_tokens and info.chunk_tokens:
            yield "chunk size", point.chunk_tokens, info.chunk_tokens  # the sidecar may round it up
        if point.offload:
            yield "prefix caching", True, info.prefix_caching


def _drafting(point: Point, info: ServerInfo) -> Iterator[tuple[str, Any, Any]]:
    speculation = point.speculation
    no_drafts = 0 if point.spec_decoding == "none" else None
    yield "draft tokens", speculation.draft_tokens if speculation else no_drafts, info.draft_tokens
    if speculation and info.draft_tokens != 0:
        yield METHOD, speculation.method, info.spec_method
        if speculation.draft_model:
            yield DRAFT_MODEL, speculation.draft_model, info.draft_model
        if speculation.draft_sample_method:
            yield "draft sampling", speculation.draft_sample_method, info.draft_sample_method
        length = "real verification" if info.synthetic is False else info.acceptance_length
        yield LENGTH, speculation.acceptance_length, length


def agree(name: str, label: Any, said: Any) -> bool:
    if name == HOST_GB:
        return math.isclose(label, said, rel_tol=DRAM_TOLERANCE)
    if name == LENGTH:
        return not isinstance(said, str) and same_length(label, said)
    if name == DRAFT_MODEL:  # either may be the other's folder, or its place in the Hub's cache
        return any(_last_name(a) in re.split("/|--", b.lower()) for a, b in ((label, said), (said, label)))
    if name == METHOD:  # vLLM renames every model's own MTP method, such as deepseek_mtp
        return bool(label == said or (label.endswith("mtp") and said.endswith("mtp")))
    return bool(label == said)


def _last_name(model: str) -> str:
    return model.lower().rstrip("/").rpartition("/")[2]


def _show(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return f"{value:g}" if isinstance(value, float) else str(value)
