"""Rules for an accuracy run: real verification, the threshold, and KV that comes back unharmed."""

from collections.abc import Iterator, Mapping

import msgspec

from agentbench.compliance.acceptance import ACCURACY_RUN, Rules, judge
from agentbench.core.files import shipped
from agentbench.core.findings import Finding, finding
from agentbench.core.point import Point
from agentbench.core.records import ENGINE, ServerInfo
from agentbench.core.yaml_file import read_yaml
from agentbench.engines.engine import Reading
from agentbench.serving.restore import Restore
from agentbench.sweep.golden import Drafting, open_curves


class _Thresholds(msgspec.Struct):
    otherwise: float
    tasks: dict[str, float]
    models: dict[str, dict[str, float]]


def threshold_for(task: str, point: Point, info: ServerInfo | None) -> tuple[float, str]:
    """And whose it is. A model's family is stated, or else known from its golden curves."""
    known = read_yaml(shipped("configs") / "policy" / "accuracy.yaml", _Thresholds)
    named = ServerInfo(model=point.model, weights_name=info.weights_name if info else None)
    prefix = point.model_prefix or next((curve.prefix for curve in open_curves(named, Drafting())), "")
    if task in (own := known.models.get(prefix.lower(), {})):
        return own[task], f"InferenceX's for {prefix}"
    if task in known.tasks:
        return known.tasks[task], "InferenceX's for models without their own"
    return known.otherwise, "InferenceX's for other tasks"


def check_verification(info: ServerInfo, *, launched: bool) -> Iterator[Finding]:
    """SGLang never tells. If we started it, its command turns synthetic acceptance off."""
    found = judge(Reading(info), Rules(verified=ACCURACY_RUN)).findings
    return (one for one in found if one.level == "error" or not launched)


def check_score(score: float, threshold: float, questions: int, of_questions: int) -> Iterator[Finding]:
    if not score >= threshold:  # or NaN
        yield finding(
            "accuracy-low", "error", f"The score is {score:.4f}, below the threshold of {threshold:g}."
        )
    if questions < of_questions:
        yield finding(
            "accuracy-partial", "warning", f"Only {questions:,} of {of_questions:,} questions were asked."
        )


def check_restored(point: Point, restores: Mapping[str, Restore]) -> Iterator[Finding]:
    if not (restores or point.offload):
        seen = "The server does not tell whether it has a host tier."
        yield finding("restore-unknown", "unknown", seen, "State it with --offload.")
    elif not restores and point.offloads:
        yield finding("restore-unknown", "unknown", "No restore was tried.")
    for name, restore in restores.items():
        worker = "" if name == ENGINE else f"{name}: "
        if restore.matched is None:
            yield finding("restore-unknown", "unknown", worker + restore.detail)
        if changed := sum(trial.matched is False for trial in restore.trials):
            seen = f"Greedy output changed after a restore for {changed} of {len(restore.trials)} prompts."
            yield finding(
                "restore-differs", "error" if restore.matched is False else "warning", worker + seen
            )
