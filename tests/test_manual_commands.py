"""The README and the tutorial, where they need neither vLLM nor Slurm. engine/ and cluster/ have the rest."""

import re
import subprocess
import tomllib

import pytest
from checkouts import KEY, commit, entry, logged, make_checkout, row, write
from engine.models import write_models
from manual import all_steps, follow, shows, stories, title
from support import ROOT, write_traces
from test_agent_logs import opening, reply, result


def test_the_commands_that_no_test_runs_only_set_up_and_name_what_exists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    makefile = (ROOT / "Makefile").read_text()
    taken = [step for suite in ("slow", "engine", "cluster") for story in stories(suite) for step in story]
    for step in set(all_steps()) - set(taken):
        match step.words:
            case ("make", "test"):
                assert "\ntest:" in makefile
            case ("source", script):
                assert f"VENV ?= {script.removesuffix('/bin/activate')}\n" in makefile
            case ("pip", "install", "-e", package):
                assert set(re.fullmatch(r"\.\[(.+)\]", package)[1].split(",")) <= set(extras)
            case _:
                pytest.fail(f"No test takes this command: {step}")


def test_an_excerpt_may_differ_in_its_figures_but_not_in_its_words():
    said = "Use lmcache: it serves 54 agents."
    assert shows(said, "Use … serves 9 agents")
    assert not shows(said, "Use none") and not shows(said, "agents serves")


def write_logs(folder):
    """A session that grows to 40,000 tokens, with a call every 20 seconds."""
    lines = opening()
    for turn in range(3, 32):
        lines.append(result(f"t{turn}", f"r{turn - 1}", 20 * turn))
        lines.append(reply(f"r{turn}", f"t{turn}", 20 * turn + 3, 20 * turn))
    folder.mkdir(parents=True)
    write_traces(folder / "session.jsonl", lines)


def write_pull_request(root):
    """It adds a concurrency."""
    commit(make_checkout(root))
    subprocess.run(["git", "update-ref", "refs/remotes/origin/main", "HEAD"], cwd=root, check=True)
    changelog = (root / "perf-changelog.yaml").read_text() + "\n" + logged()
    master = {KEY: entry(row(**{"conc-list": [1, 4, 8, 16, 32]}))}
    write(root, {"configs/my-master.yaml": master, "perf-changelog.yaml": changelog})


@pytest.mark.slow
@pytest.mark.parametrize("story", stories("slow"), ids=title)
def test_a_command_does_what_its_page_says(tmp_path, request, story):
    write_logs(tmp_path / "home" / ".claude" / "projects" / "mine")
    write_pull_request(tmp_path / "InferenceX")
    models = tmp_path / "models"
    if any(step.verb == "predict" for step in story):
        write_models(request.getfixturevalue("test_data"), models)
    follow(story, tmp_path, models=models, env={"HF_HUB_OFFLINE": "1"})
