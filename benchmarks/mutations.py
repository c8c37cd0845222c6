"""Plants one-line violations in a scratch copy of InferenceX, and counts those that `check` reports.

    python benchmarks/mutations.py CHECKOUT [COUNT]

Up to COUNT changes of each kind are made, one at a time. A change counts as reported if its key gets
an error or an unknown that it did not have before. Read those that pass: some alter no launch.
"""

import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from agentbench.inferencex.checkout import Checkout
from agentbench.inferencex.points import outcomes
from agentbench.sweep.srt.tree import tree_root

SEED = 1
# What to find, in a line that is neither a comment nor a message, and what to put there.
CHANGES = {
    "another length": (
        r"(?i)((?:accept\w*[-_]?len\w*|acc_len|_AL|ACCEPTED_TOKENS)"
        r"\\?\"?[=: ]+['\"]?(?:\$\{\w+:-)?)(\d\.\d+)",
        lambda found: f"{found[1]}{float(found[2]) + 0.1:.2f}",
    ),
    "another draft length": (
        r"((?:SPEC\w*_TOKENS|speculative.(?:num.steps|tokens)|max_draft_len)"
        r"\\?\"?[=: ]+\"?(?:\$\{\w+:-)?)([1-7])\b",
        lambda found: f"{found[1]}{int(found[2]) + 1}",
    ),
    "a dropped eval branch": (
        r"\$\{?EVAL_ONLY(?::-false)?\}?(?=.*\n(?:.*\n){0,12}?"
        r"(?!\s*#).*(?i:synthetic|SIMULATE_ACC|-acceptance-|FORCE_NUM))",
        lambda _: "false",
    ),
    "speculation lost above conc 2": (
        r'"\$\{SPEC\w*ARGS\[@\]\}"',
        lambda f: f'$([ "$CONC" -gt 2 ] || echo {f[0]})',
    ),
    "a fixed DCP": (r"(?<=vllm serve )\S+", lambda found: f"{found[0]} --decode-context-parallel-size 2"),
    "another DCP": (r"(decode-context-parallel-size:? )(\"\$\w+\"|\d+)", lambda found: f"{found[1]}2"),
    "the wrong connector": (
        r"SimpleCPUOffloadConnector(?=\\?\")|(?<=\")(LMCacheMP|MooncakeStore)Connector",
        lambda _: "OffloadingConnector",
    ),
    "no host tier": (r"--enable-hierarchical-cache", lambda _: "--enable-metrics"),
}
_FORCED = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"
_DRAFTS = r"""((?:speculative.(?:num.steps|tokens)|dspark-block-size|max_draft_len|num-mtp)"?: ?)[1-8]\b"""
_TP = r"(tensor.parallel.size: )(\d+)"
_SIZES = r"""(cpu_bytes_to_use\w*":|host_cache_size: |hicache-size: |--l1-size-gb\n *- ')(\d+)"""
# For recipes whose length is injected. There another draft length is no violation: it gets its own.
RECIPE_CHANGES = {
    "a length in vLLM's config": (
        r'"num_speculative_tokens":',
        lambda found: f'"synthetic_acceptance_length":2.5,{found[0]}',
    ),
    "a length in a variable": (
        r"(?m)^( +)(SGLANG_|TRTLLM_|TLLM_)\w+: .*",
        lambda f: f"{f[1]}{'SGLANG_SIMULATE_ACC_LEN' if f[2][0] == 'S' else _FORCED}: '2.5'",
    ),
    "a length as ATOM's flag": (
        r"(?m)^( +)enable_prefix_caching: .*",
        lambda f: f"{f[1]}spec-decode-acceptance-length: 3",
    ),
    "a rate as ATOM's flag": (
        r"(?m)^( +)enable_prefix_caching: .*",
        lambda f: f"{f[1]}spec-decode-acceptance-rate: 0.9",
    ),
    "a draft length without a value": (_DRAFTS, lambda found: f"{found[1]}19"),
    "a method without a curve": (
        r"""((?:"method":"|algorithm: | method: |decoding_type: ))\w+""",
        lambda found: f"{found[1]}medusa",
    ),
    "speculation lost": (r"(?m)^( +)(speculative-(?:algorithm|config)|method|with-mtp): .*", lambda _: ""),
    "drafts that the injector misses": (r"speculative-(config|algorithm):", lambda f: f"speculative_{f[1]}:"),
    "lossy verification": (r'(?<="rejection_sample_method":")block', lambda _: "fly"),
    "another TP": (_TP, lambda found: f"{found[1]}{int(found[2]) * 2}"),
    "another DCP": CHANGES["another DCP"],
    "expert parallelism lost": (
        r"(enable-(?:expert-parallel|dp-attention)): true",
        lambda f: f"{f[1]}: false",
    ),
    "another CONC": (r"(CONC: \[?')(\d+)", lambda found: f"{found[1]}{int(found[2]) + 1000}"),
    "another offload label": (
        r"(?<=KV_OFFLOADING: )'?(dram|none)'?",
        lambda f: "none" if f[1] == "dram" else "dram",
    ),
    "the wrong connector": CHANGES["the wrong connector"],
    "no host tier": (r"(enable-hierarchical-cache): true", lambda found: f"{found[1]}: false"),
    "a tier of twice the size": (_SIZES, lambda found: f"{found[1]}{int(found[2]) * 2}"),
    "a rank with the whole budget": (r"@dram.per-gpu", lambda _: "@dram.total"),
    "another image": (r"(?m)(^ {2,4}container: )\S+:\S+", lambda found: f"{found[1]}someone/fork:v1"),
    "a model override": (
        r"(?m)^( +)trust-remote-code: true",
        lambda f: f"""{f[1]}hf-overrides: '{{"num_hidden_layers":2}}'""",
    ),
}


def reported(root, keys=()):
    flags = [f"--key={key}" for key in keys]
    done = subprocess.run(
        [sys.executable, "-m", "agentbench", "check", root, "--json", *flags], capture_output=True
    )
    grave = (found for found in json.loads(done.stdout) if found["level"] != "warning")
    return {(f["key"], f["code"], f["message"], conc): f["level"] for f in grave for conc in f["conc"]}


def candidates(root):
    checkout, users, injected = Checkout(root), {}, {}
    for row in checkout.rows:
        if row.kind == "agentic-coding" and row.spec_decoding != "none":
            for job in outcomes(checkout, row, None, accuracy=False):
                recipe = job.to_inject
                for name in [recipe.name] if recipe else job.own_files if job.started else ():
                    users.setdefault(name, set()).add(row.key)
                if recipe:
                    injected.setdefault(recipe.name, {"base"}).add(recipe.variant.partition("[")[0])
    for name, keys in sorted(users.items()):
        text = (root / name).read_text()
        for kind, (pattern, change) in (RECIPE_CHANGES if name in injected else CHANGES).items():
            for found in re.finditer(pattern, text):
                line = text[text.rfind("\n", 0, found.start()) + 1 : found.start()]
                roles = re.findall(r"(?m)^ *(prefill|decode|aggregated)\w*:$", text[: found.start()])
                # A prefill worker yields one token, so its speculation is free to differ.
                is_free = re.search("length|method|specul|drafts|verif|image", kind) and roles[-1:] == [
                    "prefill"
                ]
                variant = re.findall(r"(?m)^\w*override_[\w-]+", text[: found.start()])[-1:]
                is_free = is_free or (
                    name in injected and not injected[name].issuperset(variant)
                )  # of no row
                if not (is_free or re.search(r"#|echo |check_env", line)):
                    changed = text[: found.start()] + change(found) + text[found.end() :]
                    yield kind, name, text.count("\n", 0, found.start()) + 1, sorted(keys), changed


def main(source, count):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "copy")
        shutil.copytree(tree_root(source), root, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        began_s = time.perf_counter()
        before = reported(root)
        print(f"The whole checkout took {time.perf_counter() - began_s:.1f} s.")
        found = list(candidates(root))
        random.Random(SEED).shuffle(found)
        taken, results = Counter(), Counter()
        for kind, name, line, keys, changed in found:
            taken[kind] += 1
            if taken[kind] <= count:
                original = (root / name).read_text()
                (root / name).write_text(changed)
                levels = {level for cause, level in reported(root, keys).items() if cause not in before}
                (root / name).write_text(original)
                results[kind, min(levels, default="passed")] += 1
                if not levels:
                    print(f"Passed: {kind} at {name}:{line}", flush=True)
    for (kind, level), number in sorted(results.items()):
        print(f"{number:4}  {level:8} {kind}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 8)
