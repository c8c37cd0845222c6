"""Time and peak memory of converting Claude Code's logs.

python benchmarks/imports.py 100 1000     generates so many MB of logs, converts them, and deletes both
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

COMPACTS_AT_TOKENS = 165_000
TEXT = (
    'def parse(line):\n\t"""Splits at "→"."""\n\treturn [word.strip() for word in line.split("→")]\n' * 4000
)


def write_agent(file, rng, session, now_s, calls, agent=None):
    """One agent's lines, and its subagents' files. Returns the time at its end."""
    parent, context = None, rng.randint(14_000, 24_000)
    file.parent.mkdir(parents=True, exist_ok=True)

    def write(kind, **more):
        nonlocal parent
        name = str(uuid.UUID(int=rng.getrandbits(128)))
        line = {
            "parentUuid": parent,
            "isSidechain": bool(agent),
            "cwd": "/home/dev/project",
            "version": "2.1.0",
        }
        line |= {"sessionId": session, "gitBranch": "main", "agentId": agent, "type": kind, "uuid": name}
        line["timestamp"] = datetime.fromtimestamp(now_s, UTC).isoformat(timespec="milliseconds")
        stream.write(json.dumps(line | more, ensure_ascii=False) + "\n")
        parent = name

    with file.open("w") as stream:
        write("user", message={"role": "user", "content": TEXT[:400]})
        for _ in range(calls):
            output, result = (min(int(rng.lognormvariate(mean, 1.1)) + 1, 25_000) for mean in (5.2, 6.0))
            usage = {"input_tokens": 3, "cache_creation_input_tokens": 997, "service_tier": "standard"}
            usage |= {"cache_read_input_tokens": context - 1000, "output_tokens": output}
            reply = {
                "id": f"msg_{rng.getrandbits(96):x}",
                "model": "claude",
                "role": "assistant",
                "usage": usage,
            }
            for kind in ("thinking", "text", "tool_use")[rng.randrange(3) :]:
                now_s += 1 + output / 150
                ending = {"stop_reason": "tool_use" if kind == "tool_use" else None}
                write(
                    "assistant",
                    message=reply | ending | {"content": [{"type": kind, kind: TEXT[: output * 2]}]},
                )
            if not agent and rng.random() < 0.015:
                child = f"{rng.getrandbits(64):x}"
                child_file = file.parent / session / "subagents" / f"agent-{child}.jsonl"
                now_s = write_agent(child_file, rng, session, now_s, rng.randint(3, 40), child)
            now_s += rng.lognormvariate(0, 2)
            context += output + result
            if context > COMPACTS_AT_TOKENS:
                parent, context = None, rng.randint(26_000, 34_000)
                write("system", subtype="compact_boundary")
                write("user", isCompactSummary=True, message={"role": "user", "content": TEXT[:12_000]})
            elif rng.random() < 0.1:
                write("user", message={"role": "user", "content": TEXT[: result * 4]})
            else:
                content = [{"type": "tool_result", "content": TEXT[: result * 4]}]
                write("user", message={"role": "user", "content": content}, toolUseResult=TEXT[: result * 4])
    return now_s


def generate(folder, size_mb):
    rng, written = random.Random(0), 0
    while written < size_mb * 1e6:
        session = str(uuid.UUID(int=rng.getrandbits(128)))
        file = folder / f"project-{rng.randrange(10)}" / f"{session}.jsonl"
        calls = min(int(rng.lognormvariate(4, 1.2)) + 1, 3000)
        write_agent(file, rng, session, 1.78e9 + rng.uniform(0, 1e7), calls)
        written += sum(one.stat().st_size for one in (file, *file.with_suffix("").rglob("*.jsonl")))
    return written


def measure(size_mb):
    with tempfile.TemporaryDirectory() as name:
        logs, out = Path(name, "projects"), Path(name, "out")
        written = generate(logs, size_mb)
        began_s = time.perf_counter()
        command = [sys.executable, "-m", "agentbench", "traces", logs, "--out", out, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            printed = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - began_s
        if status:
            sys.exit("The conversion failed.")
        facts = json.loads(printed)
        print(
            f"{written / 1e6:,.0f} MB, {facts['traces']:,} sessions, {facts['requests']:,} calls: "
            f"{wall_s:.1f} s, CPU {usage.ru_utime + usage.ru_stime:.1f} s, "
            f"peak {usage.ru_maxrss * 1024 / 1e6:.0f} MB, "
            f"wrote {sum(file.stat().st_size for file in out.iterdir()) / 1e6:,.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    for size in sys.argv[1:] or sys.exit(__doc__):
        measure(float(size))
