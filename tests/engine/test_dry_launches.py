"""`check --dry` on what we ship. CI starts one launch of each model family and backend, and
`make test-dry` all of them."""

import os
import re
import shlex

import pytest
from support import ROOT, check, plan

pytestmark = pytest.mark.engine

_NO_RUNNER = ("--gpu", "h100")
_SOME = {
    "dsr1-b200-tp4": ("--conc", 1, "--offload", "vllm-simple"),
    "dsv4-b200": ("--conc", 16, "--offload", "vllm-simple"),
    "kimik3-mi355x": ("--conc", "1,32"),
    "one-gpu": (),
}
_OTHERS = ("runners", "sim-disagg", "glm5.2-b200-sglang", "kimik3-mi355x-atom")


def readme_launches():
    text = (ROOT / "README.md").read_text().replace("\\\n", "")
    for line in re.findall(r"^agentbench run (?:--dry )?(--model .*)", text, re.MULTILINE):
        words = shlex.split(line, comments=True)
        yield pytest.param(
            [*(() if "--gpu" in words else ("--gpu", "b200")), *words], id=f"README {words[1]}"
        )


def launches():
    shipped = sorted(path.stem for path in (ROOT / "configs").glob("*.yaml") if path.stem not in _OTHERS)
    if os.getenv("AGENTBENCH_ALL_LAUNCHES"):
        yield from readme_launches()
        picked = dict.fromkeys(shipped, ())
    else:
        picked = _SOME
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
    if words[0] in _SOME:
        backends = {item["point"]["offload"] for item in plan(words[0])} - {"none"}
        assert all(any(f"_{backend}_" in name for name in started) for backend in backends)
