"""How much the client can carry, and for how long.

python benchmarks/load.py lanes TRACES     ever more lanes in one process, until it is client-bound
python benchmarks/load.py shards TRACES    the CPU that a chunk takes with one sending process, and with two
python benchmarks/load.py soak TRACES      30 minutes at concurrency 256, against a server with faults
python benchmarks/load.py growth TRACES    40 of the traces, 10 copies of each, and 100
"""

import json
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from clients import notes, run_agentbench, timed_server

import agentbench

LANES, LANES_S = (1536, 6144, 12_288, 16_384), 30
SHARDS_CONC, SHARDS_S = 4096, 30
GROWTH_RUNS = 3
SOAK_S, SOAK_CONC = 1800, 256


def lanes(traces, folder):
    for number, conc in enumerate(LANES):
        with timed_server() as (url, server):
            cost, _, point = run_agentbench(
                url, traces, folder / str(number), conc, LANES_S, "--client-procs=1", grace_s=0
            )
            server_share = sum(server.cpu_times()[:2]) / LANES_S
            sent = sum(note["sent"] for note in notes(url).values() if note["asked"] > 1)
        summary = agentbench.read_summary(point)
        bound = next((f["level"] for f in summary["findings"] if f["code"] == "client-bound"), "no")
        client = summary["client"]
        print(
            f"{conc} lanes: {sent / LANES_S:,.0f} chunks/s, "
            f"{sum(summary['requests'].values()) / LANES_S:.0f} requests/s, peak {cost.peak_mb:,.0f} MB, "
            f"CPU {client['cpu_share']:.0%} (server {server_share:.0%} at most), "
            f"lag p99 {client['loop_lag_p99_s'] * 1e3:.1f} ms, client-bound: {bound}",
            flush=True,
        )
        if bound == "error":
            return


def shards(traces, folder):
    for processes in (1, 2):
        with timed_server() as (url, _):
            load = (SHARDS_CONC, SHARDS_S, f"--client-procs={processes}")
            _, _, point = run_agentbench(url, traces, folder / str(processes), *load, grace_s=0)
            sent = sum(note["sent"] for note in notes(url).values() if note["asked"] > 1)
        cpu_s = Counter()
        for event in map(json.loads, (point / "events.jsonl").read_text().splitlines()):
            if event["event"] == "client":
                cpu_s[event["process"]] += event["cpu_s"]
        summary = agentbench.read_summary(point)
        requests, client = sum(summary["requests"].values()), summary["client"]
        main = f", of which the main process {1e6 * cpu_s[0] / requests:.0f} µs a request" * (processes > 1)
        print(
            f"{processes} sending: {sent / SHARDS_S:,.0f} chunks/s, {requests / SHARDS_S:.0f} requests/s, "
            f"{1e6 * cpu_s.total() / sent:.1f} µs a chunk{main}; busiest {client['cpu_share']:.0%}, "
            f"send lag p99 {client['send_lag_p99_s'] * 1e3:.1f} ms",
            flush=True,
        )


def soak(traces, folder):
    with timed_server("--faults") as (url, _):
        cost, _, point = run_agentbench(url, traces, folder / "soak", SOAK_CONC, SOAK_S, pause_cap_s=5)
        log = notes(url)
    records, summary = agentbench.read_requests(point), agentbench.read_summary(point)
    print(f"the server saw {len(log):,} requests, and the client recorded {len(records):,}")
    outcomes, unnamed = Counter(), Counter()
    for record in records:
        named = re.search(r"note (\d+)", record["error"] or "")
        if note := log.pop(record["input_tokens"] or (named and int(named[1])), None):
            outcomes[
                note.get("fault") or "none", "whole" if "end_s" in note else "not whole", record["status"]
            ] += 1
        else:
            unnamed[record["status"]] += 1
    for (fault, reply, status), count in sorted(outcomes.items()):
        print(f"  fault {fault}, reply {reply}: {count:,} {status}")
    silent = Counter(note.get("fault") or "none" for note in log.values())
    print(f"  named by no token: the server has {dict(silent)}, and the client {dict(unnamed)}")
    stretches = np.array_split([mb for t_s, mb in cost.memory_mb if 60 < t_s - cost.began_s < SOAK_S], 6)
    print("median MB in each sixth of the window:", *(f"{np.median(mb):.1f}" for mb in stretches))
    print(f"peak, with the summary and the report: {cost.peak_mb:.0f} MB")
    print("findings:", ", ".join(f"{found['code']} ({found['level']})" for found in summary["findings"]))


def growth(traces, folder):
    chosen, fewest_s = sorted(traces.glob("*.json"))[::10], {}
    for number, copies in enumerate((1, 10, 100)):
        (corpus := folder / f"traces{number}").mkdir()
        for path in chosen:
            text = path.read_text()
            name = json.dumps(json.loads(text)["id"])
            for copy in range(copies):
                (corpus / f"{copy}-{path.name}").write_text(text.replace(name, f'{name[:-1]}-{copy}"', 1))
        os.sync()
        # --resume needs the fingerprint, and so the whole corpus, before anything is sent.
        for case, flags in (("primers first", ()), ("whole corpus first", ("--resume",))):
            starts_s, peaks_mb = [], []
            for run in range(GROWTH_RUNS + 1):  # the last is for the memory
                with timed_server() as (url, _):
                    load = (folder / f"{number} {case} {run}", 32, 1, *flags)
                    cost, _, _ = run_agentbench(url, corpus, *load, closely=run == GROWTH_RUNS, grace_s=0)
                    starts_s.append(notes(url)[1]["began_s"] - cost.began_s)
                    peaks_mb.append(cost.peak_mb)
            start_s = np.median(starts_s[:GROWTH_RUNS])
            ratio = start_s / fewest_s.setdefault(case, start_s)
            print(
                f"{len(chosen) * copies:,} traces, {case}: sends after {start_s:.2f} s "
                f"({ratio:.1f} times the first), peak {max(peaks_mb):.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        {"lanes": lanes, "shards": shards, "soak": soak, "growth": growth}[sys.argv[1]](
            Path(sys.argv[2]), Path(name)
        )
