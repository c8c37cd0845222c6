"""Checks a point's folder: judges its raw records again, and holds its stored verdict against them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import UNSET

from agentbench.accuracy.rules import check_verification
from agentbench.compliance.acceptance import FIXED_RUN, Checked, Rules, Verdict, judge
from agentbench.core.findings import Finding, finding
from agentbench.core.groups import grouped
from agentbench.engines.engine import Reading
from agentbench.results.figures import own_growth
from agentbench.results.folder import EVALUATION, SUMMARY, Run, is_measured, read_run
from agentbench.results.summary import as_dict
from agentbench.sweep.golden import Drafting, prefix_of, with_prefix
from agentbench.validity.acceptance import observed_info
from agentbench.validity.evaluation import judge_evaluation, passes, read_evaluation
from agentbench.validity.verdict import summarize

_SHOWN = 3
_ABOUT_CURVES = ("acceptance-not-golden", "acceptance-no-curve", "acceptance-not-real")


def check_folder(folder: Path, rules: Rules) -> Checked:
    if not (folder / EVALUATION).exists():
        return _check_measured(folder, rules)
    evaluated = _check_evaluated(folder)
    if not is_measured(folder):
        return evaluated
    measured = _check_measured(folder, rules)
    findings = (*measured.verdict.findings, *evaluated.verdict.findings)
    return replace(measured, verdict=replace(measured.verdict, findings=findings))


def _check_evaluated(folder: Path) -> Checked:
    stored = read_evaluation(folder)
    findings = judge_evaluation(stored)
    if stored.server:
        seen = check_verification(stored.server, launched=bool(stored.commands))
        findings += [found for found in seen if found.code not in {one.code for one in findings}]
    if stored.passed and not passes(findings):
        findings.append(
            finding("summary-differs", "error", f"Against its contents, {EVALUATION} says passed.")
        )
    # As in `eval`, what some engines never tell does not stop a pass.
    if passes(findings):
        findings = [Finding(found.code, "warning", found.message) for found in findings]
    passed = f"It scores {stored.score or 0:.4f} on {stored.task}, and needs {stored.threshold or 0:g}."
    passed += "".join(f" {restore.detail}" for restore in stored.restore.values())
    point = stored.point
    return Checked(
        Verdict(tuple(findings), passed), str(folder), None, point.key, point.conc, stored.simulated
    )


def _check_measured(folder: Path, rules: Rules) -> Checked:
    run = read_run(folder)
    summary, point = summarize(run), run.manifest.point
    findings, passed = list(summary.findings), "The records make a valid point."
    if summary.left_early:  # which is no fault, and which no export takes
        passed = "A search stopped it once it had missed the target, so it is no result."
        findings = [found for found in findings if found.code != "left-early"]
    if verdict := _acceptance(run, rules):
        # The reviewer's curves decide, not the value that the submitter's run wrote down.
        kept = [found for found in findings if found.code not in _ABOUT_CURVES or found.level == "error"]
        findings = kept + [found for found in verdict.findings if found.code not in {f.code for f in kept}]
        passed += f" {verdict.passed or ''}".rstrip()
    findings += _compare(folder / SUMMARY, as_dict(summary))
    marks = summary.simulated, summary.dry
    return Checked(Verdict(tuple(findings), passed), str(folder), None, point.key, point.conc, *marks)


def _acceptance(run: Run, rules: Rules) -> Verdict | None:
    point, info = run.manifest.point, observed_info(run)
    if not info or (point.isl and info.simulated):  # the simulator cannot verify
        return None
    asked, stored = rules.asked, point.speculation
    curve_name = stored.golden_curve if stored else None
    asked = replace(
        asked,
        model_prefix=asked.model_prefix or point.model_prefix or (curve_name and prefix_of(Path(curve_name))),
        thinking=stored.thinking if stored and asked.thinking is None else asked.thinking,
        verifier=asked.verifier or (stored.verifier if stored else None),
        edition=_edition(run, asked),
    )
    return judge(
        Reading(info),
        Rules(
            asked=asked,
            verified=rules.verified or (FIXED_RUN if point.isl else None),
            kind_is_known=True,
            without_curve="unknown" if curve_name else "warning",
        ),
        own_growth(run),
    )


def _edition(run: Run, asked: Drafting) -> int | None:
    """A curve that was shipped after the run changes no verdict, unless the reviewer's flags ask for it."""
    if asked.golden or asked.verifier:
        return None
    return max(run.manifest.golden_edition, min(curve.edition for curve in with_prefix(asked)))


def _compare(path: Path, fresh: dict[str, Any]) -> Iterator[Finding]:
    try:
        stored = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=dict[str, Any])
    except FileNotFoundError:
        return
    except (OSError, ValueError, RecursionError):
        yield finding("summary-differs", "error", f"{SUMMARY} cannot be read as a summary.")
        return
    wrong, lacking = [], []
    # A model's output, which a later release may improve. Nothing shows the stored one.
    fresh = {key: value for key, value in fresh.items() if key != "expected_cache"}
    stored = {"dry": False} | stored  # a summary older than dry runs is of none
    for name, said, true in _pairs(_by_code(stored), _by_code(fresh), ""):
        if said is UNSET:
            lacking.append(name)
        elif name.startswith("findings.") and said != true:
            lacking.append(f"{name} at its present level")
        elif not _same(said, true):
            wrong.append(f"{name} {_show(said)}, not {_show(true)}")
    if wrong:
        more = f"; and {len(wrong) - _SHOWN} more" if len(wrong) > _SHOWN else ""
        seen = f"Against its records, {SUMMARY} has {'; '.join(wrong[:_SHOWN])}{more}."
        yield finding("summary-differs", "error", seen)
    if lacking:  # a later release adds keys and rules, so this alone is no proof of an edit
        yield finding("summary-differs", "warning", f"{SUMMARY} lacks {', '.join(lacking[: 2 * _SHOWN])}.")


def _by_code(summary: dict[str, Any]) -> dict[str, Any]:
    """Only the levels of its findings, since a later release may word the messages differently."""
    listed = summary.get("findings")
    found = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
    same_code = grouped(found, lambda item: str(item.get("code")))
    levels = {code: [item.get("level") for item in items] for code, items in same_code.items()}
    return summary | {"findings": levels}


def _pairs(said: dict[str, Any], true: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any, Any]]:
    for key, value in true.items():
        if isinstance(value, dict) and isinstance(said.get(key), dict):
            yield from _pairs(said[key], value, f"{prefix}{key}.")
        else:
            yield prefix + key, said.get(key, UNSET), value


def _same(said: Any, true: Any) -> bool:
    """Releases of numpy may differ in the last digits."""
    return math.isclose(said, true, rel_tol=1e-6) if type(said) is type(true) is float else bool(said == true)


def _show(value: Any) -> str:
    return f"{value:.7g}" if isinstance(value, float) else msgspec.json.encode(value).decode()[:60]
