"""The option groups: what one command takes of a group, the others take too."""

import pytest
from support import cli, plan, refusal
from typer.main import get_command

from agentbench.cli.main import app
from agentbench.core.errors import InputError

DRAFTS = {"--draft-tokens", "--spec-method", "--draft-model", "--draft-sample-method"}
GEOMETRY = {"--tp", "--dcp", "--offload", "--dram-gb"}
# As format 1 was released. Scripts have these, so none may go.
RELEASED = {
    "run": "url metrics-url session-header model key runners conc tp dcp offload dram-gb lazy-offload "
    "chunk-size kv-block-size draft-tokens spec-method draft-model draft-sample-method "
    "acceptance-length model-prefix thinking golden scenario traces duration seed repeats "
    "fresh-server fail-fast resume proof-budget reset-cache slurm dry gpu model-config profile "
    "host out json",
    "eval": "url model metrics-url task threshold metric limit fewshot max-tokens verification key "
    "runners conc tp dcp offload dram-gb draft-tokens model-prefix scenario proof-budget "
    "reset-cache slurm host out json",
    "plan": "key runners conc tp dcp offload dram-gb draft-tokens spec-method draft-model "
    "draft-sample-method acceptance-length model-prefix thinking golden scenario traces duration "
    "repeats fresh-server host json",
    "predict": "key runners conc tp dcp offload dram-gb draft-tokens acceptance-length model-prefix thinking "
    "golden scenario traces duration seed seeds target-conc no-search profile calibrate url dry "
    "gpu model-config gpu-kv-tokens host-kv-tokens kv-block-size json",
    "check": "url eval scenario base pr waivers deprecations model-prefix thinking golden key runners "
    "draft-tokens spec-method draft-model draft-sample-method acceptance-length model tp dcp "
    "offload dram-gb lazy-offload dry gpu model-config conc format json",
    "compare": "baseline as-repeats force fail-on-regression json",
    "report": "out baseline as-repeats force",
    "export": "format out force",
    "golden": "model-prefix thinking draft-tokens golden json",
    "traces": "capacity-tokens conc scenario seed json",
    "sim": "host port profile model tp dcp offload dram-gb lazy-offload role draft-tokens spec-method "
    "draft-model draft-sample-method acceptance-length model-prefix thinking golden",
}


def flags_of(name):
    return {flag for parameter in get_command(app).commands[name].params for flag in parameter.opts}


@pytest.mark.parametrize("name", RELEASED)
def test_every_released_flag_is_still_there(name):
    assert {f"--{flag}" for flag in RELEASED[name].split()} <= flags_of(name)


@pytest.mark.parametrize("name", ["run", "plan", "predict", "check", "eval", "sim"])
def test_a_command_that_describes_a_server_takes_all_of_its_geometry_and_drafting(name):
    assert flags_of(name) >= DRAFTS | GEOMETRY


def test_no_flag_of_any_command_may_be_empty():
    for name, command in get_command(app).commands.items():
        for parameter in command.params:
            if (flag := parameter.opts[0]).startswith("--") and not parameter.is_flag:
                with pytest.raises(InputError, match=f"^{flag} is empty"):
                    command.make_context(name, [flag, " "])


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (("plan", "one-gpu", "--key", "*", "--key", ""), "--key"),
        (("check", "one-gpu", "--waivers="), "--waivers"),
        (("traces", "--scenario", ""), "--scenario"),
        (("compare", ""), "RUN"),
    ],
)
def test_an_unset_shell_variable_picks_no_default(words, name):
    assert f"{name} is empty" in refusal(*words)


def test_plan_takes_a_model_as_run_does():
    flags = "--model", "deepseek-ai/DeepSeek-V4-Pro", "--tp", 8, "--draft-tokens", 3, "--dram-gb", 100
    plain, lazy = plan(*flags, "--offload", "none,vllm-simple", "--lazy-offload")
    assert [item["point"]["lazy_offload"] for item in (plain, lazy)] == [False, True]
    assert (lazy["point"]["acceptance_length"], lazy["point"]["tp"]) == (2.49, 8)
    assert " --seed 7\n" in cli("plan", "--model", "m", "--", "--seed", 7).stdout
    assert "Give a CONFIG, or the --model" in refusal("plan")
    assert "--model does not go with CONFIG" in refusal("plan", "one-gpu", "--model", "m")
    assert "--key does not go with --model" in refusal("plan", "--model", "m", "--key", "k")
