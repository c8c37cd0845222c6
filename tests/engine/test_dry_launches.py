"""`check --dry` on what we ship. CI starts one launch of each model family and backend, and
`make test-dry` all of them. CI only starts the manual's launches, and `make test-dry` runs them whole."""

import os
import re

import pytest
from manual import as_checked, follow, stories, title
from support import ROOT, check, flag, plan

pytestmark = pytest.mark.engine

_ALL = bool(os.getenv("AGENTBENCH_ALL_LAUNCHES"))
_NO_RUNNER = ("--gpu", "h100")
_SOME = {
    "dsr1-b200-tp4": ("--conc", 1, "--offload", "vllm-simple"),
    "dsv4-b200": ("--conc", 16, "--offload", "vllm-simple"),
    "kimik3-mi355x": ("--conc", "1,32"),
    "one-gpu": ("--conc", 1),  # the manual's launches have this model with its backends
}
_OTHERS = ("runners", "sim-disagg", "glm5.2-b200-sglang", "kimik3-mi355x-atom")


def launches():
    shipped = sorted(path.stem for path in (ROOT / "configs").glob("*.yaml") if path.stem not in _OTHERS)
    picked = dict.fromkeys(shipped, ()) if _ALL else _SOME
    for name, flags in picked.items():
        yield pytest.param([name, *flags, *(_NO_RUNNER if name in ("cpu", "one-gpu") else ())], id=name)


@pytest.mark.parametrize("words", list(launches()))
def test_a_shipped_launch_starts_and_its_host_tier_serves(dry, words):
    status, found, said = check(*dry.flags, *words, env=dry.env, timeout_s=3000)
    assert status == 0, said
    assert set(found) <= {"acceptance-no-curve", "offload-too-small"}
    started = re.findall(r"^\[\d+/\d+\] (\S+)", said.replace(" [1/", "\n[1/"), re.MULTILINE)
    assert started and "starts on" in said
    assert ("served a stored prompt" in said) == any("_none_" not in name for name in started)
    if words[0] in _SOME.keys() - {"one-gpu"}:
        backends = {item["point"]["offload"] for item in plan(words[0])} - {"none"}
        assert all(any(f"_{backend}_" in name for name in started) for backend in backends)


@pytest.mark.parametrize("story", stories("engine"), ids=title)
def test_a_launch_of_the_manual_does_what_its_page_says(tmp_path, dry, story):
    models = dry.flags[-1]
    if _ALL:
        follow(story, tmp_path, models=models, env=dry.env)
        return
    checks = as_checked(story, models)
    assert checks, "Only `make test-dry` would take these commands"
    for words in checks:
        status, found, said = check(*words, env=dry.env, timeout_s=900)
        assert (status, found) == (0, {}), said
        backends = flag(words, "--offload").split(",")
        assert all(f"_{backend}_" in said for backend in backends)
        assert " ".join(said.split()).count("served a stored prompt") == len(set(backends) - {"none"})
