"""Writes the reference pages that come from the code. Run it with `make docs`."""

# ruff: noqa: E501

import re
from pathlib import Path

from typer.main import get_command

from agentbench.cli import options
from agentbench.cli.main import app
from agentbench.core import findings
from agentbench.core.groups import grouped

REFERENCE = Path(__file__).parent / "reference"
_GENERATED = "<!-- Written by docs/generate.py from {}. Change those, then run `make docs`. -->"

_COMMANDS = """\
# Commands

This page has the same text as `agentbench COMMAND --help`. Each command lists its own flags, and the flags that
several commands take are described once, under [Shared flags](#shared-flags). A point is one configuration measured at
one concurrency. The [glossary](glossary.md) has the other terms.

Results go to standard output, and progress and notes go to standard error. Unless a command says otherwise, its exit
status is one of these:

| Exit status | Meaning |
|---|---|
| 0 | Success |
| 1 | A server did not start, or the operating system reported an error |
| 2 | Bad input, or agentbench ran out of memory |
| 130 | Interrupted. `run` treats SIGTERM and SIGHUP like Ctrl-C |"""


def _names(*groups):
    return [one.name for group in groups for one in group]


# A shared flag is listed under the first topic that has its name, or else under the last.
_TOPICS = {
    "Config rows": _names(options.ROWS),
    "Running servers": _names(options.ATTACHING),
    "Model and offload": [
        *_names(options.MODEL, options.GEOMETRY),
        "kv_block_size",
        "lazy_offload",
        "chunk_size",
    ],
    "Speculation": _names(options.SPECULATION),
    "Workload": [*_names(options.CONC, options.WORKLOAD), "seed"],
    "Targets and prices": _names(options.TERMS),
    "Without a GPU": _names(options.DRY, options.PROFILE),
    "Execution": [*_names(options.EXECUTION), "repeats", "fresh_server"],
    "Comparison": ["baseline", "as_repeats", "force", "run_spread"],
    "Other flags": [],
}

_FINDINGS = """\
# Findings

A finding is something that agentbench noticed about a point (one configuration at one concurrency), a config or a
launch. It has a code, a level, and a message that says what was seen and what to do. The tables give the usual remedy;
a message may have a more exact one.

| Level | Meaning | Effect |
|---|---|---|
| error | The figures are wrong or incomplete, or a rule is broken | The point is invalid, and `run` and `check` exit with 1 |
| unknown | A check had no evidence. This never counts as a pass | `check` exits with 3. `run` is not affected |
| warning | Something to keep in mind when you read the figures | None |

Below, TTFT is time to first token, TPOT is time per output token, and DCP is decode context parallelism. The window is
the measured period after warm-up. The host tier is the KV cache in host memory, and a sidecar is a separate process
that holds it. A golden curve gives a model's reference acceptance length for each draft length. Names such as
`grace-s` are [scenario keys](config.md#scenarios). The [glossary](glossary.md) has the other terms."""

_DAMAGE = """\
## Damage

The TTFT and TPOT of a valid point, at p50 and p90, and its throughput are meant to be within 10% of what the server
really did. So for each fault below, agentbench estimates how far it may have moved a figure, and calls that its
damage. Up to 5% the finding is a warning, and above 5% it is an error. The limit is half of 10% because faults add up.

| Finding | How its damage is estimated |
|---|---|
| `server-stalled` | The share of the agents' time spent in cut or failed requests that had hung. A request has hung if it was silent for over 1 s and twice the longest TTFT, or was twice as slow as the slowest reply. With one engine, a request's wait also counts if ten later requests with as much to compute overtook it. Waiting in a long queue is ordinary load, and does not count. In an open-loop replay, it is the share of the requests that hung. |
| `requests-short`, `requests-long` | The share of the output that is missing or surplus, or the effect of a wrong token count on TPOT. |
| `requests-cut` | The share of the output that cut replies had sent without a token count, estimated at the median TPOT. |
| `stream-buffered` | The part of TTFT during which the early tokens were generated, which is all of it for a reply that arrived at once. Delays of up to 15 ms are ignored. |
| `text-missing` | What the time after the last text would add to TPOT. |
| `token-drift` | The share of the prompt tokens that is missing, or that exceeds a chat template's allowance of 300 tokens per prompt and 20 per turn. Without `/tokenize`, only differences beyond a factor of two count. |
| `other-traffic` | Other clients' tokens, as a share of agentbench's. |

A pause of the machine can disturb one or two requests. So few are not counted as moving a percentile, unless they are
the majority.

A client cannot see these three faults of a gateway, so they produce no finding:

- The gateway adds a delay to every token.
- The gateway holds a stream back, and then releases it at a plausible pace.
- A reply has fewer tokens than requested, but its `usage` claims the requested number. This is only found if
  `/metrics` is reachable."""

_SOURCES = (
    ("From a measured point", "", findings.OF_RUNS),
    (
        "From `eval`",
        "`check`, `compare` and `report` also show a failed or undecided evaluation on the measured points of "
        "the same configuration.",
        findings.OF_EVALUATIONS,
    ),
    ("From `check` and imported results", "", findings.OF_CHECKS),
    (
        "From a review of InferenceX",
        "These come from [reviewing a checkout](../guides/review-submission.md).",
        findings.OF_REVIEWS,
    ),
)


def _markdown(text):
    """Terminal text, with its flags and whatever Markdown would take for markup set as code."""
    code = r"`[^`]*`|'[^' ]*<[^']*'|\S*<[a-z ]+>|--[a-z][a-z-]*(?: auto)?|[^\s`]*[_*<$][^\s`]*(?<![.,;:])"
    return re.sub(code, lambda found: f"`{found[0].strip('`')}`", " ".join(text.split()))


def _table(heads, rows):
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in (heads, *rows))
    head, *body = (f"| {line} |" for line in lines)
    return "\n".join((head, "|---" * len(heads) + "|", *body))


def _link(title):
    return f"[{title}](#{title.lower().replace(' ', '-')})"


def _row(parameter):
    is_flag = parameter.param_type_name == "option"
    typed = " ".join(filter(None, (is_flag and parameter.opts[0], parameter.metavar)))
    text = _markdown(parameter.help)
    if is_flag and parameter.multiple:
        text += " May be repeated."
    if parameter.default not in (None, False):
        text += f" Default: {parameter.default}."
    return f"`{typed}`", text


def _topic(parameter):
    return next((topic for topic, names in _TOPICS.items() if parameter.name in names), [*_TOPICS][-1])


def commands_page():
    commands = get_command(app).commands
    uses = grouped(
        ((name, one) for name, command in commands.items() for one in command.params),
        lambda use: _row(use[1]),
    )
    shared = {
        row: _topic(same[0][1]) for row, same in uses.items() if len(same) > 1 and row[0].startswith("`--")
    }
    summaries = [(_link(name), _markdown(one.help.split("\n\n")[0])) for name, one in commands.items()]
    parts = [_GENERATED.format("the help texts in agentbench/cli"), _COMMANDS]
    parts.append(_table(("Command", "What it does"), summaries))
    for name, command in commands.items():
        arguments = [one.metavar for one in command.params if one.param_type_name == "argument"]
        parts += [f"## {name}", f"`{' '.join(('agentbench', name, *arguments, '[FLAGS]'))}`"]
        parts += map(_markdown, command.help.split("\n\n"))
        arguments_first = sorted(command.params, key=lambda one: one.param_type_name == "option")
        if own := [row for row in map(_row, arguments_first) if row not in shared]:
            parts.append(_table(("Argument or flag", "Meaning"), own))
        taken = grouped(command.params, lambda one: shared.get(_row(one)))
        if listed := [topic for topic in _TOPICS if topic in taken]:
            parts.append(f"It also takes shared flags: {', '.join(map(_link, listed))}.")
    parts += ["## Shared flags", "A command takes only the flags whose rows name it."]
    for topic in _TOPICS:
        rows = [(*row, ", ".join(name for name, _ in uses[row])) for row in shared if shared[row] == topic]
        parts += [f"### {topic}", _table(("Flag", "Meaning", "Commands"), sorted(rows))]
    return "\n\n".join(parts) + "\n"


def findings_page():
    parts = [_GENERATED.format("the entries in agentbench/core/findings.py"), _FINDINGS]
    for title, opening, entries in _SOURCES:
        rows = [
            (f"`{code}`", ", ".join(entry.levels), entry.when, _markdown(entry.remedy))
            for code, entry in entries.items()
        ]
        parts += [f"## {title}", opening, _table(("Code", "Levels", "When it is raised", "Remedy"), rows)]
    return "\n\n".join(filter(None, (*parts, _DAMAGE))) + "\n"


PAGES = {REFERENCE / "commands.md": commands_page, REFERENCE / "findings.md": findings_page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page(), encoding="utf-8")
