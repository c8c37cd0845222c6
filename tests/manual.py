"""The commands of the README and the tutorial: read from those pages, run, and held to what they show."""

import contextlib
import json
import re
import shlex
import subprocess
import warnings
from dataclasses import dataclass, replace

from markdown_it import MarkdownIt
from support import ROOT, cli, command, levels

PAGES = ("README.md", "docs/tutorial.md")


@dataclass(frozen=True)
class Step:
    words: tuple
    excerpts: tuple = ()  # of its output

    def __str__(self):
        return shlex.join(self.words)

    def value(self, flag):
        return self.words[self.words.index(flag) + 1] if flag in self.words else None

    @property
    def verb(self):
        return self.words[1]

    @property
    def out(self):
        return self.value("--out") or ("results" if self.verb == "run" else None)

    @property
    def launches_vllm(self):
        return self.verb == "run" and "--model" in self.words and "--url" not in self.words


def as_tested(step, port, models):
    """This and as_checked make every change to a command. A flag that the page gives keeps its value."""
    added = {}
    if step.verb == "sim":
        added["--port"] = 0
    if step.verb == "run" and "--resume" not in step.words:
        added["--duration"] = 2
    if step.verb == "predict":
        added |= {"--duration": 120, "--model-config": models}
    if step.launches_vllm:
        added |= {"--dry": "", "--gpu": "h100", "--duration": 10, "--model-config": models}
    more = [str(word) for pair in added.items() if pair[0] not in step.words for word in pair if word != ""]
    words = [re.sub(r"^~/", "home/", word).replace(":8000", f":{port}") for word in step.words[1:]]
    end = words.index("--") if "--" in words else len(words)
    return [*words[:end], *more, *words[end:]]


def as_checked(story, models):
    """Where measuring would take CI too long: the arguments of `check` that start each distinct launch."""
    found = {}
    for step in (step for step in story if step.launches_vllm):
        words = as_tested(step, None, models)[1:]
        for flag in {"--out", "--duration"} & set(words):
            del words[words.index(flag) : words.index(flag) + 2]
        found[tuple(sorted(words))] = words
    return list(found.values())


def _typed(line):
    words = shlex.split(line, comments=True)
    if words == ["make", "demo"]:
        recipe = re.search(r"^demo:.*\n\t\$\(BIN\)/(.*)\n\n", (ROOT / "Makefile").read_text(), re.MULTILINE)
        words = shlex.split(recipe[1])
    return tuple(words)


def all_steps():
    """Each distinct command. A `text` block shows the output of the last agentbench command before it."""
    steps, last = {}, None
    for block in (block for page in PAGES for block in MarkdownIt().parse((ROOT / page).read_text())):
        if block.type not in ("fence", "code_block"):
            continue
        assert block.info in ("bash", "text"), f"Mark this block as bash or text: {block.content}"
        if block.info == "text":
            steps[last] = replace(steps[last], excerpts=(*steps[last].excerpts, block.content))
            continue
        for words in filter(None, map(_typed, block.content.replace("\\\n", "").splitlines())):
            steps.setdefault(words, Step(words))
            last = words if words[0] == "agentbench" else last
    return list(steps.values())


def _belongs_with(step, earlier):
    if earlier.verb == "sim":
        return "--url" in step.words
    return earlier.out in step.words or (step.launches_vllm and earlier.launches_vllm)


def _suite(story):
    if any("--slurm" in step.words for step in story):
        return "cluster"
    return "engine" if any(step.launches_vllm or "--dry" in step.words for step in story) else "slow"


def stories(suite):
    """That suite's agentbench commands, in lists whose later ones need what the earlier ones leave."""
    found = []
    for step in (step for step in all_steps() if step.words[0] == "agentbench"):
        if story := next((one for one in found if any(_belongs_with(step, other) for other in one)), None):
            story.append(step)
        else:
            found.append([step])
    return [story for story in found if _suite(story) == suite]


def title(story):
    return " ".join(story[0].words[1:4])


def shows(output, excerpt):
    """Whether the excerpt's words come in that order. Figures vary between runs, and are left out."""
    said, shown = (re.findall(r"[A-Za-z]+", text) for text in (output, excerpt))
    remaining = iter(said)
    return all(word in remaining for word in shown)


def _expected(step):
    """What the pages show of its output or, where they show none, what they say that it tells."""
    if step.excerpts:
        return step.excerpts
    match step.verb:
        case "run":
            return ["serves agents within the target" if "auto" in step.words else "valid", step.out]
        case "traces":
            return [f"The traces are in {step.out}", "ideal hit rate"]
        case "predict":
            return [f"traces: {step.value('--traces')} Agents served within {step.value('--slo')}"]
        case "check":
            return ["Added point, Acceptance pass" if "--base" in step.words else "golden value", "Passed"]
    raise AssertionError(f"Show some of this command's output on its page: {step}")


def _was_disturbed(summary):
    """A busy machine may make a point invalid, if the point says so."""
    errors = {code for code, level in levels(summary).items() if level == "error"} - {"left-early"}
    assert "client-bound" in errors or errors <= {"stream-buffered"}, summary["findings"]
    return bool(errors)


def _check_points(step, out):
    """Gives whether a busy machine disturbed any."""
    summaries = [json.loads(path.read_text()) for path in out.rglob("summary.json")]
    disturbed = [summary for summary in summaries if _was_disturbed(summary)]
    assert any(summary["requests"]["ok"] for summary in summaries) and list(out.rglob("report.html"))
    assert all(summary["simulated"] for summary in summaries)
    if backends := step.value("--offload"):
        assert {summary["point"]["offload"] for summary in summaries} == set(backends.split(","))
    if step.launches_vllm:
        for summary in (one for one in summaries if one["point"]["offload"] != "none"):
            assert (summary["host_tier_proven"], summary["cache"]["host_share"] > 0) == (True, True)
    return bool(disturbed)


def _check_output(step, done, disturbed):
    output = done.stderr + done.stdout
    if disturbed:
        assert done.returncode == 0 or "invalid" in output.lower(), output
        warnings.warn(f"The machine was too busy to check the output of: {step}", stacklevel=1)
    else:
        assert done.returncode == 0, output
        assert [excerpt for excerpt in _expected(step) if not shows(output, excerpt)] == [], output


def follow(story, folder, *, models=None, env=None):
    """With --dry, a run and its rehearsal differ only in --out, so vLLM starts for just the first."""
    port, launched, disturbed = None, {}, False
    with contextlib.ExitStack() as running:
        for step in story:
            words = as_tested(step, port, models)
            if step.verb == "sim":
                server = subprocess.Popen(command(*words), stderr=subprocess.PIPE, text=True)
                running.enter_context(server)
                running.callback(server.terminate)
                port = re.search(r"http://127.0.0.1:(\d+)", server.stderr.readline())[1]
                continue
            same = tuple(sorted(word for word in words if word != step.out))
            if step.launches_vllm and same in launched:
                (folder / step.out).symlink_to(launched[same][0])
                done = launched[same][1]
            else:
                done = cli(*words, cwd=folder, env=env, timeout_s=900)
                launched[same] = step.out, done
            if step.verb == "run":
                disturbed |= _check_points(step, (folder / step.out).resolve())
            _check_output(step, done, disturbed)
