"""Rules for an accuracy run's eval.json, and what it says of the measured points of its arm."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from agentbench.core.findings import Finding, finding
from agentbench.core.records import ENGINE, ServerInfo
from agentbench.core.restores import Restore, differs, is_enough, reached_tokens
from agentbench.results.folder import EVALUATION, read_versioned
from agentbench.results.summary import Summary

# Some engines never tell these, and their scores must be able to pass.
_UNTOLD = ("label-unconfirmed", "transfer-unknown")
# Any other error is the evaluation's own, which then says nothing of the arm's replies.
_OF_THE_ARM = ("accuracy-low", "restore-differs", "restore-unknown")
# The rest may differ along one curve, or between an accuracy run and a measured one.
_ARM = "model tp pp ep dp_attn dcp pcp offload lazy_offload spec_decoding variant workers"


class EvaluatedPoint(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    model: str
    conc: int
    key: str | None = None
    tp: int | None = None
    pp: int | None = None
    ep: int | None = None
    dp_attn: bool | None = None
    dcp: int | None = None
    pcp: int | None = None
    offload: str | None = None
    lazy_offload: bool = False
    spec_decoding: str | None = None
    variant: str | None = None
    workers: dict[str, Any] | None = None


class Evaluation(msgspec.Struct, frozen=True, kw_only=True):
    """What is judged of eval.json."""

    simulated: bool
    passed: bool | None
    point: EvaluatedPoint
    findings: list[Finding]
    task: str
    metric: str | None
    score: float | None
    scores: dict[str, float | None] | None
    questions: int | None
    of_questions: int | None
    threshold: float | None
    restore: dict[str, Restore]
    server: ServerInfo | None
    commands: list[list[str]]


def read_evaluation(folder: Path) -> Evaluation:
    return read_versioned(folder / EVALUATION, Evaluation)


def passes(findings: list[Finding]) -> bool | None:
    levels = {found.level for found in findings if _decides(found)}
    return False if "error" in levels else None if levels else True


def _decides(found: Finding) -> bool:
    return found.level == "error" or (found.level == "unknown" and found.code not in _UNTOLD)


def check_score(score: float, threshold: float, questions: int, of_questions: int) -> Iterator[Finding]:
    if not score >= threshold:  # or NaN
        yield finding(
            "accuracy-low", "error", f"The score is {score:.4f}, below the threshold of {threshold:g}."
        )
    if questions < of_questions:
        yield finding(
            "accuracy-partial", "warning", f"Only {questions:,} of {of_questions:,} questions were asked."
        )


def check_restored(
    offload: str | None, restores: Mapping[str, Restore], *, simulated: bool
) -> Iterator[Finding]:
    if not (restores or offload):
        seen = "The server does not report whether it has a host tier."
        yield finding("restore-unknown", "unknown", seen, "State it with --offload.")
    elif not restores and offload != "none":
        yield finding("restore-unknown", "unknown", "No restore was tried.")
    for name, restore in restores.items():
        worker, trials = "" if name == ENGINE else f"{name}: ", restore.trials
        failed, reached = (
            differs(trials) or restore.matched is False,
            reached_tokens(trials, simulated=simulated),
        )
        if restore.matched is None:
            yield finding("restore-unknown", "unknown", worker + restore.detail)
        elif not (failed or is_enough(reached, restore.workload_tokens)):
            yield finding("restore-unknown", "unknown", f"{worker}Its trials do not support a pass.")
        elif not (failed or restore.workload_tokens):
            seen = f"{worker}Only {reached:,} tokens were restored, whatever the workload's lengths."
            yield finding("restore-unknown", "warning", seen, "Run `eval` again.")
        if (changed := [trial.probe.host_tokens for trial in trials if trial.matched is False]) or failed:
            seen = f"Greedy output changed after a restore for {len(changed)} of {len(trials)} prompts"
            seen += f", the shortest with {min(changed):,} tokens from the host tier." if changed else "."
            yield finding("restore-differs", "error" if failed else "warning", worker + seen)


def judge_evaluation(stored: Evaluation) -> list[Finding]:
    """From its score and its outputs. Its own findings only add to that: some rest on the live server."""
    found: list[Finding] = []
    if stored.score is not None and stored.threshold is not None:
        listed = (stored.scores or {}).get(stored.metric or "")
        score = stored.score if listed is None else min(stored.score, listed)
        found += check_score(score, stored.threshold, stored.questions or 0, stored.of_questions or 0)
        if stored.restore or passes(stored.findings) is not False:
            found += check_restored(stored.point.offload, stored.restore, simulated=stored.simulated)
    known = {(one.code, one.level) for one in found}
    found += (one for one in stored.findings if (one.code, one.level) not in known)
    if passes(found) is not False and (stored.passed is False or None in (stored.score, stored.threshold)):
        found.append(finding("unfinished", "error", "It has no score that passed."))
    return found


def is_of_arm(stored: Evaluation, summary: Summary, server: ServerInfo | None) -> bool:
    labels, point = summary.point.labels(), stored.point
    versions = [info and info.version for info in (stored.server, server)]
    # An attached server has no key, and may not tell its version.
    told = (pair for pair in ((point.key, labels["key"]), versions) if all(pair))
    return (
        stored.simulated == summary.simulated
        and all(getattr(point, name) == labels.get(name) for name in _ARM.split())
        and all(ours == theirs for ours, theirs in told)
    )


def carried(stored: Evaluation) -> Iterator[Finding]:
    """What a measured point of its arm must show."""
    for found in filter(_decides, judge_evaluation(stored)):
        seen = f"In the evaluation {stored.point.name}: {found.message}"
        if found.code in _OF_THE_ARM:
            yield Finding(found.code, found.level, seen)
        else:
            yield finding("accuracy-unknown", "unknown", seen)
