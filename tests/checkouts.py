"""A small checkout in InferenceX's layout, with scripts and recipes of our own."""

import json
import shutil
import subprocess

import yaml
from support import ROOT, cli

KEY = "dsv4-fp4-b200-vllm-agentic-mtp"
SCRIPT = "benchmarks/single_node/agentic/dsv4_fp4_b200_vllm_mtp.sh"
RECIPE = "benchmarks/multi_node/srt-slurm-recipes/mine/r.yaml"
PULL = "https://github.com/SemiAnalysisAI/InferenceX/pull/"

LAUNCHER = r"""#!/bin/bash
if [[ "$IS_MULTINODE" == true ]]; then
    git clone https://example.invalid/srt-slurm.git clone && cd clone
    cp -rT "$GITHUB_WORKSPACE/benchmarks/multi_node/srt-slurm-recipes/mine" recipes/mine
    if [[ "$EVAL_ONLY" == true ]]; then
        CONFIG_FILE="${EVAL_CONFIG_FILE:-$CONFIG_FILE}"
        find recipes/mine -name '*.yaml' -exec sed -i '/FORCE_NUM_ACCEPTED/d' {} +
    fi
    sed -i "s/^name:.*/name: $RUNNER_NAME/" "${CONFIG_FILE%%:*}"
    python3 "$GITHUB_WORKSPACE/runners/inject_synthetic_acceptance.py" "${CONFIG_FILE%%:*}" "$FRAMEWORK"
    JOB=$(srtctl apply -f "$CONFIG_FILE")
else
    SUFFIX=$([[ "$SPEC_DECODING" == mtp ]] && printf _mtp)
    FOLDER=benchmarks/single_node/$SCENARIO_SUBDIR
    srun --export=ALL,PORT=8888 bash "$FOLDER${EXP_NAME%%_*}_fp4_b200_${FRAMEWORK}$SUFFIX.sh"
fi
"""
LIBRARY = 'need() { for name in "$@"; do [[ -n "${!name:-}" ]] || exit 1; done; }\n'
VLLM = r"""#!/bin/bash
source "$(dirname "$0")/../../lib.sh"
need MODEL CONC
if [ "$CONC" -le 4 ]; then
    K=3 LENGTH=2.49
else
    K=2 LENGTH=2.27
fi
SYNTHETIC=", \"rejection_sample_method\": \"synthetic\", \"synthetic_acceptance_length\": $LENGTH"
[ "$EVAL_ONLY" = true ] && SYNTHETIC=""
SPEC=(--speculative-config "{\"method\": \"mtp\", \"num_speculative_tokens\": $K$SYNTHETIC}")
OFFLOAD=()
case "$KV_OFFLOAD_BACKEND" in
    vllm-simple)
        BYTES=$((TOTAL_CPU_DRAM_GB * 10 ** 9 / TP))
        OFFLOAD=(--kv-transfer-config "$(printf '{"kv_connector":"SimpleCPUOffloadConnector",
            "kv_connector_extra_config":{"cpu_bytes_to_use_per_rank":%d}}' $BYTES)") ;;
    lmcache)
        pip install lmcache==0.5.3
        lmcache server --l1-size-gb $((TOTAL_CPU_DRAM_GB * 10 ** 9 / 2 ** 30)) &
        OFFLOAD=(--kv-transfer-config '{"kv_connector":"LMCacheMPConnector"}') ;;
esac
# before
vllm serve "$MODEL" --tensor-parallel-size "$TP" --decode-context-parallel-size "$DCP_SIZE" \
    --max-num-seqs $((2 * CONC)) "${SPEC[@]}" "${OFFLOAD[@]}" > "$RESULT_DIR/server.log" &
"""


def row(**keys):
    return {"tp": 8, "spec-decoding": "mtp", "kv-offloading": "none", "conc-list": [1, 4, 8, 16], **keys}


def entry(*rows, **keys):
    usual = {"image": "vllm/vllm-openai:v1", "model": "deepseek-ai/DeepSeek-V4-Pro", "model-prefix": "dsv4"}
    usual |= {"precision": "fp4", "framework": "vllm", "runner": "cluster:b200-x", "multinode": False}
    group = {"dram-utilization": 0.8, "search-space": list(rows or [row()])}
    return {**usual, "scenarios": {"agentic-coding": [group]}, **keys}


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(
            content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
        )
    return root


def make_checkout(root, entries=None, files=None):
    shutil.copytree(ROOT / "golden_al_distribution", root / "golden_al_distribution")
    node = {"available-cpu-dram-mib": 2_000_000, "gpus-per-node": 8}
    usual = {
        "configs/my-master.yaml": entries or {KEY: entry()},
        "configs/runners.yaml": {
            "labels": {"cluster:b200-x": ["b200-x_0"]},
            "hardware": {"cluster:b200-x": node},
        },
        "runners/launch_b200-x.sh": LAUNCHER,
        "benchmarks/lib.sh": LIBRARY,
        SCRIPT: VLLM,
        "perf-changelog.yaml": logged(pr=1) + "\n" + logged(pr=2),
    }
    return write(root, usual | (files or {}))


def logged(key=KEY, pr=7, more=""):
    return f'- config-keys:\n    - {key}\n  description:\n    - "Change {pr}"\n{more}  pr-link: {PULL}{pr}\n'


def commit(root):
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Base"], ["tag", "base"]):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, "-c", "commit.gpgsign=false", *words], cwd=root, check=True)
    return root


def review(root, *flags):
    """The exit status, the findings, and the other lines."""
    done = cli("check", ".", "--json", *flags, cwd=root)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout), done.stderr


def grave(findings):
    return {(found["level"], found["code"]) for found in findings if found["level"] != "warning"}
