"""Rules for an accuracy run: real verification, and the threshold."""

from collections.abc import Iterator

import msgspec

from agentbench.compliance.acceptance import ACCURACY_RUN, Rules, judge
from agentbench.core.files import shipped
from agentbench.core.findings import Finding
from agentbench.core.point import Point
from agentbench.core.records import ServerInfo
from agentbench.core.yaml_file import read_yaml
from agentbench.engines.engine import Reading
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
