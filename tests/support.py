"""Running the command line, and making its input files."""

import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml
from forked import run_forked

ROOT = Path(__file__).parent.parent
CAPTURES = ROOT / "tests" / "captures"
AGENTBENCH = [sys.executable, "-m", "agentbench"]
# What a short run of short prompts on a busy machine may be warned of.
HARMLESS = {
    "few-samples",
    "token-drift",
    "client-bound",
    "text-missing",
    "stream-buffered",
    "stream-late",
    "short-window",
    "offload-not-needed",
}


def command(*arguments):
    return [*AGENTBENCH, *map(str, arguments)]


def cli(*arguments, env=None, cwd=None, timeout_s=120, stdin=""):
    words = list(map(str, arguments))
    done = run_forked(words, os.environ | (env or {}), cwd or os.getcwd(), timeout_s, stdin)
    assert "Traceback" not in done.stderr.partition("The end of")[0], done.stderr
    return done


def refusal(*arguments, **settings):
    """The one message of a command that must be refused as bad input."""
    done = cli(*arguments, **settings)
    assert (done.returncode, done.stdout, done.stderr.count("error: ")) == (2, "", 1), done.stderr
    return done.stderr


def check(*arguments, **settings):
    """The exit status, each finding's level by its code, and all that was said."""
    done = cli("check", "--json", *arguments, **settings)
    assert done.stdout, done.stderr
    findings = json.loads(done.stdout)
    said = " ".join((*(found["message"] for found in findings), done.stderr))
    return done.returncode, levels({"findings": findings}), said


@dataclass
class Compared:
    rows: list
    said: str  # on one line

    def row(self, metric, **keys):
        (only,) = (row for row in self.rows if row.items() >= {"metric": metric, **keys}.items())
        return only


def compare(*arguments, status=0):
    done = cli("compare", *arguments, "--json")
    assert done.returncode == status, done.stderr
    return Compared(json.loads(done.stdout), " ".join(done.stderr.split()))


@dataclass
class Result:
    status: int
    summaries: list
    out: Path
    stderr: str

    @property
    def summary(self):
        (only,) = self.summaries
        return only

    def folder(self, place=0):
        return self.out / self.summaries[place]["point"]["name"]

    def lines(self, name, place=0):
        return read_lines(self.folder(place) / f"{name}.jsonl")

    def findings(self, place=0):
        return levels(self.summaries[place])

    def message(self, code, place=0):
        return " ".join(f["message"] for f in self.summaries[place]["findings"] if f["code"] == code)


def levels(summary):
    """Each finding's code, with its gravest level."""
    return {found["code"]: found["level"] for found in reversed(summary["findings"])}


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def run(folder, *arguments, traces=None, engine_args=(), env=None, timeout_s=120, **scenario):
    flags = run_flags(folder, traces, **scenario)
    tail = ("--", *engine_args) if engine_args else ()
    done = cli("run", *flags, "--json", *arguments, *tail, env=env, timeout_s=timeout_s)
    assert done.stdout, done.stderr
    return Result(done.returncode, json.loads(done.stdout), folder / "out", done.stderr)


def run_flags(folder, traces=None, **scenario):
    """`traces=False` gives no --traces."""
    path = write_traces(folder / "traces.jsonl", traces or [conversation("t", 50)])
    flags = ["--scenario", write_scenario(folder, **scenario), "--out", folder / "out"]
    return flags if traces is False else [*flags, "--traces", path]


def write_scenario(folder, **changes):
    keys = {"duration_s": 0.5, "grace_s": 5, "start_range": [0, 0], "warmup_requests": 0}
    keys |= {"max_loop_lag_s": 60, **changes}  # a busy test machine must not make a point invalid
    path = folder / "scenario.yaml"
    path.write_text(yaml.safe_dump({key.replace("_", "-"): value for key, value in keys.items()}))
    return path


def write_traces(path, traces):
    path.write_text("".join(json.dumps(trace) + "\n" for trace in traces))
    return path


def write_machine(folder, **changes):
    """What the stand-in engine's environment says of itself."""
    room = dict.fromkeys(("available_bytes", "shm_bytes"), 3 * 10**12) | {"cgroup_bytes": None, "gpus": []}
    facts = {"versions": {"vllm": "0.33.0+cu130", "lmcache": "0.5.7.post1"}, **room, **changes}
    (folder / "machine.new").write_text(json.dumps(facts))
    return (folder / "machine.new").replace(folder / "machine.json")


def write_config(folder, *rows, **entry):
    """One entry, `e`, whose rows replay the traces and the scenario that run_flags writes."""
    group = {"dram-gb": 1, "search-space": [{"tp": 1, "conc-list": [1], **row} for row in rows]}
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump({"e": {"model": "m", "scenarios": {"agentic-coding": [group]}, **entry}}))
    return path


def offloading(name, **keys):
    return {"kv-offloading": "dram", "kv-offload-backend": {"name": name, **keys}}


def started(log):
    """What a stand-in engine logged of its start."""
    return json.loads(log.read_text().splitlines()[0])


def flag(argv, name):
    return argv[argv.index(name) + 1]


def plan(*arguments):
    done = cli("plan", *arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def call(t, blocks, out=8, tail=10, api_time=0.0, **more):
    blocks = list(blocks)
    sizes = {"in": 64 * len(blocks) + tail, "out": out}
    return {"type": "n", "t": t, "model": "m", **sizes, "hash_ids": blocks, "api_time": api_time, **more}


def subagent(t, name, calls, duration_s):
    keys = {
        "subagent_type": "Explore",
        "status": "completed",
        "models": ["m"],
        "duration_ms": duration_s * 1000,
    }
    return {"type": "subagent", "t": t, "agent_id": name, "requests": calls, **keys}


def trace(name, requests, **more):
    return {
        "id": name,
        "models": ["m"],
        "block_size": 64,
        "hash_id_scope": "local",
        "requests": requests,
        **more,
    }


def conversation(name, turns, *, first_blocks=8, pause_s=0.01, out=8):
    """Each turn adds two blocks to the one before."""
    return trace(name, [call(i * pause_s, range(first_blocks + 2 * i), out) for i in range(turns)])


def workers(prefill, decode, tp=1):
    """The keys of a multinode row, with None for the `tp` that write_config gives a row."""
    return {
        "tp": None,
        "prefill": {"num-worker": prefill, "tp": tp},
        "decode": {"num-worker": decode, "tp": tp},
    }


def write_task(folder, answers, **changes):
    """An lm-eval task. It takes the first word of a reply that is the answer to any of the questions."""
    data = folder / "questions.jsonl"
    data.write_text("".join(json.dumps({"q": q, "a": a}) + "\n" for q, a in answers.items()))
    pick = {"function": "regex", "regex_pattern": f"({'|'.join(sorted(set(answers.values())))})"}
    keys = {
        "task": "local",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(data)}, "cache_dir": str(folder / "cache")},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "{{q}}",
        "doc_to_target": "{{a}}",
        "generation_kwargs": {"until": ["</s>"], "temperature": 0},
        "filter_list": [{"name": "word", "filter": [pick, {"function": "take_first"}]}],
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    (folder / "task.yaml").write_text(yaml.safe_dump(keys | changes))
    return folder / "task.yaml"


def evaluate(*arguments, **settings):
    """The exit status, and the one point's result."""
    done = cli("eval", *arguments, "--json", **settings)
    assert done.stdout, done.stderr
    (result,) = json.loads(done.stdout)
    return done.returncode, result


def wait_for(condition, timeout_s=30):
    deadline_s = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline_s, "waited in vain"
        time.sleep(0.02)
    return found


def marked_processes(mark):
    """Live processes that inherited AGENTBENCH_TEST_MARK=mark, whoever their parent is by now."""
    found = psutil.process_iter(["environ", "status"])
    live = (process for process in found if process.info["status"] != psutil.STATUS_ZOMBIE)
    return [p for p in live if (p.info["environ"] or {}).get("AGENTBENCH_TEST_MARK") == str(mark)]
