"""What the log of a vLLM that we started says of it. A line that is absent tells nothing."""

import re
from pathlib import Path

from agentbench.core.records import Facts, told
from agentbench.engines.vllm.config import connector_facts
from agentbench.offload import BACKENDS

_START_BYTES = 32 * 2**20
_NUMBER = r"[0-9]{1,18}(?:\.[0-9]+)?"


def read_start(log: Path) -> Facts:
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
    return told(facts)


def _offload(text: str, arguments: str, dp: int) -> Facts:
    connector = _find(r"Creating v1 connector with name: (\w+)", text)
    if not connector:
        asked = not arguments or re.search(r"'kv_(transfer_config|offloading_size)'", arguments)
        return {} if asked else {"offload": "none", "dram_gb": 0.0}
    # MultiConnector logs only its own name.
    parts = re.findall(r"'kv_connector': '(\w+)', 'kv_role': '(\w+)'", arguments)
    facts = connector_facts(parts or [(connector, _find(r"\bkv_role='(\w+)'", arguments))])
    evidence = backend.evidence if (backend := BACKENDS.get(facts["offload"])) else None
    return facts | (evidence.from_log(text, dp) if evidence and evidence.from_log else {})


def _speculation(config: str, arguments: str) -> Facts:
    if "speculative_config=None" in config:
        return {"draft_tokens": 0}
    facts: Facts = {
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
