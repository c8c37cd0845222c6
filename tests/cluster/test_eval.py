"""Real lm-eval, against the simulator and a scripted server with a toy host tier."""

import json
from collections import Counter

import pytest
from aiohttp import web
from scripted import Scripted, plain, private_ca
from support import cli, evaluate, levels, offloading, refusal, write_config, write_task

pytestmark = pytest.mark.cluster

HALF_RIGHT = {"One?": "token", "Two?": "other"}


def flags(folder, answers=HALF_RIGHT, **changes):
    return "--task", write_task(folder, answers, **changes), "--max-tokens", 4, "--out", folder / "out"


def test_the_highest_concurrency_is_scored_against_its_model_s_threshold(tmp_path):
    row = {**offloading("lmcache"), "conc-list": [1, 8, 4]}
    config = write_config(tmp_path, row, framework="simulator", model="deepseek-ai/DeepSeek-V4-Pro")
    status, result = evaluate(config, *flags(tmp_path, task="gsm8k"))
    assert (status, result["passed"], result["score"], result["threshold"]) == (1, False, 0.5, 0.91)
    assert (result["point"]["conc"], result["simulated"], levels(result)) == (
        8,
        True,
        {"accuracy-low": "error"},
    )
    assert result["restore"]["engine"]["matched"] is True
    assert json.loads((tmp_path / "out" / result["point"]["name"] / "eval.json").read_text()) == result
    assert "never overwritten" in refusal("eval", config, *flags(tmp_path))


@pytest.mark.parametrize(
    ("changes", "more", "words"),
    [
        ({"dataset_kwargs": {"data_files": "/nowhere"}}, (), "cannot run the task"),
        ({}, ("--metric", "f1"), "no metric f1"),
    ],
)
def test_a_task_that_cannot_be_scored_costs_no_launch(tmp_path, changes, more, words):
    config = write_config(tmp_path, {}, framework="simulator")
    done = cli("eval", config, *flags(tmp_path, **changes), *more)
    assert (done.returncode, words in done.stderr, (tmp_path / "out").exists()) == (2, True, False)


# A prompt's two replies from the GPU, and its reply after the restore. {} quotes the prompt.
SOUND = ("{}", "{}", "{}")
DAMAGED = ("{}", "{}", "garbled")
UNSTABLE = ("a {}", "b {}", "c {}")
CONSTANT = ("Noted.",) * 3
SLOW_TO_BEGIN = ("The user wants a copy. " * 8 + "{}",) * 3
EMPTY = ("",) * 3
COMPUTED, GPU, HOST = "local_compute", "local_cache_hit", "external_kv_transfer"


def toy_tier(replies, *, has_gpu_cache=True, most_host_tokens=1000, damaged_from=10**6, added_tokens=0):
    """Its GPU holds one conversation, and its host tier all the others. The last of `replies` repeats."""
    seen, asked, tokens = [], Counter(), Counter(dict.fromkeys((COMPUTED, GPU, HOST), 0))

    def script(chat):
        first = chat.body["messages"][0]["content"]
        source = GPU if has_gpu_cache and seen[-1:] == [first] else HOST if first in seen else COMPUTED
        seen.append(first)
        counted = chat.tokens + added_tokens * (source == HOST)
        served = min(counted, most_host_tokens) if source == HOST else counted
        tokens[source] += served
        tokens[COMPUTED] += counted - served
        if chat.body.get("stream"):
            return plain(chat)
        if any(question in first[-40:] for question in HALF_RIGHT):
            text = "token"
        else:
            asked[first] += 1
            reply = replies[min(len(asked), len(replies)) - 1][min(asked[first], 3) - 1]
            reply = "garbled" if source == HOST and served >= damaged_from else reply
            text = " ".join(reply.format(first[:80]).split()[: chat.body["max_completion_tokens"]])
        choice = {"index": 0, "message": {"content": text}}
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": counted}})

    def page():
        lines = [f'vllm:prompt_tokens_by_source_total{{source="{name}"}} {n}' for name, n in tokens.items()]
        return "\n".join([*lines, "vllm:generation_tokens_total 0\n"]).encode()

    return Scripted(script, pages={"/metrics": page}, limit=1000)


@pytest.fixture
def quick_lm_eval(tmp_path, monkeypatch):
    """A stand-in that gives full marks. The real one takes 20 s of each test that is only about restores."""
    results = {"results": {"t": {"exact_match,none": 1}}, "configs": {"t": {"output_type": "generate_until"}}}
    results["n-samples"] = {"t": {"original": 2, "effective": 2}}
    (program := tmp_path / "bin" / "lm_eval").parent.mkdir()
    program.write_text(
        '#!/bin/sh\nwhile [ "$1" != --output_path ]; do shift; done\n'
        f'mkdir -p "$2/m" && echo \'{json.dumps(results)}\' > "$2/m/results_0.json"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=":")


@pytest.mark.usefixtures("quick_lm_eval")
@pytest.mark.parametrize(
    ("replies", "tier", "status", "differs", "unknown"),
    [
        ([UNSTABLE, SOUND], {}, 0, None, None),
        ([SLOW_TO_BEGIN], {}, 0, None, None),
        ([DAMAGED, SOUND], {}, 0, "warning", None),
        ([SOUND, DAMAGED], {}, 1, "error", None),
        ([CONSTANT, CONSTANT, DAMAGED, CONSTANT], {}, 3, "warning", "the same reply"),
        ([SOUND, UNSTABLE], {}, 3, None, "even between two hits"),
        ([EMPTY], {}, 3, None, "is empty"),
        ([SOUND], {"has_gpu_cache": False}, 3, None, "from the start"),
        ([SOUND], {"most_host_tokens": 1}, 3, None, "served under"),
        ([SOUND], {"damaged_from": 600}, 1, "error", None),
        ([SOUND], {"most_host_tokens": 200}, 3, None, "confirmed up to 200 tokens"),
        ([SOUND], {"added_tokens": 1}, 3, None, "different lengths"),
    ],
)
def test_output_must_be_the_same_after_a_restore(tmp_path, replies, tier, status, differs, unknown):
    with toy_tier(replies, **tier) as server:
        got, result = evaluate(
            "--url", server.url, *flags(tmp_path), "--threshold", 0.5, "--offload", "lmcache"
        )
    found = {code: level for code, level in levels(result).items() if code != "label-unconfirmed"}
    expected = {"restore-differs": differs, "restore-unknown": unknown and "unknown"}
    assert (got, found) == (status, {code: level for code, level in expected.items() if level})
    assert (unknown or "as before") in result["restore"]["engine"]["detail"]
    assert cli("check", tmp_path / "out").returncode == status


@pytest.mark.usefixtures("quick_lm_eval")
def test_a_check_whose_time_runs_out_says_how_far_it_got(tmp_path):
    with toy_tier([SOUND]) as server:
        more = ("--threshold", 0.5, "--offload", "lmcache", "--proof-budget", 5)
        got, result = evaluate("--url", server.url, *flags(tmp_path), *more)
    restore = result["restore"]["engine"]
    assert (got, restore["workload_tokens"], restore["reached_tokens"] < 360) == (3, 720, True)
    assert (
        f"ran out of its 5 s. Restores are confirmed up to {restore['reached_tokens']}" in restore["detail"]
    )


@pytest.mark.usefixtures("quick_lm_eval")
def test_a_tier_that_is_not_stated_is_no_pass(tmp_path):
    with toy_tier([SOUND]) as server:
        got, result = evaluate("--url", server.url, *flags(tmp_path), "--threshold", 0.5)
    assert (got, levels(result).keys() - {"label-unconfirmed"}) == (3, {"restore-unknown"})


@pytest.mark.parametrize("conc", [1, 2])  # lm-eval has another HTTP client for each
def test_a_config_is_scored_through_a_gateway(tmp_path, conc):
    tls, ca_file = private_ca(tmp_path)
    reply = {"choices": [{"index": 0, "message": {"content": "token"}}]}
    pages = {"/metrics": b"vllm:generation_tokens_total 0\n"}
    asked = {"headers": {"X-Api-Key": "${KEY}"}, "extra-body": {"temperature": 0.5}, "ca-file": ca_file.name}
    config = write_config(tmp_path, {"conc-list": [conc]}, model="scripted", server=asked)
    with Scripted(lambda chat: web.json_response(reply), tls=tls, pages=pages) as server:
        more = ("--url", server.url, "--threshold", 0.5, "--extra-body", '{"api_key": "in-the-body"}')
        status, result = evaluate(config, *flags(tmp_path), *more, env={"KEY": "in-the-header"})
    assert (status, result["score"]) == (0, 0.5)
    assert {headers["X-Api-Key"] for _, headers in server.requests} == {"in-the-header"}
    assert {(chat.body["temperature"], chat.body["api_key"]) for chat in server.chats} == {
        (0.5, "in-the-body")
    }
    assert result["request"]["extra_body"] == {"temperature": 0.5, "api_key": "***"}
    assert not [p for p in (tmp_path / "out").rglob("*") if p.is_file() and b"in-the-" in p.read_bytes()]


def test_the_key_is_sent_and_never_stored(tmp_path):
    key = "sk-never-to-be-stored"
    with toy_tier([SOUND]) as server:
        more = ("--threshold", 0.5, "--offload", "lmcache")
        got, result = evaluate("--url", server.url, *flags(tmp_path), *more, env={"OPENAI_API_KEY": key})
    assert (got, levels(result).keys() - {"label-unconfirmed"}) == (0, set())
    assert {chat.headers["Authorization"] for chat in server.chats} == {f"Bearer {key}"}
    assert not [p for p in (tmp_path / "out").rglob("*") if p.is_file() and key.encode() in p.read_bytes()]
