"""SGLang, ATOM and workers: their commands, and scripted servers in the shapes that their sources give."""

import json
import shlex
from collections import Counter

import pytest
from scripted import Scripted, plain
from support import (
    ROOT,
    check,
    cli,
    flag,
    offloading,
    plan,
    refusal,
    run,
    workers,
    write_config,
    write_machine,
)

SHIPPED = {
    "glm5.2-b200-sglang": ("2.99", "draft-tokens: 3"),
    "kimik3-mi355x-atom": ("2.51", "draft-tokens: 2"),
}


def variables(command):
    return dict(word.split("=", 1) for word in command if "=" in word and word[0].isupper())


def on_nodes(folder, gpus, *rows, **entry):
    (folder / "runners.yaml").write_text(
        f"hardware: {{r: {{available-cpu-dram-mib: 1, gpus-per-node: {gpus}}}}}"
    )
    return write_config(folder, *rows, multinode=True, runner="r", **entry)


@pytest.mark.parametrize("name", SHIPPED)
def test_check_accepts_a_shipped_config_and_its_commands_and_rejects_altered_ones(tmp_path, name):
    golden, drafts = SHIPPED[name]
    printed = cli("plan", name).stdout
    assert (check(name)[0], check("-", stdin=printed)[0]) == (0, 0)
    for altered in (
        printed.replace(golden, "2.75"),
        printed.replace("steps 3", "steps 4").replace("tokens 2", "tokens 3"),
    ):
        status, found, _ = check("-", stdin=altered)
        assert (status, found["acceptance-not-golden"]) == (1, "error")
    assert check("-", "--eval", stdin=printed)[:2] == (1, {"acceptance-not-real": "error"})
    stated = (
        f"{drafts}, acceptance-length: 2.75" if "sglang" in name else f"{drafts}\n    acceptance-length: 2.75"
    )
    (path := tmp_path / "c.yaml").write_text(
        (ROOT / "configs" / f"{name}.yaml").read_text().replace(drafts, stated)
    )
    assert check(path)[:2] == (1, {"acceptance-not-golden": "error"})


def test_atom_has_one_or_two_decode_workers_and_only_prefill_is_delayed():
    one, _, two, _ = plan("kimik3-mi355x-atom")
    assert [(item["point"]["gpus"], len(item["commands"])) for item in (one, two)] == [(16, 3), (24, 4)]
    *steps, router = two["commands"]
    assert ["--scheduler-delay-factor" in step for step in steps] == [True, False, False]
    assert ["kv_producer" in flag(step, "--kv-transfer-config") for step in steps] == [True, False, False]
    addresses = [f"http://{flag(step, '--host')}:{flag(step, '--server-port')}" for step in steps]
    assert [word for word in router if word.startswith("http")] == addresses
    assert len({flag(step, "--host") for step in steps}) == 3


def test_each_engine_gets_the_budget_in_its_own_unit(tmp_path):
    (sglang,) = plan(
        write_config(tmp_path, {"tp": 4, **offloading("HiCache")}, framework="SGLang"), "--dram-gb", 800
    )
    (atom,) = plan(
        write_config(tmp_path, {"tp": 4, **offloading("lmcache")}, framework="atom"), "--dram-gb", 800
    )
    assert flag(sglang["commands"][0], "--hicache-size") == "200"
    assert float(atom["env"]["LMCACHE_MAX_LOCAL_CPU_SIZE"]) == pytest.approx(200e9 / 2**30)
    assert check("-", stdin=shlex.join(sglang["commands"][0]))[:2] == (0, {})


@pytest.mark.parametrize(
    ("version", "flags"),
    [("0.5.21", "--dp-size 4 --enable-dp-attention"), ("0.5.22", "--attn-dp-size 4")],
)
def test_sglang_gets_dp_attention_by_the_flags_of_its_release(tmp_path, engines, version, flags):
    write_machine(tmp_path, versions={"sglang": version})
    path = write_config(tmp_path, {"tp": 4, "dp-attn": True}, framework="sglang", server={})
    (command,) = json.loads((run(tmp_path, path, env=engines).folder() / "point.json").read_text())[
        "commands"
    ]
    assert f"--tp-size 4 {flags} --enable-metrics" in shlex.join(command)
    assert flag(plan(path)[0]["commands"][0], "--attn-dp-size") == "4"


def test_workers_that_share_a_node_get_gpus_and_ports_of_their_own(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    row = {**workers(2, 1, tp=4), **offloading("lmcache")}
    row["decode"] |= {
        "server": {"args": {"max-num-seqs": "{{ 2 * conc }}"}},
        "additional-settings": ["MINE=1"],
    }
    (item,) = plan(on_nodes(tmp_path, 8, row, server={"args": {"max-num-seqs": 9}}))
    *_, first, second, decode, router = item["commands"]
    assert [sum("lmcache" in word for word in command) > 0 for command in item["commands"]] == [True] * 4 + [
        False
    ] * 2
    places = [(flag(c, "--host"), variables(c).get("CUDA_VISIBLE_DEVICES")) for c in (first, second, decode)]
    assert places == [("NODE1", "0,1,2,3"), ("NODE1", "4,5,6,7"), ("NODE2", None)]
    assert flag(first, "--port") != flag(second, "--port")
    assert [(flag(c, "--max-num-seqs"), variables(c).get("MINE")) for c in (first, decode)] == [
        ("9", None),
        ("2", "1"),
    ]
    assert (variables(first)["VLLM_SERVER_DEV_MODE"], flag(router, "--host")) == ("0", "127.0.0.1")


def test_a_role_s_own_gpus_are_kept_and_the_other_gets_the_rest(tmp_path):
    row = workers(1, 2, tp=2)
    row["decode"]["server"] = {"env": {"CUDA_VISIBLE_DEVICES": "0, 1, 4, 5"}}
    *steps, _ = plan(on_nodes(tmp_path, 8, row))[0]["commands"]
    assert [variables(step)["CUDA_VISIBLE_DEVICES"] for step in steps] == ["2,3", "0,1", "4,5"]


def test_a_ratio_replaces_hicache_s_size(tmp_path):
    entry = {"framework": "sglang", "model": "deepseek-ai/DeepSeek-V4-Pro"}
    path = write_config(tmp_path, offloading("hicache"), server={"args": {"hicache-ratio": 2}}, **entry)
    assert "--hicache-size" not in plan(path)[0]["commands"][0]
    path = write_config(tmp_path, offloading("hicache"), server={}, **entry)
    assert "Give hicache-ratio" in refusal("plan", path)


@pytest.mark.parametrize(
    ("entry", "row", "words"),
    [
        ({"multinode": True, "server": {"env": {"CUDA_VISIBLE_DEVICES": "0"}}}, workers(1, 1), "0 GPUs for"),
        ({"framework": "sglang", "server": {"args": {"tp": 2}}}, {}, "--tp sets what the point owns"),
        ({"framework": "sglang", "server": {"env": {"SGLANG_SIMULATE_ACC_LEN": "3"}}}, {}, "golden curve"),
        ({"framework": "sglang", "server": {}}, {"tp": 8, **offloading("hicache")}, "a multiple of 8"),
        ({"framework": "sglang", "server": {}}, offloading("lmcache"), "offloads with hicache"),
        (
            {"framework": "atom", "server": {"args": {"spec_decode_acceptance_rate": 1}}},
            {},
            "speculative block",
        ),
        (
            {"multinode": True, "server": {}, "router": {"name": "dynamo-router"}},
            workers(1, 1),
            "puts vllm-router",
        ),
        ({"multinode": True, "server": {}, "kv-p2p-transfer": "ucx"}, workers(1, 1), "with nixl, not ucx"),
        (
            {"multinode": True, "server": {}, "router": {"args": {"port": 1}}},
            workers(1, 1),
            "router argument --port",
        ),
        ({"multinode": True, "server": {}}, workers(30, 30), "One node takes 32 workers"),
    ],
)
def test_what_an_engine_would_not_run_as_labelled_is_refused(tmp_path, entry, row, words):
    said = refusal("plan", write_config(tmp_path, row, **entry))
    assert (words in said, "config.yaml:" in said) == (True, True), said


def test_a_row_of_several_nodes_needs_slurm(tmp_path, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_NODELIST", raising=False)
    assert "needs 2 nodes" in refusal("run", on_nodes(tmp_path, 1, workers(1, 1), framework="simulator"))


def counting(page, pages):
    """Half of each prompt is on the GPU, and a quarter on the host."""
    totals = Counter()

    def script(chat):
        quarter = chat.tokens // 4
        totals.update(requests=1, prompt=4 * quarter, gpu=2 * quarter, host=quarter, output=chat.asked)
        return [*plain(chat)[:-3], *chat.ending(prompt_tokens=4 * quarter)]

    return Scripted(script, pages={"/metrics": lambda: page(totals).encode(), **pages})


def test_sglang_s_counters_and_settings_are_read(tmp_path):
    def page(n):
        counters = {
            "prompt_tokens": n["prompt"],
            "generation_tokens": n["output"],
            "num_requests": n["requests"],
        }
        lines = [
            f'sglang:{name}_total{{model_name="m",is_streaming="true"}} {v}' for name, v in counters.items()
        ]
        lines += (
            f'sglang:cached_tokens_total{{cache_source="{tier}"}} {n[ours]}'
            for tier, ours in (("device", "gpu"), ("host", "host"))
        )
        lines.append(f"sglang:spec_verify_calls_total {2 * n['requests']}")
        return "\n".join(['sglang:num_running_reqs{tp_rank="0"} 0', *lines * bool(n["requests"])])

    info = {"tp_size": 8, "attn_dp_size": 1, "enable_hierarchical_cache": True, "hicache_size": 100}
    info |= {"disable_radix_cache": False, "speculative_algorithm": "EAGLE", "speculative_num_steps": 3}
    with counting(page, {"/server_info": info}) as server:
        flags = ("--url", server.url, "--proof-budget", 0, "--session-header", "X-SMG-Routing-Key:")
        result = run(tmp_path, *flags, "--offload", "hicache", "--acceptance-length", 3.5)
        assert "TP 4, but the server runs with 8" in check("--url", server.url, "--tp", 4)[2]
        assert "--session-header takes" in refusal("run", "--url", server.url, "--session-header", "Host")
    summary = result.summary
    assert (result.status, summary["point"]["dram_gb"], summary["acceptance"]["measured"]) == (0, 800, 3.5)
    assert list(summary["cache"].values())[:3] == [0.5, 0.25, 0.25]
    assert "does not report: acceptance length" in result.message("label-unconfirmed")
    assert all(chat.headers["X-SMG-Routing-Key"] == chat.headers["X-Session-ID"] for chat in server.chats)
    assert all(key.startswith("sglang:") for sample in result.lines("server") for key in sample["values"])


@pytest.mark.slow  # its metrics are a snapshot, for which both edges of the window wait
def test_atom_s_counters_give_shares_and_show_a_wrong_acceptance_length(tmp_path):
    def page(n):
        counters = {"prompt": n["prompt"], "generation": n["output"], "prefix_cache_full": n["prompt"]}
        counters |= {"prefix_cache_cached": n["gpu"] + n["host"], "lmcache_loaded": n["host"]}
        lines = [f"atom:{name}_tokens_total {value}" for name, value in counters.items()]
        steps = (0, 30 * n["requests"], 10 * n["requests"])
        return "\n".join(
            lines + [f'atom:mtp_decode_steps_total{{accepted_tokens="{k}"}} {v}' for k, v in enumerate(steps)]
        )

    with counting(page, {"/kv_transfer_info": {"tp_size": 8, "dp_size": 1, "kv_role": None}}) as server:
        result = run(tmp_path, "--url", server.url, "--acceptance-length", 2.51)
        assert "has synthetic acceptance" in refusal("eval", "--url", server.url)
    summary = result.summary
    assert (
        summary["point"]["gpus"],
        summary["point"]["draft_tokens"],
        summary["acceptance"]["measured"],
    ) == (8, 2, 2.25)
    assert list(summary["cache"].values())[:3] == [0.5, 0.25, 0.25]
    assert (result.status, "2.51, but the server runs with 2.25" in result.message("label-contradicted")) == (
        1,
        True,
    )


@pytest.mark.slow  # as above
def test_atom_is_told_each_conversation_s_engine_in_the_body(tmp_path):
    names = ("prefix_cache_full", "prefix_cache_cached", "lmcache_loaded")
    page = "\n".join(f"atom:{name}_tokens_total 0" for name in names)
    with counting(lambda _: page, {"/kv_transfer_info": {"tp_size": 1, "dp_size": 2}}) as server:
        run(tmp_path, "--url", server.url, "--conc", 2, "--offload", "lmcache", "--proof-budget", 8)
    pins = {(chat.headers["X-Session-ID"], chat.body.get("data_parallel_rank")) for chat in server.chats}
    assert ({rank for _, rank in pins}, len(pins)) == ({0, 1}, len(dict(pins)))
    assert [rank for session, rank in pins if session.endswith("-opening")] == [0]  # the proof's


@pytest.mark.parametrize("role", [None, "decode"])
def test_the_settings_of_one_worker_are_not_taken_for_the_deployment_s(tmp_path, role):
    pages = {"/server_info": {"tp_size": 8, "disaggregation_mode": role}}
    pages["/v1/models"] = {"data": [{"id": "m", "owned_by": "sglang"}]}
    with counting(lambda _: "sglang:num_running_reqs 0" if role else "", pages) as server:
        summary = run(tmp_path, "--url", server.url).summary
    assert (summary["point"]["gpus"], summary["throughput"]["total_tps_per_gpu"]) == (None, None)


def test_eval_refuses_lossy_verification(tmp_path):
    info = {"tp_size": 1, "speculative_algorithm": "EAGLE", "speculative_accept_threshold_acc": 0.5}
    with counting(lambda _: "sglang:num_running_reqs 0", {"/server_info": info}) as server:
        assert "has relaxed verification" in refusal("eval", "--url", server.url)
    entry = {"speculative": {"draft-tokens": 3}, "server": {"env": {"ATOM_ENABLE_RELAXED_MTP": "1"}}}
    path = write_config(tmp_path, {"spec-decoding": "mtp"}, framework="atom", **entry)
    assert "not real verification" in refusal("eval", path)
    for command in (
        "sglang serve --model-path m --speculative-algorithm EAGLE --speculative-accept-threshold-acc 0.5",
        "ATOM_ENABLE_RELAXED_MTP=1 python3 -m atom.entrypoints.openai_server --model m --method mtp",
    ):
        assert check("-", "--eval", stdin=command)[1]["acceptance-not-real"] == "error"


def test_eval_refuses_a_server_with_synthetic_acceptance(tmp_path, simulator):
    url = simulator("--draft-tokens", 3)
    assert "has synthetic acceptance" in refusal("eval", "--url", url, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_budgets_of_workers_that_share_a_node_must_fit_it_together(tmp_path, engines):
    write_machine(tmp_path, available_bytes=1_500_000_000)
    (tmp_path / "bin" / "vllm-router").symlink_to(tmp_path / "bin" / "vllm")
    path = on_nodes(tmp_path, 8, {**workers(2, 1), **offloading("vllm-simple")})
    assert "2 GB is above the available memory" in refusal("run", path, env=engines)
