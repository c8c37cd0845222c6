"""Input past each limit of docs/reference/config.md#limits is refused, within caps on memory and CPU time."""

import itertools
import json
import resource
import subprocess

import pytest
from scripted import Scripted
from support import command, conversation, run_flags, write_config

pytestmark = pytest.mark.slow

MEMORY_BYTES, CPU_S = 768 * 2**20, 30
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(35))
DEEP_TRACE = json.dumps(conversation("t", 1))[:-1] + ', "totals": ' + "[" * 10**6 + "]" * 10**6 + "}"


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))

    return subprocess.run(command(*arguments), preexec_fn=cap, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("verb", "name", "content", "words"),
    [
        ("plan", "c.yaml", 2**33, "limit of 1,000,000 bytes"),
        ("plan", "c.yaml", "a: " + "[" * 41 + "]" * 41, "40 levels"),
        ("plan", "c.yaml", ALIASES, "1,000,000 values"),
        ("plan", "c.yaml", "a: &a [*a]", "1,000,000 values"),
        ("traces", "t.json", 2**33, "536,870,912 characters"),
        ("traces", "t.jsonl", 2**33, "536,870,912 characters"),
        ("traces", "t.json", DEEP_TRACE, "while deserializing"),
        ("traces", "t.json", json.dumps(conversation("t", 1, out=10**9)), "20000000"),
        ("check", "c.txt", 2**33, "limit of 67,108,864 bytes"),
        ("check", "c.txt", "vllm serve m --port 1\n" * 5000, "limit of 1,000 launches"),
        ("compare", "agg.json", 2**33, "67,108,864"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_past_a_limit_is_refused(tmp_path, verb, name, content, words):
    with (tmp_path / name).open("w") as file:
        file.truncate(content) if isinstance(content, int) else file.write(content)
    done = capped(verb, tmp_path / name)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr[-500:]


def test_too_many_lanes_or_points_are_refused(tmp_path):
    many = [{"conc-list": list(range(1, 10_001))}] * 6
    for arguments, words in (
        (("run", "--conc", 16_385), "from 1 to 16384"),
        (("run", write_config(tmp_path, {"conc-list": [10**7]}, framework="simulator")), "limit of 16,384"),
    ):
        done = capped(*arguments)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert "limit of 50,000 points" in capped("plan", write_config(tmp_path, *many)).stderr


@pytest.mark.parametrize("piece", [b"x" * 2**20, b"\ndata: x" * 2**17], ids=["one line", "many lines"])
def test_an_event_without_end_fails_its_request_alone(tmp_path, piece):
    with Scripted(lambda _: itertools.chain([b"data: "], itertools.repeat(piece))) as server:
        done = capped("run", "--url", server.url, *run_flags(tmp_path, duration_s=0.1), "--json")
    (summary,) = json.loads(done.stdout)
    assert summary["requests"]["failed"] > 0
    assert "larger than the limit of 8,388,608 bytes" in done.stdout
