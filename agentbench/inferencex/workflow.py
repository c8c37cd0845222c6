"""What InferenceX's workflows hand to a runner's script for a row: its variables."""

import json

import msgspec

from agentbench.core.scenario import AGENTIC
from agentbench.inferencex.checkout import Checkout
from agentbench.shell.unknown import Kind, as_kind, mark
from agentbench.sweep.rows import ConfigRow
from agentbench.sweep.schema import FixedGroup, Geometry

# Stands for every concurrency of a row at once. Most launches do not depend on it in any way that we check.
_ANY_CONC = mark(("CONC", 0), Kind.NUMBER)
_CONTEXT_MARGIN_TOKENS = 256


def is_conc(cause: str | None) -> bool:
    return cause is not None and as_kind(cause, Kind.NUMBER) == _ANY_CONC


def variables(checkout: Checkout, row: ConfigRow, conc: int | None, *, accuracy: bool) -> dict[str, str]:
    entry, keys, backend, is_agentic = row.entry, row.row, row.row.kv_offload_backend, row.kind == AGENTIC
    isl, osl = (row.group.isl, row.group.osl) if isinstance(row.group, FixedGroup) else (0, 0)
    budget_gb = checkout.budget_gb(row)
    found: dict[str, object] = {
        "GITHUB_WORKSPACE": "/workspace",
        "RESULT_DIR": "/workspace/results",
        "RESULT_FILENAME": "result",
        "HF_HUB_CACHE": "/mnt/hf_hub_cache/",
        "RANDOM_RANGE_RATIO": 0.8,
        "RUNNER_TYPE": entry.runner,
        "EXP_NAME": f"{entry.model_prefix}_run",
        "MODEL": entry.model,
        "MODEL_PREFIX": entry.model_prefix,
        "IMAGE": entry.image,
        "FRAMEWORK": entry.framework,
        "PRECISION": entry.precision,
        "DISAGG": entry.disagg,
        "ISL": isl,
        "OSL": osl,
        "MAX_MODEL_LEN": isl and isl + osl + _CONTEXT_MARGIN_TOKENS,
        "CONC": conc or _ANY_CONC,
        "SPEC_DECODING": row.spec_decoding,
        "RUN_EVAL": accuracy,
        "EVAL_ONLY": accuracy,
        "SCENARIO_TYPE": row.kind,
        "SCENARIO_SUBDIR": "agentic/" if is_agentic else "fixed_seq_len/",
        "IS_AGENTIC": int(is_agentic),
        "DURATION": round(row.group.duration or 3600),
        "KV_OFFLOADING": (keys.kv_offloading or "none").lower() if is_agentic else "",
        "KV_OFFLOAD_BACKEND": backend and backend.name,
        "KV_OFFLOAD_BACKEND_METADATA": backend
        and json.dumps({"name": backend.name, "version": backend.version}),
        "ROUTER_METADATA": (router := keys.router or entry.router) and msgspec.json.encode(router).decode(),
        "TOTAL_CPU_DRAM_GB": mark(checkout.place(row), Kind.NUMBER) if budget_gb is None else budget_gb,
    }
    if keys.prefill and keys.decode:
        for role, worker in (("PREFILL_", keys.prefill), ("DECODE_", keys.decode)):
            found |= _sizes(worker, role, "EP", "DP_ATTN") | {f"{role}NUM_WORKERS": worker.num_worker}
        found |= {"IS_MULTINODE": True, "CONC_LIST": found["CONC"]}
        found |= {k: mark(("additional-settings", 0)) if "$" in v else v for k, v in row.settings.items()}
    else:
        found |= _sizes(keys, "", "EP_SIZE", "DP_ATTENTION") | {"GPU_COUNT": keys.gpus}
    return {name: _text(value) for name, value in found.items()}


def versions(row: ConfigRow) -> dict[str, str]:
    """What a recipe's setup script is told to install."""
    router, backend = row.row.router or row.entry.router, row.row.kv_offload_backend
    router_version = router.get("version") if isinstance(router, dict) else None
    found = {"ROUTER_VERSION": router_version, "KV_OFFLOAD_BACKEND_VERSION": backend and backend.version}
    return {name: str(version) for name, version in found.items() if version}


def _sizes(worker: Geometry, role: str, ep: str, dp_attn: str) -> dict[str, object]:
    sizes = {"TP": worker.tp, "PP_SIZE": worker.pp, "DCP_SIZE": worker.dcp_size, "PCP_SIZE": worker.pcp_size}
    return {role + name: size for name, size in (sizes | {ep: worker.ep, dp_attn: worker.dp_attn}).items()}


def _text(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def launchers(checkout: Checkout, row: ConfigRow) -> dict[str, str]:
    """The script of each kind of node that could take the job, and one such node."""
    label = row.entry.runner or ""
    nodes = checkout.runners.labels.get(label) or [label.removeprefix("cluster:")]
    scripts = {f"runners/launch_{node.partition('_')[0]}.sh": node for node in reversed(nodes)}
    return {checkout.real_name(name): node for name, node in sorted(scripts.items()) if checkout.find(name)}


def usual_script(checkout: Checkout, row: ConfigRow) -> str:
    """Where there is no runner's script to ask."""
    entry, folder = row.entry, "agentic" if row.kind == AGENTIC else "fixed_seq_len"
    hardware = (entry.runner or "").removeprefix("cluster:").partition("-")[0]
    stem = f"benchmarks/single_node/{folder}/{entry.model_prefix}_{entry.precision}_{hardware}"
    suffix = "_mtp.sh" if row.spec_decoding == "mtp" else ".sh"
    own = f"{stem}_{entry.framework}{suffix}"
    return own if checkout.find(own) else stem + suffix
