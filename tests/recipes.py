"""A small checkout in InferenceX's later layout, with recipes of our own."""

import copy
import json
import shutil

from checkouts import KEY, entry, logged, row, write
from support import ROOT

TOP = "inferencex-e2e"
MASTER = "configs/my-master.yaml"
SINGLE, MULTI = (f"benchmarks/{nodes}_node/srt-slurm-recipes" for nodes in ("single", "multi"))
RECIPE, MULTI_RECIPE = f"{SINGLE}/mine/r.yaml", f"{MULTI}/mine/r.yaml"
CURVES = "infx/golden_al_distribution"
BUDGET_GB = 1677  # 80% of 2,000,000 MiB
KIMI = {"model": "moonshotai/Kimi-K3", "model-prefix": "kimik3"}


def drafts(tokens=3, method="mtp", **keys):
    return {"speculative-config": json.dumps({"method": method, "num_speculative_tokens": tokens, **keys})}


def tier(size="@dram.per-gpu-bytes", connector="SimpleCPUOffloadConnector", **extras):
    keys = {"kv_connector": connector, "kv_role": "kv_both"}
    extras = {"cpu_bytes_to_use_per_rank": size, **extras}
    return {"kv-transfer-config": json.dumps({**keys, "kv_connector_extra_config": extras})}


def variant(args=None, env=None, **labels):
    role = {key: value for key, value in {"args": args, "env": env}.items() if value}
    return {"roles": {"agg": role}, "benchmark": {"env": labels}}


def recipe(args=None, env=None, engine="vllm", **keys):
    """Without variants, so that it serves each concurrency."""
    tp = {"vllm": "tensor-parallel-size", "sglang": "tensor-parallel-size", "trtllm": "tensor_parallel_size"}
    args = ({tp[engine]: 8} if engine in tp else {}) | (drafts() if args is None else args)
    agg = {"nodes": 1, "workers": 1, "gpus": 8, "args": args, "env": env or {}}
    return {"schema": 2, "name": "mine", "engine": engine, "roles": {"agg": agg}, **keys}


def disaggregated(prefill, decode, env=None, engine="vllm", **keys):
    roles = {"prefill": {"args": prefill}, "decode": {"args": decode, "env": env or {}}}
    return {"schema": 2, "engine": engine, "roles": roles, **keys}


def recipe_row(**keys):
    return row(**{"conc-list": [1, 4], "srt-recipe": "r.yaml", **keys})


def recipe_entry(*rows, **keys):
    return entry(*(rows or [recipe_row()]), **{"srt-recipe-dir": "mine", **keys})


def multinode_entry(framework="dynamo-vllm", more=None, **keys):
    workers = {role: {"num-worker": 1, "tp": 8} for role in ("prefill", "decode")}
    one = {"spec-decoding": "mtp", "conc-list": [4, 8], "srt-recipe": "r.yaml", **workers, **(more or {})}
    return recipe_entry(one, framework=framework, multinode=True, disagg=True, **keys)


def make_tree(root, one=None, files=None):
    """`one` is the only entry. Gives the repository's root."""
    shutil.copytree(ROOT / "golden_al_distribution", root / TOP / CURVES, dirs_exist_ok=True)
    node = {"available-cpu-dram-mib": 2_000_000, "gpus-per-node": 8, "scheduler": "slurm"}
    usual = {
        MASTER: {KEY: one or recipe_entry()},
        "configs/runners.yaml": {"clusters": {"b200-x": node, "other": {"gpus-per-node": 4}}},
        "perf-changelog.yaml": logged(pr=1) + "\n" + logged(pr=2),
        RECIPE: recipe(),
    }
    write(root / TOP, copy.deepcopy(usual | (files or {})))
    return root
