"""Measured cells as InferenceX's two files: the curve, and the identity by which it is selected."""

import re
from typing import Any

import yaml

from agentbench.collect.cell import Cell
from agentbench.collect.method import MODES, Method, stated_verifier
from agentbench.collect.prompts import GOLDEN_DIGEST
from agentbench.core.arguments import argument_value
from agentbench.core.point import VLLM, Point, model_name
from agentbench.core.text import one_line
from agentbench.sweep.curve_files import IDENTITIES

SIMULATED = "SIMULATED: the server ran no real model. These lengths say nothing of one."
_ENCODERS = ("deepseek_v4", "deepseek_v41")  # tokenizer modes that stand in for a chat template


def curve_files(point: Point, prefix: str | None, method: Method, cells: list[Cell]) -> dict[str, str]:
    """By name, the curve first."""
    drafts, model = point.speculation, _slug(point.model)
    assert drafts and drafts.method
    kind = "mtp" if drafts.method.endswith("mtp") else re.sub(r"\W", "_", drafts.method)
    sampler, verifier = drafts.draft_sample_method, stated_verifier(point)
    draft = _slug(drafts.draft_model or "native")
    name = f"{model}__{kind}__{draft}__{sampler or 'default'}-{verifier or 'default'}"
    select = {
        "model_prefixes": [(prefix or model).lower()],
        "method": kind,
        "draft_family": "gqa" if "gqa" in draft else None,
        "draft_sample": sampler,
        "verify": verifier,
    }
    facts = {
        "draft_sample": _fact(sampler),
        "verify": _fact(verifier) if verifier else _fact("standard", "documented"),
        "adaptive": _fact(False, "documented"),
        "topology": _fact("chain", "documented"),
        "draft_precision": _fact(drafts.extras.get("quantization")),
        "draft_kv_cache_dtype": _fact(drafts.extras.get("kv_cache_dtype")),
        "kv_cache_dtype": _fact(argument_value(point.engine_args, "--kv-cache-dtype")),
    }
    identity = {
        "select": {key: value for key, value in select.items() if value},
        "collection": {"engine": VLLM, "draft": drafts.draft_model or "native", **facts},
    }
    return {f"{name}.yaml": _curve(point, model, method, cells), IDENTITIES: _dump({name: identity})}


def _curve(point: Point, model: str, method: Method, cells: list[Cell]) -> str:
    simulated, prompts = any(cell.simulated for cell in cells), method.prompts
    whose = "SPEED-Bench's coding prompts" if prompts.digest == GOLDEN_DIGEST else "prompts, not InferenceX's"
    remarks = (
        *[SIMULATED] * simulated,
        f"Measured by `agentbench golden measure` on vLLM {cells[0].version}, with real verification.",
        f"{len(prompts.texts):,} {whose}. Beside each length: its 95% interval, and its drafts.",
        *(f"{cell.title}: {found.message}" for cell in cells for found in cell.findings),
    )
    lines = [*(f"# {one_line(remark)}" for remark in remarks), f'"{model}":']
    modes = [mode for mode in MODES if any(cell.mode == mode for cell in cells)]
    for mode in modes:
        lines.append(f"  {mode}:")
        for cell in sorted((c for c in cells if c.mode == mode), key=lambda cell: cell.draft_tokens):
            span = "{:.2f} to {:.2f}".format(*cell.interval) if cell.interval else "none"
            lines.append(f"    {cell.draft_tokens}: {cell.length:.2f}  # {span}; {cell.total('drafts'):,}")
    encoder = argument_value(point.engine_args, "--tokenizer-mode")
    collection = {
        "renderer": encoder if encoder in _ENCODERS else method.renderer,
        "concurrency": method.batch,
        "max_tokens": method.max_tokens,
        "prompts_sha256": prompts.digest,
        **({"simulated": True} if simulated else {}),
        "modes": {mode: method.recorded(mode) for mode in modes},
    }
    return "\n".join((*lines, _dump({"collection": collection})))


def _fact(value: Any, source: str = "explicit") -> dict[str, Any]:
    unset = value in (None, "auto")
    return {"value": None if unset else value, "source": "default" if unset else source}


def _slug(name: str) -> str:
    return re.sub(r"[^a-z0-9.]+", "-", model_name(name).lower()).strip("-.") or "model"


def _dump(value: dict[str, Any]) -> str:
    return yaml.safe_dump(value, sort_keys=False, default_flow_style=None, width=110)
