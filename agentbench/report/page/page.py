"""Puts the report together: one file, which asks the network for nothing."""

import base64
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jinja2

from agentbench.compare.answer import Answer
from agentbench.compare.arms import Arm, find_arms, with_results
from agentbench.compare.causes import why_slow
from agentbench.compare.comparison import carry_out, plan_comparison, without_objections
from agentbench.compare.nights import find_nights, latest_of_many, worth_comparing
from agentbench.compare.noise import RUN_SPREAD
from agentbench.compare.ratios import Pair, Ratio
from agentbench.core.groups import grouped
from agentbench.core.text import number, one_line, percent
from agentbench.inputs.detail import REUSED_SHARE, Detail
from agentbench.inputs.result import Result, any_published
from agentbench.report import answer
from agentbench.report import comparison as shown
from agentbench.report.findings import Shared
from agentbench.report.page import reproduce
from agentbench.report.page.bars import reuse_chart, sources_chart
from agentbench.report.page.capacity import capacity_charts
from agentbench.report.page.colours import arm_looks
from agentbench.report.page.curves import concurrency_charts, frontier_chart
from agentbench.report.page.filters import filters_of
from agentbench.report.page.plot import Figure
from agentbench.report.page.timeline import timeline_chart
from agentbench.report.page.trend import trend_charts
from agentbench.report.points import (
    PUBLISHED,
    Row,
    each_point,
    point_rows,
    shared_findings,
    subject,
    title_of,
)
from agentbench.report.table import banners
from agentbench.results.metrics import COMPARED, PER_GPU, TOTAL, TTFT

MOST_TIMELINES = 120  # each is up to 65 KB
_HERE = Path(__file__).parent
_SCRIPTS = ("charts.js", "tables.js", "page.js")
_RATIOS = [metric for metric in COMPARED if metric != PER_GPU]  # which shares the column of the total


@dataclass(frozen=True, slots=True)
class Page:
    html: str
    answer: Answer
    left_out: list[str]  # of the comparison; the charts have every point


def build_page(
    results: list[Result],
    *,
    baseline: str | None = None,
    as_repeats: bool = False,
    force: bool = False,
    run_spread: float = RUN_SPREAD,
) -> Page:
    arms = find_arms(results, as_repeats=as_repeats)
    nights = find_nights(results)
    latest = latest_of_many(arms, nights)
    plan = plan_comparison(worth_comparing(arms, latest, baseline) if latest else arms, baseline, force=force)
    comparison = carry_out(plan if force else without_objections(plan), run_spread)
    left_out, searched = shown.left_out(comparison), arms
    looks = arm_looks(arms, nights.arms if nights and latest else arms)
    arms = with_results(arms) or arms
    looks = {arm: look for other, look in looks.items() for arm in (*arms, other) if arm.name == other.name}
    results = [result for arm in arms for result in arm.results]
    points = list(each_point(arms))
    library = files("plotly") / "package_data" / "plotly.min.js"
    scripts = [path.read_text(encoding="utf-8") for path in (library, *(_HERE / name for name in _SCRIPTS))]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"line": one_line, "number": number, "percent": percent}
    templates.filters["row"] = {row.result: row for row in points}.get
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    html = templates.get_template("page.html").render(
        subject=subject(results),
        results=results,
        points=points,
        banners=banners(results),
        published=PUBLISHED if any_published(results) else None,
        comparison=comparison,
        left_out=left_out,
        shown=shown,
        answer=answer,
        capacity=capacity_charts(plan.arms, looks) if plan.slo else [],
        ratio_titles=list(map(title_of, _RATIOS)),
        ttft=TTFT,
        ratios_of=_ratios_of,
        filters=filters_of(searched, latest),
        nights=nights,
        latest=latest,
        trends=trend_charts(nights, arms, looks) if nights else {},
        frontier=frontier_chart(arms, looks),
        by_concurrency=concurrency_charts(arms, looks),
        sources=sources_chart(points),
        reuse=reuse_chart(points),
        reused_share=REUSED_SHARE,
        timelines=_timelines(points, latest),
        why_slow={row.result: why for row in points if (why := why_slow(row.result))},
        rows=point_rows(arms),
        findings=_nightly_findings(arms) if latest else shared_findings(arms),
        own_command=reproduce.own_command,
        invocations=reproduce.invocations(arms),
        recipes=reproduce.recipes(arms),
        version=version("agentbench"),
        scripts=scripts,
        script_hashes=" ".join(map(_hash, scripts)),
    )
    return Page(html, comparison.answer, left_out)


def _ratios_of(pair: Pair) -> list[Ratio | None]:
    found = {TOTAL if ratio.metric == PER_GPU else ratio.metric: ratio for ratio in pair.telling}
    return list(map(found.get, _RATIOS))


def _nightly_findings(arms: list[Arm]) -> Iterator[tuple[Shared[Result], str]]:
    """Each night's apart, or one label would list the arms of them all."""
    for night, same in grouped(arms, lambda arm: arm.results[0].source).items():
        yield from shared_findings(same, everywhere=f"all points of {one_line(night)}")


def _timelines(points: list[Row], latest: str | None) -> Iterator[tuple[Row, Detail, bool, Figure | None]]:
    """Where there is no room for all: the latest night's, then invalid points', which explain the most."""
    drawn = {r: (row, r.records.detail) for row in points if (r := row.result).records and r.records.detail}
    kept = set(sorted(drawn, key=lambda r: (r.source != latest, r.valid))[:MOST_TIMELINES])

    def interest(r: Result) -> tuple[float, ...]:
        return r in kept, r.source == latest, r.valid, r.figures.cache.host_share or 0

    opened = max(drawn, key=interest, default=None)
    for one, (row, detail) in drawn.items():
        yield row, detail, one is opened, timeline_chart(row, detail) if one in kept else None


def _hash(script: str) -> str:
    """The page's policy lets these scripts run, and nothing that a name might smuggle in."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
