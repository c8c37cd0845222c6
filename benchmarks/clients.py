"""What the benchmarks of the client share: the timed server, the traces, and running either tool."""

import compileall
import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

import agentbench

ROOT = Path(__file__).parent.parent
TOKENIZER, SEED = "openai-community/gpt2", 42
_SAMPLE_S, _CLOSE_SAMPLE_S, _MEMORY_EVERY = 0.5, 0.03, 10


@contextlib.contextmanager
def timed_server(*flags, python=sys.executable):
    """Gives its URL, and its process."""
    command = [python, ROOT / "benchmarks" / "timed_server.py", *map(str, flags)]
    with psutil.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": str(ROOT)}) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}", server
        finally:
            server.terminate()


def notes(url):
    """By their numbers."""
    return dict(enumerate(json.load(urllib.request.urlopen(f"{url}/log")), 1))


def copy_traces(paths, folder, idle_cap_s, speed=1.0):
    """With time that no call covers capped, so that both tools get the same pauses from the same files."""
    folder.mkdir()
    for path in paths:
        trace = json.loads(path.read_text())
        _retime(trace, idle_cap_s, speed)
        (folder / path.name).write_text(json.dumps(trace, separators=(",", ":")))
    os.sync()  # or the first client would share its start with the write-back
    return folder


def _retime(trace, idle_cap_s, speed):
    agents = [entry for entry in trace["requests"] if entry["type"] == "subagent"]
    for agent in agents:
        if agent["requests"] and min(call["t"] for call in agent["requests"]) < agent["t"]:
            for call in agent["requests"]:
                call["t"] += agent["t"]
    entries = [*trace["requests"], *(call for agent in agents for call in agent["requests"])]
    idle, busy_until_s = [], 0.0
    for entry in sorted(entries, key=lambda entry: entry["t"]):
        if entry["t"] - busy_until_s > idle_cap_s * speed:
            idle.append((busy_until_s + idle_cap_s * speed, entry["t"]))
        busy_until_s = max(busy_until_s, entry["t"] + (entry.get("api_time") or 0))

    def moved(t):
        return (t - sum(min(t, end) - start for start, end in idle if start < t)) / speed

    for entry in entries:
        if entry.get("duration_ms"):
            entry["duration_ms"] = int(
                1e3 * (moved(entry["t"] + entry["duration_ms"] / 1e3) - moved(entry["t"]))
            )
        if entry.get("api_time"):
            entry["api_time"] /= speed
        entry["t"] = moved(entry["t"])


@dataclass
class Cost:
    """Of a whole process tree."""

    began_s: float
    cpu_s: list  # pairs of a time and the CPU used by then
    memory_mb: list  # likewise, with shared pages divided among their users

    def cpu_between_s(self, start_s, end_s):
        return self._cpu_at_s(end_s) - self._cpu_at_s(start_s)

    def _cpu_at_s(self, time_s):
        return min(self.cpu_s, key=lambda pair: abs(pair[0] - time_s))[1]

    @property
    def peak_mb(self):
        return max(mb for _, mb in self.memory_mb)


def _memory_mb(tree, url):
    """Dividing shared pages walks the page tables, which could stall a client. So not among requests."""
    if url and len(tree) > 1 and not json.load(urllib.request.urlopen(f"{url}/idle")):
        return None
    size = 0
    for process in tree:
        with contextlib.suppress(psutil.Error):
            size += process.memory_full_info().pss if len(tree) > 1 else process.memory_info().rss
    return size / 1e6


def costed(command, log, url, env=None, *, closely=False):
    """`closely` reads the memory at every sample, and takes many more."""
    cost, cpu_s = Cost(time.monotonic(), [], []), {}
    with log.open("w") as output:
        words = list(map(str, command))
        root = psutil.Popen(words, stdout=output, stderr=output, env=os.environ | (env or {}))
        while not (ended := os.wait4(root.pid, os.WNOHANG))[0]:
            reads_memory = closely or len(cost.cpu_s) % _MEMORY_EVERY == 0
            # Finding children reads every process's entry, which is too much to do each time.
            tree = [root, *root.children(recursive=True)] if reads_memory else list(cpu_s)
            for process in tree:
                with contextlib.suppress(psutil.Error):
                    cpu_s[process] = sum(process.cpu_times()[:2])
            cost.cpu_s.append((time.monotonic(), sum(cpu_s.values())))
            if reads_memory and (memory_mb := _memory_mb(tree, None if closely else url)):
                cost.memory_mb.append((time.monotonic(), memory_mb))
            time.sleep(_CLOSE_SAMPLE_S if closely else _SAMPLE_S)
    usage = ended[2]
    cost.cpu_s.append((time.monotonic(), max(sum(cpu_s.values()), usage.ru_utime + usage.ru_stime)))
    if len(cpu_s) == 1:  # then the kernel knows a peak between two readings
        cost.memory_mb.append((time.monotonic(), usage.ru_maxrss * 1024 / 1e6))
    return cost


@dataclass
class Call:
    note: int
    trace: str
    stream: str
    ttft_s: float


def run_bare(url, plan, folder):
    """Its cost and its calls."""
    (folder / "plan.json").write_text(json.dumps(plan))
    command = [sys.executable, ROOT / "benchmarks" / "bare_reader.py", url, folder / "plan.json"]
    cost = costed(command, folder / "bare.json", url)
    return cost, [
        Call(note, "", "", ttft_s) for note, ttft_s in json.loads((folder / "bare.json").read_text())
    ]


def run_agentbench(url, traces, folder, conc, duration_s, *more, closely=False, **scenario):
    """Its cost, its measured calls, and the point's folder."""
    # pip compiled AIPerf. An editable install under PYTHONDONTWRITEBYTECODE would compile at every start.
    compileall.compile_dir(ROOT / "agentbench", quiet=1)
    folder.mkdir()
    keys = {key.replace("_", "-"): value for key, value in ({"warmup_requests": 0} | scenario).items()}
    (folder / "scenario.yaml").write_text(yaml.safe_dump(keys))
    flags = {"scenario": folder / "scenario.yaml", "url": url, "traces": traces, "conc": conc, "seed": SEED}
    flags |= {"duration": duration_s, "out": folder / "out"}
    command = [sys.executable, "-m", "agentbench", "run", *(f"--{k}={v}" for k, v in flags.items())]
    cost = costed([*command, *more], folder / "log", url, closely=closely)
    (point,) = (path.parent for path in (folder / "out").glob("*/point.json"))
    calls = [
        Call(r["input_tokens"], r["trace"], f"{r['lane']} {r['play']} {r['stream']}", r["ttft_s"])
        for r in agentbench.read_requests(point)
        if (r["phase"], r["status"]) == ("measure", "ok")
    ]
    return cost, calls, point


def run_aiperf(environment, url, traces, folder, conc, duration_s, start_range, *more):
    """Its cost and its measured calls. Its cache lies beside `folder`."""
    folder.mkdir()
    flags = {"scenario": "inferencex-agentx-mvp", "input-file": traces, "custom-dataset-type": "weka_trace"}
    flags |= {"url": url, "model": "timed", "endpoint-type": "chat", "tokenizer": TOKENIZER, "ui": "none"}
    flags |= {
        "concurrency": conc,
        "benchmark-duration": duration_s,
        "random-seed": SEED,
        "artifact-dir": folder,
    }
    flags |= {"trajectory-start-min-ratio": start_range[0], "trajectory-start-max-ratio": start_range[1]}
    switches = ("--unsafe-override", "--streaming", "--use-server-token-count", "--no-gpu-telemetry", *more)
    env = {
        f"AIPERF_{name}_TIMEOUT": "1800" for name in ("DATASET_CONFIGURATION", "SERVICE_PROFILE_CONFIGURE")
    }
    env |= {"AIPERF_DATASET_MMAP_CACHE_DIR": str(folder.with_name("aiperf-cache")), "DO_NOT_TRACK": "1"}
    command = [
        environment / "bin" / "aiperf",
        "profile",
        *switches,
        *(f"--{k}={v}" for k, v in flags.items()),
    ]
    cost = costed(command, folder / "log", url, env)
    if not (export := folder / "profile_export.jsonl").exists():
        sys.exit(f"AIPerf wrote no records:\n{(folder / 'log').read_text()[-3000:]}")
    rows = (json.loads(line) for line in export.read_text().splitlines())
    return cost, [
        Call(
            row["metrics"]["input_sequence_length"]["value"],
            row["metadata"]["conversation_id"].partition("::")[0],
            row["metadata"]["x_correlation_id"],
            row["metrics"]["time_to_first_token"]["value"] / 1e3,
        )
        for row in rows
        if row["metadata"]["benchmark_phase"] == "profiling" and not row.get("error")
    ]
