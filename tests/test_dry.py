"""What --dry decides around vLLM, with a stand-in for it. tests/engine has the dry runs themselves."""

import json

import pytest
from support import check, cli, levels, offloading, refusal, run, workers, write_config, write_machine

from agentbench.dry.gpus import gpu_kind, gpus
from agentbench.dry.models import Source, gather
from agentbench.dry.plugin import failures
from agentbench.dry.plugin.protocol import OutOfMemory, StandInError


@pytest.fixture
def model(tmp_path):
    (folder := tmp_path / "models" / "some" / "m").mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"auto_map": {"AutoConfig": "code.Config"}}))
    return folder


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run --model m --gpu b200", "--gpu goes only with --dry"),
        ("run --model m --model-config .", "--model-config goes only with --dry"),
        ("run --dry", "--dry does not go with the simulator"),
        ("run --dry --url localhost:1", "--dry does not go with --url"),
        ("run one-gpu --dry --slurm", "--slurm does not go with --dry"),
        ("run one-gpu --dry --host 0.0.0.0", "--host does not go with --dry"),
        ("run --dry --model m", "Give --gpu, one of: h100, h200, b200, b300, gb200, gb300, mi300x"),
        ("run --dry --model m --gpu b201", "Did you mean b200?"),
        ("run --dry --model m --gpu b200 --model-config nowhere", "nowhere: no such file"),
        ("run --dry --model some/m --gpu b200", "Put it in FOLDER/some/m/"),
        ("run glm5.2-b200-sglang --dry", "one vLLM server, and this row has sglang"),
        ("check --dry", "a config or of --model"),
        ("check --dry one-gpu .ci/run", "--dry starts only configs and recipes, and .ci/run is a command"),
        ("check one-gpu --dry --model m", "--model goes only with"),
        ("check one-gpu --dry", "Give --gpu"),
        ("check one-gpu --dry --gpu h100 --dram-gb 9", "--dram-gb goes only with"),
        ("check one-gpu --conc 4", "--conc goes only with --dry"),
        ("predict one-gpu --dry --gpu-kv-tokens 1M", "--gpu-kv-tokens does not go with --dry"),
    ],
)
def test_flags_that_do_not_make_a_dry_run(engines, words, said):
    assert said in refusal(*words.split(), env=engines)


@pytest.mark.parametrize("command", ["run", "check", "predict"])
def test_without_vllm_the_message_has_the_command_that_sets_it_up(command, monkeypatch):
    assert "pip install -e '.[dry]'" in refusal(command, "dsv4-b200", "--dry", env={"PATH": "/nowhere"})


@pytest.mark.parametrize(
    ("runner", "kind"),
    [
        ("cluster:b200-dgxc", "b200"),
        ("cluster:gb200-nv", "gb200"),
        ("MI355X", "mi355x"),
        ("h100-multi", "h100"),
    ],
)
def test_a_runner_tells_its_gpu_and_the_flag_goes_over_it(runner, kind):
    assert (gpu_kind(None, runner), gpu_kind(" B300", runner)) == (kind, "b300")
    assert bool(gpus()[kind].rocm_arch) == kind.startswith("mi")


def test_a_server_that_ignores_the_plugin_is_never_a_pass(tmp_path, engines, model):
    flags = "--dry", "--model", "some/m", "--gpu", "b200", "--model-config", model
    status, found, said = check(*flags, env=engines | {"TMPDIR": str(tmp_path)})
    assert (status, found, "says nothing of the launch" in said) == (3, {"dry-unknown": "unknown"}, True)
    summary = run(tmp_path, *flags, env=engines).summary
    assert (levels(summary), summary["simulated"], summary["dry"]) == ({"launch-failed": "error"}, True, True)


def test_what_a_dry_run_cannot_start_is_unknown(tmp_path, engines, model):
    env, flags = engines | {"FAKE_ENGINE": "exits", "TMPDIR": str(tmp_path)}, ("--dry", "--gpu", "b200")
    write_machine(tmp_path, versions={"vllm": "0.30.0"})
    pinned = offloading("lmcache", version="0.5.5")
    for row, entry, words in (
        ({}, {"model": str(model)}, "tried with vllm 0.33.0, and this is 0.30.0"),
        ({}, {"model": "no/files"}, "The config.json of no/files is not here"),
        (pinned, {"model": str(model)}, "pins lmcache 0.5.5"),
        (workers(1, 1), {"multinode": True}, "this row has several workers"),
    ):
        status, found, said = check(write_config(tmp_path, row, **entry), *flags, env=env)
        assert (status, found, words in said) == (3, {"dry-unknown": "unknown"}, True), said


def test_one_model_s_config_is_named_and_never_serves_for_two(tmp_path, engines, model):
    env = engines | {"FAKE_ENGINE": "exits", "TMPDIR": str(tmp_path)}
    flags = "--dry", "--gpu", "b200", "--model-config", model
    for name, is_named in (("some/m", False), ("some/other", True)):
        assert ("is taken to be what" in cli("check", "--model", name, *flags, env=env).stderr) == is_named
    assert "would describe both" in refusal("check", "dsv4-b200", "one-gpu", *flags, env=env)
    (model / "config.json").write_text("[]")
    assert "cannot be read as a model's" in refusal("check", "--model", "some/m", *flags, env=env)


@pytest.mark.slow
def test_a_dry_point_never_replaces_another_kind(tmp_path, engines, model):
    flags = "run", "--dry", "--model", "some/m", "--gpu", "b200", "--model-config", model, "--resume"
    flags, env = (*flags, "--conc", 1, "--out", tmp_path / "out"), engines | {"FAKE_ENGINE": "exits"}
    cli(*flags, env=env)
    assert "runs again" in cli(*flags, env=env).stderr
    (file,) = (tmp_path / "out").glob("*/point.json")
    manifest = json.loads(file.read_text())
    del manifest["point"]["dry"]
    file.write_text(json.dumps(manifest))
    assert "never replaces it" in refusal(*flags, env=env)
    file.with_name("events.jsonl").write_text("damaged\n")
    assert "never replaces it" in refusal(*flags, env=env)
    assert json.loads(file.read_text()) == manifest


def test_a_dry_check_runs_no_command_prefix(tmp_path, engines, model):
    server = {"command-prefix": ["touch", str(tmp_path / "ran")]}
    config = write_config(tmp_path, {}, model=str(model), server=server)
    env = engines | {"FAKE_ENGINE": "exits", "TMPDIR": str(tmp_path)}
    done = cli("check", config, "--dry", "--gpu", "b200", env=env, cwd=tmp_path)
    assert ("leaves command-prefix out" in done.stderr, (tmp_path / "ran").exists()) == (True, False)


@pytest.mark.parametrize("runs_code", [False, True])
def test_a_model_s_code_is_there_only_if_the_arguments_allow_it(tmp_path, model, runs_code):
    for name in ("code.py", "model.safetensors", "model.safetensors.index.json", "tokenizer.json"):
        (model / name).write_text("{}")
    source = Source("some/m", given=str(tmp_path / "models"), runs_code=runs_code)
    assert gather(source, tmp_path / "got", needs_tokenizer=True) == []
    assert {path.name for path in (tmp_path / "got").iterdir()} - {"code.py"} == {
        "config.json",
        "tokenizer.json",
    }
    assert (tmp_path / "got" / "code.py").exists() == runs_code


def test_stand_ins_are_named_and_leave_the_user_s_files_alone(tmp_path, model):
    (model / "tokenizer_config.json").write_text("mine")
    source = Source("some/m", given=str(model / "config.json"), runs_code=True)
    notes = gather(source, tmp_path / "got", needs_tokenizer=True)
    assert ["no code at hand" in notes[0].text, "no tokenizer at hand" in notes[1].text] == [True, True]
    assert json.loads((tmp_path / "got" / "config.json").read_text()) == {}
    assert (model / "tokenizer_config.json").read_text() == "mine"
    assert "auto_map" in (model / "config.json").read_text()


def raised(module, statement):
    try:
        exec(statement, {"__name__": module, "OutOfMemory": OutOfMemory, "StandInError": StandInError})
    except Exception as error:
        return failures.judge(error)


@pytest.mark.parametrize(
    ("module", "statement", "refused"),
    [
        ("vllm.platforms.rocm", "raise ValueError('this backend cannot do that')", True),
        ("vllm.v1.kv_cache_interface", "assert False, 'DCP not supported'", True),
        ("lmcache.integration.vllm", "raise ValueError('the chunk is too small')", True),
        ("agentbench_dry.worker", "raise OutOfMemory('The weights take 191 GiB.')", True),
        ("vllm.config", "raise ValueError('for meta-llama, give a length')", True),
        ("agentbench_dry.worker", "raise StandInError('It builds no pipeline stages.')", False),
        ("agentbench_dry.worker", "raise ValueError('a slip of ours')", False),
        ("torch.cuda", "raise RuntimeError('no device')", False),
        ("vllm.config", "int('a slip that our answers led to')", False),
        ("vllm.config", "assert False", False),
        ("vllm.config", "raise ImportError('no kernels')", False),
        ("vllm.config", "raise ValueError('no backend') from OSError('no library')", False),
        ("vllm.renderers", "raise ValueError('The template /on/a/node does not exist')", False),
        ("vllm.config", "raise ValueError('Reasons: [ImportError]')", False),
        ("vllm.config", "raise ValueError('cuda:0 does not match device meta.')", False),
        ("vllm._aiter_ops", "raise RuntimeError('aiter is causal-only')", False),
        ("vllm.v1.engine.utils", "raise RuntimeError('Engine core initialization failed.')", False),
    ],
)
def test_only_a_rule_of_upstream_s_is_a_refusal(module, statement, refused):
    assert raised(module, statement).refused is refused


def test_too_little_room_is_a_refusal_only_where_no_estimate_decides_it(monkeypatch):
    short = "vllm.v1.core", "raise ValueError('more than the available KV cache memory')"
    assert raised(*short).refused
    monkeypatch.setattr(failures, "estimates", [8 * 2**30])
    assert (raised(*short).refused, "estimate of 8.0 GiB" in raised(*short).message) == (False, True)
    assert raised("vllm.config", "raise ValueError('another rule')").refused
