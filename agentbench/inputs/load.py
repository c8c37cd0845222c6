"""From the RUN arguments of a command to their results."""

import contextlib
import gc
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import TypeVar

from msgspec.structs import asdict, replace

from agentbench.core.cores import shared_out
from agentbench.core.errors import InputError
from agentbench.core.files import user_path
from agentbench.core.terms import NO_TERMS, Terms, check_prices
from agentbench.core.text import listed, one_line, tell
from agentbench.inputs.aiperf import exports_in, is_export, read_aiperf
from agentbench.inputs.detail import read_detail
from agentbench.inputs.findings import check_outdated, with_findings
from agentbench.inputs.published import read_published
from agentbench.inputs.result import Records, Result
from agentbench.inputs.settings import settings_of
from agentbench.results.calls import read_arrivals, read_calls
from agentbench.results.cost import cost_of
from agentbench.results.figures import span_throughput
from agentbench.results.folder import (
    ATTEMPTS,
    EVALUATION,
    MANIFEST,
    RECORDS,
    REPORT,
    REQUESTS,
    Run,
    is_measured,
    point_folders,
    read_manifest,
    read_run,
)
from agentbench.results.slo import judge_percentiles, same_slo
from agentbench.results.summary import Summary
from agentbench.validity.evaluation import (
    Evaluation,
    carried,
    is_of_arm,
    judge_evaluation,
    passes,
    read_evaluation,
)
from agentbench.validity.verdict import summarize

_FEWEST_BYTES_TO_SHARE = 20 * 2**20
_VERDICTS = {True: "passed", False: "failed", None: "is undecided"}

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Input:
    source: str
    path: Path
    published: bool  # a file of aggregate JSON or AIPerf's export, not a point's folder
    evaluations: tuple[Evaluation, ...] = ()  # those that bear on it if they are of its arm


def find_inputs(typed: Sequence[str]) -> list[Input]:
    if not all(one.strip() for one in typed):
        raise InputError("A RUN is empty.")
    paths = [user_path(one) for one in typed]
    # What `OUT/*` brings along with the points.
    paths = [path for path in paths if path.name not in (ATTEMPTS, REPORT)] or paths
    paths = [path.parent if path.name in RECORDS and path.is_file() else path for path in paths]
    paths = [sweep for path in paths for sweep in _sweeps_in(path)]
    # An evaluation within a run is of that run alone, whose rival may be the mended build.
    apart = [path for path in paths if (found := point_folders(path)) and not any(map(is_measured, found))]
    shared = tuple(chain.from_iterable(map(_evaluations_in, apart)))
    if not (paths := [path for path in paths if path not in apart]):
        verdicts = (f"{one.point.name} {_VERDICTS[passes(judge_evaluation(one))]}" for one in shared)
        raise InputError(
            f"{listed(apart)}: holds evaluations ({one_line('; '.join(verdicts))}) and no measured point. "
            "Give the run's folder too, or see their findings with `agentbench check`."
        )
    inputs = chain.from_iterable(map(_inputs_in, paths, _run_names(paths), repeat(shared)))
    return list({(one.source, one.path.resolve()): one for one in inputs}.values())


def _evaluations_in(path: Path) -> tuple[Evaluation, ...]:
    """For one point of a run, also those beside it."""
    found = [read_evaluation(folder) for folder in point_folders(path) if (folder / EVALUATION).exists()]
    for file in path.resolve().parent.glob(f"*/{EVALUATION}") if is_measured(path) else ():
        with contextlib.suppress(InputError):  # nobody named it, and it may be another program's
            found.append(read_evaluation(file.parent))
    return tuple(found)


def _run_names(paths: list[Path]) -> list[str]:
    # A list of points is a choice from their sweep, but two alone are meant to be held against each other.
    tops = [Path(os.path.abspath(path)) for path in paths]
    chosen = [len(paths) > 2 and (top.is_file() or (top / MANIFEST).exists()) for top in tops]
    names = _short_names([top.parent if up else top for top, up in zip(tops, chosen, strict=True)])
    if len(paths) == 2 and names[0] == names[1]:
        names[1] += " again"
    return names


def _sweeps_in(path: Path) -> list[Path]:
    """Two sweeps that share a folder are no more repeats of each other than two that do not."""
    sweeps = sorted({folder.parent for folder in point_folders(path)})
    return sweeps if len(sweeps) > 1 and path not in sweeps else [path]


def _short_names(paths: list[Path]) -> list[str]:
    """As few folders as tell them apart: a report is shared, and a path says more than it should."""
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return [str(Path(*path.parts[-depth:])) for path in paths]


def _inputs_in(path: Path, source: str, shared: tuple[Evaluation, ...]) -> list[Input]:
    if not path.exists():
        raise InputError(
            f"{path}: no such file or folder. Give a run's --out, InferenceX's aggregate JSON "
            "or AIPerf's export."
        )
    if folders := point_folders(path):
        evaluations = (*shared, *_evaluations_in(path))
        return [Input(source, folder, False, evaluations) for folder in folders if is_measured(folder)]
    files = sorted(file for file in path.rglob("[!.]*") if file.suffix.lower() == ".json")
    if files := exports_in(path) or (files if path.is_dir() else [path]):
        return [Input(source, file, True) for file in files]
    raise InputError(f"{path}: holds no {MANIFEST} and no aggregate JSON. Give a run's --out.")


def load(inputs: list[Input], *, detail: bool = False, terms: Terms = NO_TERMS) -> list[Result]:
    """By RUN, and within each in the order in which the points ran."""
    folders = [one for one in inputs if not one.published]
    terms = _shared_terms(folders, terms)
    results = each_run(folders, lambda one, run, summary: _result(one, run, summary, detail), terms)
    results += (result for one in inputs if one.published for result in _of_others(one, terms))
    sources = list(dict.fromkeys(one.source for one in inputs))

    manifests = {result: result.records.manifest for result in results if result.records}
    # By the command's first start, so that a point which --resume has run again keeps its place.
    began: dict[object, str] = {}
    for result, manifest in sorted(manifests.items(), key=lambda one: one[1].started_at):
        began.setdefault((result.sweep, *manifest.invocation), manifest.started_at)

    def order(result: Result) -> tuple[object, ...]:
        if not (manifest := manifests.get(result)):
            return sources.index(result.source), ""
        run = sources.index(result.source), began[result.sweep, *manifest.invocation]
        return *run, manifest.position, manifest.started_at, result.point.offloads

    return sorted(results, key=order)


def _of_others(one: Input, terms: Terms) -> list[Result]:
    if is_export(one.path):
        return read_aiperf(one.path, one.source, terms)
    return [_judged(result, terms) for result in read_published(one.path, one.source)]


def _shared_terms(folders: list[Input], flags: Terms) -> Terms:
    """Where the runs name one target between them, it is also that of those that name none."""
    stored = [read_manifest(one.path).terms for one in folders]
    for terms in stored:
        check_prices(terms.under(flags))
    targets = [terms.slo for terms in stored if terms.slo]
    is_one = targets and all(same_slo(target, targets[0]) for target in targets)
    return Terms(slo=targets[0] if is_one else None).under(flags)


def _judged(result: Result, terms: Terms) -> Result:
    """One without requests, which a forecast's own verdict is better than."""
    figures, point, terms = result.figures, result.point, result.terms.under(terms)
    check_prices(terms)
    if terms.slo and not (figures.slo and same_slo(figures.slo.text, terms.slo)):
        figures = replace(figures, slo=judge_percentiles(terms.slo, figures))
    cost = cost_of(terms, point, result.dram_gb, figures.throughput, agents=point.conc)
    return replace(result, figures=replace(figures, cost=cost))


def each_run(
    folders: list[Input], use: Callable[[Input, Run, Summary], T], terms: Terms = NO_TERMS
) -> list[T]:
    """One run's records are in memory at a time, on each core. No stored summary is trusted."""

    def work(number: int) -> tuple[T, list[Evaluation]]:
        gc.disable()  # the records hold no cycle, and each collection would walk them all
        try:
            one = folders[number]
            summary = summarize(run := read_run(one.path).under(terms))
            own = [stored for stored in one.evaluations if is_of_arm(stored, summary, run.server)]
            more = [*chain(*map(carried, own)), *check_outdated(one.path, [other.path for other in folders])]
            return use(one, run, with_findings(summary, more)), own
        finally:
            gc.enable()

    size = sum(file.stat().st_size for one in folders if (file := one.path / REQUESTS).exists())
    done = shared_out(work, len(folders), worth_it=size >= _FEWEST_BYTES_TO_SHARE)
    heeded = {stored.point.name for _, own in done for stored in own}
    for name, stored in {e.point.name: e for one in folders for e in one.evaluations}.items():
        if name not in heeded and not (passed := passes(judge_evaluation(stored))):
            tell(
                one_line(f"warning: The evaluation {name} {_VERDICTS[passed]}, but is of none of these arms.")
            )
    return [used for used, _ in done]


def _result(one: Input, run: Run, summary: Summary, detail: bool) -> Result:
    folder, shown = one.path.resolve(), read_detail(run) if detail else None
    return Result(
        **asdict(summary),
        source=one.source,
        sweep=folder.parent,
        place=folder.name,
        span_throughput=span_throughput(run),
        dram_gb=run.dram_gb,
        settings=settings_of(run),
        invocation=tuple(run.manifest.invocation),
        records=Records(run.manifest, read_calls(run), read_arrivals(run), shown),
    )
