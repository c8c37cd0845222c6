"""Mutates valid input for each reader. Anything but a result, or a clear refusal, within 10 s is a finding.

python tests/fuzz.py SECONDS [TARGET...]
"""

import contextlib
import json
import random
import re
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import yaml
from recipes import RECIPE, TOP, drafts, make_tree, recipe, recipe_entry, recipe_row, tier, variant
from support import CAPTURES, ROOT, call, conversation, offloading, subagent, trace

from agentbench.check.command import check_text
from agentbench.compliance.acceptance import Rules
from agentbench.core.errors import InputError
from agentbench.core.scenario import Scenario
from agentbench.inferencex.checkout import Checkout
from agentbench.inferencex.follow import follow
from agentbench.inferencex.found import Subject
from agentbench.inferencex.points import review_row
from agentbench.replay.scheduler import Scheduler
from agentbench.replay.stream import Reply
from agentbench.runner.plan import check_launches, describe_plan
from agentbench.sweep.choices import Choices
from agentbench.sweep.config import expand_config
from agentbench.sweep.golden import Drafting
from agentbench.workload.corpus import as_replayed, load_traces, select_traces
from agentbench.workload.prompts import Prompts
from agentbench.workload.text import TextPool, pieces, rough_count

CASE_S = 10  # an endless loop reaches the limit of steps in 3
POOL = TextPool({piece: rough_count(piece) for piece in pieces()})
NUMBERS = b"0 1 -1 2 63 64 65 0.5 1e-9 1e13 1e308 4294967296 99999999999999999999 null true 010".split()
MARKS = [bytes([byte]) for byte in b"\"'`$(){}[]<>|&;\\#*?!=:,-%~ \t\r\n\0\xff"] + [
    b"\xef\xbb\xbf",
    b"\xc2\xb2",
]


def stream(data, _):
    """And however it is split, it is read alike."""
    found = []
    for size in (len(data) or 1, 7):
        reply = Reply()
        for start in range(0, len(data), size):
            reply.feed(data[start : start + size], 0.0)
        reply.close()
        found.append((reply.status(4), reply.input_tokens, reply.output_tokens, reply.error))
    assert found[0] == found[1]


def traces(data, folder):
    """And what is accepted can be replayed: every prompt has its size, and the lane never hangs."""
    (path := folder / "t.jsonl").write_bytes(data)
    scenario = Scenario(traces=str(path), warmup_requests=1, max_context_tokens=20_000, duration_s=1e30)
    used, _ = select_traces(load_traces(scenario, 0), scenario)
    scenario = as_replayed(scenario, used, 1)
    scheduler, now_s = Scheduler(used, scenario, 1, 0), 0.0
    for _ in range(12):
        if scheduler.warm and scheduler.phase != "measure":
            scheduler.open(now_s)
        if scheduler.phase == "measure":
            if (due_s := scheduler.next_due_s()) is None and used[0].open_loop:
                return
            now_s = max(now_s, due_s)
        for send in scheduler.due(now_s):
            parts = Prompts(POOL, send.trace, seed=0, nonce="n", play="p").messages(send.stream, send.turn)
            messages = json.loads(b"".join(parts))
            assert sum(rough_count(message["content"]) for message in messages) == send.call.input_tokens
            assert messages[-1]["role"] == "user"
            scheduler.complete(send, now_s)


def commands(data, folder):
    check_text(data.decode(errors="replace"), "c.txt", folder, Rules())


def scripts(data, folder):
    (folder / "benchmarks").mkdir(exist_ok=True)
    (folder / "benchmarks" / "s.sh").write_bytes(data)
    follow(Checkout(folder), "benchmarks/s.sh", {"CONC": "12", "TP": "8", "MODEL": "org/Model-FP4"})


def configs(data, folder):
    (folder / "c.yaml").write_bytes(data)
    (folder / "runners.yaml").write_bytes((ROOT / "configs" / "runners.yaml").read_bytes())
    planned, _ = check_launches(expand_config(str(folder / "c.yaml"), Choices())[0], (), download=False)
    describe_plan(planned, "127.0.0.1", fresh_server=False)


def srt_recipes(data, folder):
    if not (folder / TOP).exists():
        make_tree(folder, recipe_entry(recipe_row(**offloading("vllm-simple"))))
    (folder / TOP / RECIPE).write_bytes(data)
    review_row(Subject(checkout := Checkout(folder / TOP), checkout.rows[0], Drafting(), False), [])
    planned, _ = check_launches(expand_config(str(folder), Choices())[0], (), download=False)
    describe_plan(planned, "127.0.0.1", fresh_server=False)


def _lines(*values):
    return "\n".join(map(json.dumps, values)).encode()


_TREE = [call(0, range(4), api_time=1), subagent(2, "a", [call(0, [9, 8]), call(1, [9, 8, 7])], 3)]
_TREE += (call(3, [0, 1, 5], api_time=4), call(4, [0, 6], tail=0), call(9, [0, 1]), call(10, []))
_MOONCAKE = ({"timestamp": t, "input_length": 600, "output_length": 5, "hash_ids": [0, t]} for t in (1, 2))
_DRAFTS = '{"method":"mtp","num_speculative_tokens":3,"rejection_sample_method":"synthetic",'
_COMMANDS = (
    f"vllm serve deepseek-ai/DeepSeek-V4-Pro -sc '{_DRAFTS}\"synthetic_acceptance_length\":2.49}}'",
    f"+ vllm serve m \\\n --speculative-config $'{_DRAFTS}\"synthetic_acceptance_rates\":[1,0.49,0]}}'",
    f"non-default args: {{'model': 'm', 'speculative_config': {_DRAFTS}'a': 2}}}}".replace('"', "'"),
    "export SGLANG_SIMULATE_ACC_LEN=2.99\nsglang serve --model-path GLM-5.2 --speculative-algorithm EAGLE "
    "--speculative-num-steps 3 > log 2>&1 &",
    "python -m atom.entrypoints.openai_server --model Kimi-K3 --method dspark --num-speculative-tokens 2 "
    "--spec-decode-acceptance-rate 0.755",
    "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS=1.49 trtllm-serve m --config x\nmax_draft_len: 3",
)
_SERVICE = {
    "name": "c",
    "type": "lmcache-server",
    "args": ["--l1-size-gb", 9],
    "options": {"store_config": {}},
}
_AROUND = {
    "services": [_SERVICE],
    "frontend": {"type": "vllm"},
    "model": {"precision": "fp4"},
    "setup_script": "s",
}
_RECIPES = (
    recipe(drafts() | tier(), {"A": 1}, **_AROUND),
    {
        "base": recipe(),
        "override_a": variant(tier(), CONC=1),
        "zip_override_b": variant(tier(9), CONC=[4, 8]),
    },
)
SEEDS = {
    srt_recipes: [
        yaml.safe_dump(one, default_flow_style=flow).encode() for one in _RECIPES for flow in (True, False)
    ],
    stream: [path.read_bytes()[-1500:] for path in sorted(CAPTURES.glob("*.sse"))],
    traces: [
        _lines(conversation("a", 3), trace("b", _TREE)),
        _lines(trace("c", _TREE, tool_tokens=70)),
        _lines(*_MOONCAKE),
    ],
    commands: [text.encode() for text in _COMMANDS],
    scripts: (ROOT / "tests" / "scripts.txt").read_bytes().split(b"\n---\n"),
    configs: [
        re.sub(rb"#.*", b"", path.read_bytes()) for path in sorted((ROOT / "configs").glob("[!r]*.yaml"))
    ],
}


def mutated(rng, seeds):
    data = rng.choice(seeds)
    for _ in range(rng.choice((1, 1, 2, 3, 6))):
        words = re.findall(rb"[\w.]+|[^\w.]", data) or [b""]
        numbers = [place for place, word in enumerate(words) if word[:1].isdigit()]
        place, other = rng.randrange(len(words)), re.findall(rb"[\w.]+|[^\w.]", rng.choice(seeds))
        start, length = rng.randrange(len(other)), rng.choice((1, 1, 3, 12))
        if numbers and rng.random() < 0.4:
            words[rng.choice(numbers)] = rng.choice(NUMBERS)
        else:
            piece = rng.choice(([], [rng.choice(MARKS)], other[start : start + length]))
            words[place : place + rng.choice((0, 1, length))] = piece * rng.choice((1, 1, 1, 1, 1, 2, 400))
        data = b"".join(words)
    return data


def attempt(target, data, folder):
    with contextlib.suppress(InputError):
        target(data, folder)


def _too_slow(*_):
    raise KeyboardInterrupt("too slow")  # which no reader catches


def main(seconds, *names):
    signal.signal(signal.SIGVTALRM, _too_slow)
    for target, seeds in SEEDS.items():
        if names and target.__name__ not in names:
            continue
        rng, end_s, cases, seen = random.Random(), time.monotonic() + float(seconds), 0, set()
        with tempfile.TemporaryDirectory() as folder:
            while time.monotonic() < end_s:
                data, cases = mutated(rng, seeds), cases + 1
                try:
                    signal.setitimer(signal.ITIMER_VIRTUAL, CASE_S)
                    attempt(target, data, Path(folder))
                except BaseException as error:
                    if isinstance(error, KeyboardInterrupt) and not error.args:
                        raise
                    frames = traceback.extract_tb(error.__traceback__)
                    last = next(
                        f for f in reversed(frames) if str(ROOT) in f.filename and f.name != "_too_slow"
                    )
                    if (place := f"{last.filename}:{last.lineno} {type(error).__name__}") not in seen:
                        seen.add(place)
                        print(f"{place}: {str(error)[:200]}\n  {data[:3000]!r}", flush=True)
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        print(f"{target.__name__}: {cases:,} cases, {len(seen)} findings", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
