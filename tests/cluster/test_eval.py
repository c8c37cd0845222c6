"""Real lm-eval, against the simulator and a scripted server with a toy host tier."""

import json
from collections import Counter

import pytest
from aiohttp import web
from scripted import Scripted, plain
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


def toy_tier(text, restored_text):
    """Its GPU holds one conversation, and its host tier all the others. {} in a reply quotes the prompt."""
    seen, tokens = [], Counter(dict.fromkeys(("local_compute", "local_cache_hit", "external_kv_transfer"), 0))

    def script(chat):
        first = chat.body["messages"][0]["content"]
        source = (
            "local_cache_hit"
            if seen[-1:] == [first]
            else "external_kv_transfer"
            if first in seen
            else "local_compute"
        )
        seen.append(first)
        tokens[source] += chat.tokens
        if chat.body.get("stream"):
            return plain(chat)
        reply = restored_text if source == "external_kv_transfer" else text
        is_task = any(question in first[-40:] for question in HALF_RIGHT)
        choice = {"index": 0, "message": {"content": "token" if is_task else reply.format(first[:80])}}
        return web.json_response({"choices": [choice], "usage": {"prompt_tokens": chat.tokens}})

    def page():
        lines = [f'vllm:prompt_tokens_by_source_total{{source="{name}"}} {n}' for name, n in tokens.items()]
        return "\n".join([*lines, "vllm:generation_tokens_total 0\n"]).encode()

    return Scripted(script, pages={"/metrics": page}, limit=1000)


@pytest.mark.parametrize(
    ("texts", "more", "status", "code"),
    [
        (("{}", "{}"), ("--offload", "lmcache"), 0, None),
        (("{}", "garbled"), ("--offload", "lmcache"), 1, "restore-differs"),
        (("Noted.", "Noted."), ("--offload", "lmcache"), 3, "restore-unknown"),
        (("{}", "{}"), (), 3, "restore-unknown"),
    ],
)
def test_output_must_be_the_same_after_a_restore(tmp_path, texts, more, status, code):
    key = "sk-never-to-be-stored"
    with toy_tier(*texts) as server:
        got, result = evaluate(
            "--url", server.url, *flags(tmp_path), "--threshold", 0.5, *more, env={"OPENAI_API_KEY": key}
        )
    assert (got, levels(result).keys() - {"label-unconfirmed"}) == (status, {code} - {None})
    assert {chat.headers["Authorization"] for chat in server.chats} == {f"Bearer {key}"}
    assert not [p for p in (tmp_path / "out").rglob("*") if p.is_file() and key.encode() in p.read_bytes()]
