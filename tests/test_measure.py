"""agentbench golden measure, against servers whose acceptance each prompt dictates."""

import json
import os
import random
import signal
import subprocess

import pytest
import yaml
from aiohttp import web
from support import cli, command, flag, levels, read_lines, refusal, started, wait_for, write_config
from verifying import Verifying

from agentbench.collect import prompts as source
from agentbench.collect.cell import Batch, Cell
from agentbench.collect.method import read_collection
from agentbench.core.errors import InputError
from agentbench.core.point import SIMULATOR_OWNER
from agentbench.sweep.golden import load_curves

MEASURE = ("golden", "measure")
NEAR = [f"{accepted} of 100" for accepted in (146, 148, 150, 152, 154)]  # 2.50


def write_prompts(folder, texts):
    (folder / "prompts.txt").write_text("\n".join(texts))
    return "--prompts", folder / "prompts.txt"


def url_flags(folder, server, texts=NEAR, golden=2.5, **more):
    (curves := folder / "curves").mkdir(exist_ok=True)
    curve = {"m": {"thinking_on": {3: golden}, "thinking_off": {3: 1.75}}, **more}
    (curves / "m_mtp.yaml").write_text(yaml.safe_dump(curve))
    return *MEASURE, "--url", server.url, "--golden", curves, *write_prompts(folder, texts)


def held(folder, server, *flags, **settings):
    """The exit status, the one cell, and what its findings say."""
    done = cli(*url_flags(folder, server, **settings), *flags, "--json")
    assert done.stdout, done.stderr
    (cell,) = json.loads(done.stdout)
    return done.returncode, cell, " ".join(found["message"] for found in cell["findings"])


def test_a_server_on_its_curve_passes_though_its_counters_lag_and_have_a_past(tmp_path):
    keys = {"effort": "high", "thinking": False}
    mode = {"chat_template_kwargs": keys, "sampling": {"temperature": 0.6}}
    with Verifying(lag_s=0.06) as server:
        server.count(1000, 0, 1000)
        collection = {"modes": {"thinking_on": mode}}
        status, cell, said = held(tmp_path, server, collection=collection)
    assert (status, cell["passed"], cell["length"], cell["drafts"]) == (0, True, 2.5, 500)
    assert cell["interval"] == pytest.approx([2.5 - 0.03927, 2.5 + 0.03927], abs=1e-4)  # Student's, by hand
    assert "measured with other prompts" in said
    sent = {key: value for key, value in server.chats[0].body.items() if key != "messages"}
    asked = {"temperature": 0.6, "chat_template_kwargs": keys, "max_completion_tokens": 4096}
    assert sent == {"model": "m", **asked}


def test_a_server_off_its_curve_fails_and_a_simulated_one_says_so(tmp_path):
    with Verifying() as server:
        server.owner = SIMULATOR_OWNER
        done = cli(*url_flags(tmp_path, server, golden=2.7))
    assert (done.returncode, done.stdout[:9]) == (1, "SIMULATED")
    assert "FAILED, simulated" in done.stdout and "2.46 to 2.54" in done.stdout


@pytest.mark.parametrize(
    ("server", "settings", "why"),
    [
        ({}, {"texts": [f"{n} of 100" for n in (50, 100, 150, 200, 250)]}, "partly outside"),
        pytest.param({}, {"texts": NEAR[1:4]}, "Without an interval", marks=pytest.mark.slow),
        ({"tells": False}, {}, "does not report whether it really verifies"),
        pytest.param({"heeds": False}, {}, "thinking on and off alike", marks=pytest.mark.slow),
        pytest.param(
            {"num_speculative_tokens": 4}, {}, "no value for thinking on, K=4", marks=pytest.mark.slow
        ),
    ],
)
def test_too_little_evidence_is_no_pass(tmp_path, server, settings, why):
    with Verifying(**server) as server:
        status, cell, said = held(tmp_path, server, **settings)
    assert (status, cell["passed"], cell["length"]) == (3, None, 2.5) and why in said


@pytest.mark.slow
def test_guessed_keys_that_the_template_ignores_are_not_saved_by_the_other_modes(tmp_path):
    modes = {"thinking_on": {"chat_template_kwargs": {"effort": "high"}, "sampling": {}}}
    with Verifying(heeds=False) as server:
        status, _, said = held(tmp_path, server, "--thinking", "off", collection={"modes": modes})
    assert status == 3 and "on and off alike" in said


def at_second(act):
    return lambda server, chat: act(server) if chat.number == 1 else None


def reply(finish_reason, tokens):
    return web.json_response(
        {"choices": [{"finish_reason": finish_reason}], "usage": {"completion_tokens": tokens}}
    )


@pytest.mark.parametrize(
    ("act", "why"),
    [
        (lambda server: server.count(5, 15, 21), "Another client"),
        (lambda server: server.counts.clear(), "began again"),
        pytest.param(lambda server: server.count(0, 400, 0), "cannot be right", marks=pytest.mark.slow),
        (lambda _: web.Response(status=500, text="on fire"), "HTTP 500: on fire"),
        pytest.param(lambda _: reply("abort", 3), "'abort'", marks=pytest.mark.slow),
        pytest.param(lambda _: reply("stop", 9999), "Attach to the one that answers", marks=pytest.mark.slow),
    ],
)
def test_counters_that_are_not_those_of_every_reply_give_no_length(tmp_path, act, why):
    with Verifying(fault=at_second(act)) as server:
        status, cell, said = held(tmp_path, server)
    assert (status, cell["length"]) == (3, None) and why in said


def test_no_draft_is_no_length_of_one(tmp_path):
    with Verifying() as server:
        status, cell, said = held(tmp_path, server, texts=["0 of 0"])
    assert (status, cell["length"]) == (3, None) and "verified no draft" in said


@pytest.mark.parametrize(
    ("drafts", "why"),
    [
        ({"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 2.5}, "is synthetic"),
        pytest.param({"rejection_sample_method": "fly"}, "lossy", marks=pytest.mark.slow),
        pytest.param(
            {"enable_adaptive_verification": True}, "varies its draft length", marks=pytest.mark.slow
        ),
    ],
)
def test_a_server_that_does_not_really_verify_is_refused_before_any_request(tmp_path, drafts, why):
    with Verifying(**drafts) as server:
        assert why in refusal(*url_flags(tmp_path, server))
    assert not server.chats


def test_synthetic_acceptance_that_is_not_told_shows_in_the_counters(tmp_path):
    with Verifying(tells=False) as server:
        server.by_position = lambda drafts, accepted: [drafts, accepted - drafts, 0]
        assert "shape of the synthetic kind" in refusal(*url_flags(tmp_path, server), "--batch", 5)


@pytest.mark.slow
def test_the_simulator_is_refused(tmp_path, simulator):
    url = simulator("--draft-tokens", 3)
    assert "is synthetic" in refusal(*MEASURE, "--url", url, *write_prompts(tmp_path, NEAR))


def test_the_interval_covers_the_truth_where_replies_differ_in_length_and_acceptance():
    rng, covered = random.Random(1), 0

    def batch():
        replies = [(round(rng.lognormvariate(5, 1)) + 1, rng.gauss(1.5, 0.3)) for _ in range(8)]
        drafts, accepted = sum(n for n, _ in replies), round(sum(n * rate for n, rate in replies))
        return Batch(prompts=8, output_tokens=0, shortened=0, drafts=drafts, accepted=accepted)

    for _ in range(1000):
        low, high = Cell(mode="", draft_tokens=3, batches=[batch() for _ in range(10)]).interval
        covered += low <= 2.5 <= high
    assert 925 <= covered <= 975


@pytest.fixture
def launching(tmp_path, engines):
    """Runs it with a stand-in vLLM. Further variables are given by keyword."""
    flags = (*MEASURE, *write_prompts(tmp_path, NEAR), "--out", tmp_path / "out")
    env = engines | {"FAKE_ENGINE": "verifies"}

    def launch(*more, run=cli, **variables):
        return run(*flags, *more, env=env | variables)

    return launch


def test_a_measured_curve_is_read_by_golden_and_is_not_mixed_or_overwritten(tmp_path, launching):
    out, model = tmp_path / "out", ("--model", "org/My-Model", "--draft-tokens", 2)
    done = launching(*model, "--", "--kv-cache-dtype", "fp8")
    assert done.returncode == 0, done.stderr
    rows = json.loads(cli("golden", "--golden", out, "--json").stdout)
    assert [(row["thinking"], row["lengths"]) for row in rows] == [("on", {"2": 2.5}), ("off", {"2": 1.75})]
    logs = [started(log) for log in out.glob("*/engine.log")]
    assert len({log["pid"] for log in logs}) == 2
    assert json.loads(flag(logs[0]["argv"], "--speculative-config")) == {
        "method": "mtp",
        "num_speculative_tokens": 2,
    }
    assert [len(read_lines(path)) for path in out.glob("*/replies.jsonl")] == [5, 5]
    name = "my-model__mtp__native__default-default"
    curve, identities = (yaml.safe_load((out / f"{n}.yaml").read_text()) for n in (name, "identities"))
    assert list(curve) == ["my-model", "collection"]
    assert curve["collection"]["modes"]["thinking_off"]["chat_template_kwargs"]["enable_thinking"] is False
    assert identities[name]["collection"]["kv_cache_dtype"] == {"value": "fp8", "source": "explicit"}

    assert "Add --resume" in launching(*model, run=refusal)
    said = launching(*model, "--resume", "--max-tokens", 9, run=refusal)
    assert "other --max-tokens and commands" in said
    (out / "identities.yaml").write_text("# mine")
    assert "left alone" in launching(*model, "--resume", "--", "--kv-cache-dtype", "fp8", run=refusal)
    assert (out / "identities.yaml").read_text() == "# mine"


@pytest.mark.slow
def test_an_interrupted_measurement_goes_on_with_the_cells_that_it_lacks(tmp_path, launching):
    out, flags = tmp_path / "out", ("--model", "m", "--thinking", "on", "--draft-tokens", "2,3,4", "--json")

    def interrupt(*words, env):
        with subprocess.Popen(command(*words), env=os.environ | env, stdout=subprocess.DEVNULL) as process:
            wait_for(lambda: any("a request" in log.read_text() for log in out.glob("*k3*/engine.log")))
            process.send_signal(signal.SIGINT)
        return process.returncode

    assert launching(*flags, run=interrupt, HANGS="3") == 130
    assert "earlier cells are of vLLM 0.33.0" in launching(*flags, "--resume", run=refusal, VERSION="0.34.0")
    done = launching(*flags, "--resume", REFUSES="3")
    cells = json.loads(done.stdout)
    assert (done.returncode, [cell["length"] for cell in cells]) == (1, [2.5, None, 2.5])
    assert levels(cells[1]) == {"launch-failed": "error"}
    assert launching(*flags, "--resume").returncode == 0
    assert [len(list(out.glob(f"*_k{tokens}_*"))) for tokens in (2, 3, 4)] == [1, 4, 1]
    (row,) = json.loads(cli("golden", "--golden", out, "--json").stdout)
    assert row["lengths"] == {"2": 2.5, "3": 2.5, "4": 2.5}


@pytest.mark.slow
def test_a_template_without_modes_gives_one_row_and_says_so(tmp_path, launching):
    flags = "--model", "m", "--draft-tokens", 3
    assert "on and off alike" in launching(*flags, run=refusal, DEAF="1")
    assert launching(*flags, "--thinking", "off", DEAF="1").returncode == 0
    assert "only your word" in next((tmp_path / "out").glob("m__*")).read_text()
    assert "on and off alike" in launching(*flags, "--thinking", "on", "--resume", run=refusal, DEAF="1")


@pytest.mark.slow
def test_a_configs_row_is_measured_with_the_verifier_and_then_passes_its_own_curve(tmp_path, launching):
    drafts = {
        "method": "eagle3",
        "model": "org/Head-GQA",
        "draft-tokens": 5,
        "draft-sample-method": "probabilistic",
    }
    rows = {"spec-decoding": "mtp"}, {"spec-decoding": "mtp", "tp": 2}, {}
    flags = write_config(tmp_path, *rows, speculative=drafts), "--draft-tokens", 3, "--thinking", "on"
    secret = '{"api_key": "sk-0123456789"}'
    assert "A curve is of one server" in launching(*flags, run=refusal)
    assert launching(*flags, "--tp", 1, "--verifier", "block", "--extra-body", secret).returncode == 0
    assert "sk-" not in "".join(path.read_text() for path in tmp_path.glob("out/*.*"))
    assert (tmp_path / "out" / "m__eagle3__head-gqa__probabilistic-block.yaml").exists()
    told = json.loads(flag(started(next(tmp_path.glob("out/*/engine.log")))["argv"], "--speculative-config"))
    asked = (*MEASURE, "--golden", tmp_path / "out", *write_prompts(tmp_path, NEAR), "--json", "--url")
    with Verifying(**told) as server:
        (cell,) = json.loads(cli(*asked, server.url).stdout)
    assert (cell["passed"], cell["findings"]) == (True, [])


def test_a_shipped_curve_is_replayed_with_its_own_sampling(tmp_path):
    assert sum(bool(read_collection(curve.path)) for curve in load_curves(None)) >= 16
    with Verifying("Qwen/Qwen3.5-397B-A17B-FP8") as server:
        done = cli(*MEASURE, "--url", server.url, "--thinking", "off", *write_prompts(tmp_path, NEAR[:1]))
    assert "golden length is 3.33" in done.stdout and server.chats[0].body["presence_penalty"] == 1.5


def test_a_folder_of_the_users_is_left_alone(tmp_path):
    flags = "--model", "m", *write_prompts(tmp_path, NEAR), "--out", tmp_path, "--resume"
    assert "holds other files" in refusal(*MEASURE, *flags)
    assert [path.name for path in tmp_path.iterdir()] == ["prompts.txt"]


def test_prompts_are_read_in_each_form(tmp_path):
    messages = [{"role": "system", "content": "s"}, {"role": "user", "content": "c\u2028é"}]
    rows = ["a", {"prompt": "b", "question_id": 7}, {"messages": messages}, {"turns": ["d", "later"]}, "a"]
    lines = (json.dumps(row, ensure_ascii=False) for row in rows)
    (path := tmp_path / "p.jsonl").write_bytes(("\ufeff" + "\r\n \r\n".join(lines)).encode())
    prompts = source.load_prompts(str(path))
    assert (sorted(prompts.texts), prompts.notes) == (
        ["a", "b", "c\u2028é", "d"],
        ("p.jsonl: left out, as repeated: 1.",),
    )


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (b'"a"\n\nplain words', r"p.jsonl:3: .*\.txt"),
        (b'"a"\n{"text": "b"}', "p.jsonl:2: has no text"),
        (b'{"prompt": 3}', "p.jsonl:1: Expected"),
        (b'"a"\n"\xff"', "p.jsonl:2: not UTF-8"),
        (b"\r\n", "holds no prompt"),
        (b'"a"\n' * 10_001, "p.jsonl:10001: is past the limit"),
    ],
    ids=range(6),
)
def test_a_bad_prompt_is_named_by_file_and_line(tmp_path, data, why):
    (tmp_path / "p.jsonl").write_bytes(data)
    with pytest.raises(InputError, match=why):
        source.load_prompts(str(tmp_path / "p.jsonl"))


@pytest.mark.slow
def test_speed_bench_comes_from_the_hubs_cache_without_its_placeholders(tmp_path):
    import pyarrow.parquet

    rows = [{"category": "coding", "turns": [text, "0 of 9"]} for text in NEAR]
    rows.append({"category": "math", "turns": ["0 of 900"]})
    rows.append({"category": "coding", "turns": ["FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE"]})
    path = tmp_path / "datasets--nvidia--SPEED-Bench" / "snapshots" / source.SPEED_BENCH.partition("@")[2]
    path.parent.mkdir(parents=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    env = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    with Verifying() as server:
        done = cli(*url_flags(tmp_path, server)[:-2], env=env)
        path.write_bytes(b"PAR1 and no more")
        assert "not a readable Parquet file" in refusal(*url_flags(tmp_path, server)[:-2], env=env)
    assert done.returncode == 0 and "placeholders: 1." in done.stderr and len(server.chats) == 5
