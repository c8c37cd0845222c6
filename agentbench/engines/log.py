"""What the log of a vLLM that we started says of it. A line that is absent tells nothing."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentbench.core.point import BACKENDS, BYTES_PER_GB, BYTES_PER_GIB
from agentbench.core.workers import EITHER, role_of

_BETWEEN_WORKERS = (
    *("NixlConnector", "NixlPullConnector", "NixlPushConnector"),
    *("MooncakeConnector", "MoRIIOConnector", "P2pNcclConnector"),
)
_START_BYTES = 32 * 2**20
_NUMBER = r"[0-9]{1,18}(?:\.[0-9]+)?"
# The size has two decimals, which is within 1% only from here on.
_SMALLEST_RANK_GIB = 1.0


def read_start(log: Path) -> dict[str, Any]:
    """Fields of an Account."""
    with log.open(encoding="utf-8", errors="replace") as file:
        text = file.read(_START_BYTES)
    arguments = _find(r"non-default args: (\{.*\})", text) or ""
    config = _find(r"Initializing a V1 LLM engine .*with config: (.*)", text) or ""
    # Not from the engine's line: the engines of a dense model each take themselves for the only one.
    dp = arguments and int(_find(r"'data_parallel_size': ([0-9]{1,9})", arguments) or 1)
    facts = {
        "tp": _count(r"\btensor_parallel_size=", config),
        "pp": _count(r"\bpipeline_parallel_size=", config),
        "dcp": _count(r"\bdecode_context_parallel_size=", config),
        "dp": dp or None,
        "expert_parallel": "'enable_expert_parallel': True" in arguments if arguments else None,
        "prefix_caching": {"True": True, "False": False}.get(
            _find(r"\benable_prefix_caching=(\w+)", config) or ""
        ),
        "gpu_kv_tokens": _count(r"KV cache size: ", text),
        **_offload(text, arguments, dp or 0),
        **_speculation(config, arguments),
    }
    return {name: value for name, value in facts.items() if value is not None}


def lost_sidecar(log: Path, from_byte: int) -> tuple[int, bool]:
    """How often the connector has given up on LMCache since then, and whether it still has."""
    times, lost = 0, False
    with log.open("rb") as file:
        file.seek(from_byte)
        for line in file:
            if b"entering degraded mode" in line:
                times, lost = times + 1, True
            elif b"LMCache server is healthy again" in line:
                lost = False
    return times, lost


def connector_facts(connectors: Sequence[tuple[str, str | None]]) -> dict[str, Any]:
    """From each one's name and role. One that moves KV between workers is no host tier."""
    tiers = [BACKENDS.get(name, name) for name, _ in connectors if name not in _BETWEEN_WORKERS]
    roles = [role_of(role) or EITHER for name, role in connectors if name in _BETWEEN_WORKERS]
    facts: dict[str, Any] = {"offload": "+".join(tiers)} if tiers else {"offload": "none", "dram_gb": 0.0}
    return facts | ({"role": roles[0]} if roles else {})


def _offload(text: str, arguments: str, dp: int) -> dict[str, Any]:
    connector = _find(r"Creating v1 connector with name: (\w+)", text)
    if not connector:
        asked = not arguments or re.search(r"'kv_(transfer_config|offloading_size)'", arguments)
        return {} if asked else {"offload": "none", "dram_gb": 0.0}
    # MultiConnector logs only its own name.
    parts = re.findall(r"'kv_connector': '(\w+)', 'kv_role': '(\w+)'", arguments)
    facts = connector_facts(parts or [(connector, _find(r"\bkv_role='(\w+)'", arguments))])
    if pool := re.search(rf"per_rank=({_NUMBER}) GB, world_size=([0-9]{{1,9}}), mode=(lazy|eager)", text):
        facts["lazy_offload"] = pool[3] == "lazy"
        if float(pool[1]) >= _SMALLEST_RANK_GIB:  # it writes GB, and means GiB
            facts["dram_gb"] = float(pool[1]) * int(pool[2]) * dp * BYTES_PER_GIB / BYTES_PER_GB or None
    return facts


def _speculation(config: str, arguments: str) -> dict[str, Any]:
    if "speculative_config=None" in config:
        return {"draft_tokens": 0}
    facts: dict[str, Any] = {
        "draft_tokens": _count(r"\bnum_spec_tokens=", config),
        "spec_method": _find(r"SpeculativeConfig\(method='(\w+)'", config),
        "draft_model": _find(r"SpeculativeConfig\(method='\w+', model='([^']+)'", config),
    }
    if "'speculative_config': {" in arguments:
        facts["draft_sample_method"] = _find(r"'draft_sample_method': '(\w+)'", arguments) or "greedy"
        facts["synthetic"] = "'rejection_sample_method': 'synthetic'" in arguments
        length = _find(rf"'synthetic_acceptance_length': ({_NUMBER})", arguments)
        facts["acceptance_length"] = float(length) if length else None
    return facts


def _find(pattern: str, text: str) -> str | None:
    return match[1] if (match := re.search(pattern, text)) else None


def _count(before: str, text: str) -> int | None:
    digits = _find(rf"{before}([0-9][0-9,]{{0,20}})", text)
    return int(digits.replace(",", "")) if digits else None
