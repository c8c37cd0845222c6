"""Endpoints behind gateways: headers, an extra body, a private CA, and what gateways do to replies."""

import json
import socket

import pytest
from aiohttp import web
from scripted import DONE, Scripted, delta, event, plain, private_ca, usage
from support import (
    call,
    cli,
    compare,
    offloading,
    refusal,
    run,
    run_flags,
    trace,
    workers,
    write_config,
)

KEYS = ("sk-in-a-header", "under-an-odd-name", "sk-in-the-body")
TP2 = {"/server_info": {"vllm_config": {"parallel_config": {"tensor_parallel_size": 2}}}}
TEXT = delta(content="text")


def everything_in(folder):
    return "".join(path.read_text() for path in folder.rglob("*") if path.is_file())


def manifest(result, place=0):
    return json.loads((result.folder(place) / "point.json").read_text())


def wants_key(request, _):
    if request.headers.get("X-Api-Key") != KEYS[0]:
        return web.json_response(
            {"error": {"message": f"no such key: {request.headers.get('X-Api-Key')}"}}, status=401
        )
    return None


def test_every_request_has_the_headers_and_the_body_and_no_result_has_a_key(tmp_path):
    def script(chat):
        repeats = chat.number == 2
        return web.Response(status=500, text=f"failed for {' '.join(KEYS)}") if repeats else plain(chat)

    tls, ca_file = private_ca(tmp_path)
    ca_file.write_bytes("\ufeff# Főtanúsítvány\n".encode() + ca_file.read_bytes())
    body = {"top_k": 5, "ignore_eos": True, "metadata": {"api_key": KEYS[2]}}
    headers = [f" x-api-key :{KEYS[0]} ", f"X-Tenant: {KEYS[1]}", "host: llm.example", "X-Model: scripted"]
    headers += ["authorization: Basic ${BASIC}", "Content-Type: application/json"]
    flags = [f"--header={headers[0]}", *(word for header in headers[1:] for word in ("--header", header))]
    flags += ["--extra-body", f"\ufeff {json.dumps(body)}", "--ca-file", ca_file, "--offload", "lmcache"]
    with Scripted(script, gate=wants_key, tls=tls, tokenize=False) as server:
        env = {"OPENAI_API_KEY": "unused", "BASIC": "dTpwdw==\n"}
        result = run(tmp_path, "--url", server.url, *flags, env=env, duration_s=0.3)
    assert {"/v1/models", "/metrics", "/tokenize", "/v1/chat/completions"} <= dict(server.requests).keys()
    sent = {(h["X-Tenant"], *h.getall("Host"), *h.getall("Authorization")) for _, h in server.requests}
    assert sent == {(KEYS[1], "llm.example", "Basic dTpwdw==")}
    assert all(chat.body.items() >= body.items() for chat in (*server.trials, *server.chats))
    assert result.summary["point"]["model"] == "scripted"
    assert [line["error"] for line in result.lines("requests") if line["error"]] == [
        "HTTP 500: failed for *** *** ***"
    ]
    written = result.stderr + everything_in(result.out)
    assert [key for key in (*KEYS, "dTpwdw") if key in written] == []
    assert "authorization: Basic ${BASIC}" in manifest(result)["invocation"]
    assert manifest(result)["continuous_usage"]


@pytest.mark.slow
def test_a_probe_of_the_host_tier_has_them_too(tmp_path):
    sources = ("local_cache_hit", "external_kv_transfer", "local_compute")
    page = "".join(f'vllm:prompt_tokens_by_source_total{{source="{name}"}} 0\n' for name in sources).encode()
    flags = "--header", f"X-Api-Key: {KEYS[0]}", "--extra-body", '{"top_k": 5}', "--offload", "lmcache"
    with Scripted(gate=wants_key, pages={"/metrics": page}) as server:
        run(tmp_path, "--url", server.url, *flags, "--reset-cache")
    probes = [chat for chat in server.chats if "X-Request-ID" not in chat.headers]
    assert {chat.body["top_k"] for chat in probes} == {5}


def test_check_and_predict_reach_it_by_flags_or_by_a_config(tmp_path):
    tls, ca_file = private_ca(tmp_path)
    config = write_config(tmp_path, {}, server={"headers": {"X-Api-Key": "${KEY}"}, "ca-file": ca_file.name})
    with Scripted(gate=wants_key, tls=tls) as server:
        url, wrong = ("--url", server.url), ("--header", "x-api-key: sk-mistyped")
        said = refusal("check", *url)
        assert all(words in said for words in ("certificate is refused", "signed certificate", "--ca-file"))
        assert "HTTP 401: no such key: ***." in refusal("check", *url, "--ca-file", ca_file, *wrong)
        assert cli("check", config, *url, env={"KEY": KEYS[0]}).returncode == 3
        assert "does not report the size" in refusal("predict", config, *url, env={"KEY": KEYS[0]})
        assert "needs the variable KEY" in refusal("predict", config, *url)


def test_a_redirect_is_named_and_the_key_does_not_follow_it(tmp_path):
    with Scripted() as elsewhere:
        moved = {"Location": f"{elsewhere.url}/Login?ticket=hunter2"}
        with Scripted(gate=lambda *_: web.Response(status=302, headers=moved)) as server:
            said = refusal("run", "--url", server.url, "--model", "m", *run_flags(tmp_path))
    assert (f"302: a redirect to {elsewhere.url}/Login, " in said, elsewhere.requests) == (True, [])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--extra-body", '{"Max_Tokens": 2}'), "cannot have Max_Tokens: it would change the reply's length"),
        (("--extra-body", '{"nvext": {"ignore_eos": false}}'), "cannot have ignore_eos"),
        (("--extra-body", "{api_key: hunter2}"), "takes a JSON object"),
        (("--header", "hunter2"), "a name and a value"),
        (("--header", "X-Session-ID: hunter2"), "is set by agentbench"),
        (("--header", "A: hunter2\r\nB: c"), "no HTTP header can"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (("--extra-body", '{"stream_options": null}'), "cannot have stream_options"),
                (("--extra-body", '{"n": 2}'), "cannot have n"),
                (("--extra-body", "[]"), "takes a JSON object"),
                (("--extra-body", '{"api_key": "***"}'), "was not recorded"),
                (("--header", "A: ***"), "was not recorded"),
                (("--header", "A: hunter2", "--header", "a: b"), "given twice"),
                (("--header", "A: hunter2", "--session-header", "a"), "no other use"),
                (("--ca-file", __file__), "holds no certificate"),
                (("--ca-file", "nowhere.pem"), "cannot be read"),
                (("--ca-file", "ca.pem", "--url", "127.0.0.1:{}"), "begins with https://"),
            ]
        ),
    ],
)
def test_what_cannot_be_sent_is_refused_and_not_repeated(flags, words):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = str(unused.getsockname()[1])
        said = refusal("run", "--url", f"https://127.0.0.1:{port}", *(f.replace("{}", port) for f in flags))
    assert (words in said, "hunter2" in said) == (True, False), said


@pytest.mark.slow
def test_a_body_or_a_route_is_a_setting_and_a_key_is_not(tmp_path):
    def measured(folder, key, top_k=1, route="blue"):
        folder.mkdir(exist_ok=True)
        flags = "--header", f"X-Api-Key: {key}", "--header", f"X-Route: {route}", "--resume"
        body = json.dumps({"top_k": top_k, "api_key": key})
        return run(folder, "--url", server.url, *flags, "--extra-body", body)

    with Scripted() as server:
        first = measured(tmp_path / "a", KEYS[0])
        assert "1 of 1 points are done" in measured(tmp_path / "a", "sk-rotated").stderr
        second = measured(tmp_path / "b", "sk-rotated", 2, "green")
        answer, _, said = compare(first.out, second.out).said.partition("Differences beyond")
        assert ("sk-rotated" in answer, KEYS[0] in answer) == (False, False)
        assert [name in said for name in ("extra-body.top_k", "header x-route", "key")] == [True, True, False]
        assert "0 of 1 points are done" in measured(tmp_path / "a", KEYS[0], top_k=2).stderr
        assert "0 of 1 points are done" in measured(tmp_path / "b", KEYS[0], top_k=2).stderr


@pytest.mark.parametrize(
    ("answer", "dropped"),
    [
        (lambda: web.Response(status=400, text="unknown field"), True),
        pytest.param(lambda: web.Response(status=503, text="busy"), False, marks=pytest.mark.slow),
        pytest.param(
            lambda: web.Response(body=event({"error": {"message": "continuous_usage_stats is unknown"}})),
            True,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_gateway_that_refuses_continuous_usage_is_measured_without(tmp_path, answer, dropped):
    def gate(_, body):
        return answer() if "continuous_usage_stats" in body.get("stream_options", ()) else None

    with Scripted(gate=gate) as server:
        result = run(tmp_path, "--url", server.url, duration_s=0.2)
    assert manifest(result)["continuous_usage"] is not dropped
    assert ("refuses continuous_usage_stats" in result.stderr, result.status == 0) == (dropped, dropped)
    assert {line["status"] for line in result.lines("requests")} == {"ok" if dropped else "failed"}


@pytest.mark.slow
def test_a_400_for_another_reason_is_not_blamed_on_continuous_usage(tmp_path):
    def gate(_, body):
        return web.json_response({"detail": "top_k is unknown"}, status=400) if "stream" in body else None

    with Scripted(gate=gate) as server:
        result = run(tmp_path, "--url", server.url, "--extra-body", '{"top_k": 5}')
    assert (result.status, manifest(result)["continuous_usage"]) == (1, True)
    assert "top_k is unknown" in result.lines("requests")[0]["error"]


def as_json(chat):
    return web.Response(body=b"".join((TEXT, *chat.ending())), content_type="application/json")


# Each with the cause that its record must keep, or None if it is harmless.
VARIATIONS = {
    "usage-in-a-choice": (
        lambda chat: [
            TEXT,
            event(
                {"choices": [{"delta": {}}], "usage": {"prompt_tokens": 74, "completion_tokens": chat.asked}}
            ),
        ],
        None,
    ),
    "zeros-after-usage": (
        lambda chat: [TEXT, *chat.ending()[:2], usage(0, 0), event({"usage": {}}), DONE],
        None,
    ),
    "pings": (
        lambda chat: [b": hi\n\nevent: ping\ndata: ping\n\n", b"event: message\n" + TEXT, *chat.ending()],
        None,
    ),
    "reasoning-object": (lambda chat: [delta(reasoning_content={"text": "hm"}), *chat.ending()], None),
    "wrong-content-type": (as_json, None),
    "error-in-a-comment": (
        lambda chat: [TEXT, b"event: error\n: worker is gone\n\n", *chat.ending()],
        "worker is gone",
    ),
    "error-as-text": (lambda chat: [TEXT, b"event: error\ndata: slow down\n\n"], "slow down"),
    "error-as-a-field": (lambda chat: [TEXT, b'error: {"message": "no slot"}\n\n', DONE], "no slot"),
    "login-page": (
        lambda chat: web.Response(text="\n<h1>Sign\n in</h1>", content_type="text/html"),
        "Sign in",
    ),
    "moved": (
        lambda chat: web.Response(status=308, headers={"Location": "/V2/chat"}),
        "redirect to /V2/chat",
    ),
}


def test_a_harmless_variation_is_counted_and_a_failure_keeps_its_cause(tmp_path):
    scripts = [script for script, _ in VARIATIONS.values()]
    traces = [trace(name, [call(0, [1], 8 + i), call(99, [1, 2])]) for i, name in enumerate(VARIATIONS)]
    with Scripted(lambda chat: scripts[chat.asked - 8](chat)) as server:
        result = run(tmp_path, "--url", server.url, "--conc", len(traces), traces=traces, duration_s=0.3)
    records = {line["trace"]: line for line in result.lines("requests") if line["play"] == 0}
    for name, (_, cause) in VARIATIONS.items():
        line = records[name]
        if cause:
            assert (line["status"], cause in line["error"]) == ("failed", True), line
        else:
            assert (line["status"], line["output_tokens"]) == ("ok", line["planned_output_tokens"]), line
            assert line["ttft_s"], line


def test_a_config_gives_a_running_server_its_points_and_each_variant_its_requests(tmp_path):
    variants = {"hot": {"extra-body": {"temperature": 1}, "headers": {"x-team": None}}, "cold": {}}
    block = {"args": {"max-num-seqs": 8}, "headers": {"X-Team": 7}, "extra-body": {"temperature": 0}}
    config = write_config(tmp_path, {"tp": 2, "variants": variants}, {"tp": 4}, server=block)
    with Scripted(pages=TP2) as server:
        flags = config, "--url", server.url, "--model", "scripted"
        assert "config.yaml:" in (said := refusal("run", *flags))
        assert "rows differ in tp" in said
        result = run(tmp_path, *flags, "--tp", 2, duration_s=0.2)
    assert (result.status, [one["point"]["variant"] for one in result.summaries]) == (0, ["cold", "hot"])
    assert {(chat.body["temperature"], chat.headers.get("X-Team")) for chat in server.chats} == {
        (0, "7"),
        (1, None),
    }
    assert (manifest(result)["commands"], manifest(result)["point"]["engine_args"]) == ([], [])


@pytest.mark.slow
def test_a_config_s_labels_are_claims(tmp_path):
    config = write_config(
        tmp_path, {"tp": 4, **offloading("lmcache")}, model="scripted", framework="dynamo-trt"
    )
    with Scripted(pages=TP2) as server:
        result = run(tmp_path, config, "--url", server.url)
    assert "TP 4, but the server runs with 2" in result.message("label-contradicted")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "entry", "flags", "words"),
    [
        ({"variants": {"a": {"args": {"enforce-eager": True}}, "b": {}}}, {}, (), "how they are launched"),
        (workers(1, 1), {"multinode": True}, (), "once for each of its workers"),
        ({}, {"model": "other"}, (), "does not serve the model other"),
        ({}, {"server": {"extra-body": {"stop": ["."]}}}, (), "extra-body cannot have stop"),
        ({}, {"server": {"extra-body": {"a": {None: 1}}}}, (), "Put it in quotes"),
        ({}, {}, ("--slurm",), "--slurm does not go with CONFIG and --url"),
        ({}, {}, ("--", "--seed", 1), "Arguments after `--`"),
    ],
)
def test_a_config_that_is_not_of_that_server_is_refused(tmp_path, row, entry, flags, words):
    config = write_config(tmp_path, row, **{"model": "scripted", **entry})
    with Scripted() as server:
        assert words in refusal("run", config, "--url", server.url, *run_flags(tmp_path), *flags)
    assert server.chats == []
