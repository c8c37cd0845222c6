"""From the RUN arguments of a command to their results."""

import gc
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TypeVar

from msgspec.structs import asdict

from agentbench.core.cores import shared_out
from agentbench.core.errors import InputError
from agentbench.core.files import user_path
from agentbench.inputs.detail import read_detail
from agentbench.inputs.published import read_published
from agentbench.inputs.result import Records, Result
from agentbench.inputs.settings import settings_of
from agentbench.results.calls import read_arrivals, read_calls
from agentbench.results.figures import span_throughput
from agentbench.results.folder import (
    ATTEMPTS,
    MANIFEST,
    RECORDS,
    REPORT,
    REQUESTS,
    Run,
    point_folders,
    read_run,
)
from agentbench.results.summary import Summary
from agentbench.validity.verdict import summarize

_FEWEST_BYTES_TO_SHARE = 20 * 2**20

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Input:
    source: str
    path: Path
    published: bool  # a file of aggregate JSON, not a point's folder


def find_inputs(typed: Sequence[str]) -> list[Input]:
    if not all(one.strip() for one in typed):
        raise InputError("A RUN is empty.")
    paths = [user_path(one) for one in typed]
    # What `OUT/*` brings along with the points.
    paths = [path for path in paths if path.name not in (ATTEMPTS, REPORT)] or paths
    paths = [path.parent if path.name in RECORDS and path.is_file() else path for path in paths]
    paths = [sweep for path in paths for sweep in _sweeps_in(path)]
    inputs = chain.from_iterable(map(_inputs_in, paths, _run_names(paths)))
    return list({(one.source, one.path.resolve()): one for one in inputs}.values())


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


def _inputs_in(path: Path, source: str) -> list[Input]:
    if not path.exists():
        raise InputError(
            f"{path}: no such file or folder. Give a run's --out, or InferenceX's aggregate JSON."
        )
    if not path.is_dir():
        return [Input(source, path, True)]
    if folders := point_folders(path):
        return [Input(source, folder, False) for folder in folders]
    if files := sorted(file for file in path.rglob("[!.]*") if file.suffix.lower() == ".json"):
        return [Input(source, file, True) for file in files]
    raise InputError(f"{path}: holds no {MANIFEST} and no aggregate JSON. Give a run's --out.")


def load(inputs: list[Input], *, detail: bool = False) -> list[Result]:
    """By RUN, and within each in the order in which the points ran."""
    folders = [one for one in inputs if not one.published]
    results = each_run(folders, lambda one, run, summary: _result(one, run, summary, detail))
    results += (r for one in inputs if one.published for r in read_published(one.path, one.source))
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


def each_run(folders: list[Input], use: Callable[[Input, Run, Summary], T]) -> list[T]:
    """One run's records are in memory at a time, on each core. No stored summary is trusted."""

    def work(number: int) -> T:
        gc.disable()  # the records hold no cycle, and each collection would walk them all
        try:
            run = read_run(folders[number].path)
            return use(folders[number], run, summarize(run))
        finally:
            gc.enable()

    size = sum(file.stat().st_size for one in folders if (file := one.path / REQUESTS).exists())
    return shared_out(work, len(folders), worth_it=size >= _FEWEST_BYTES_TO_SHARE)


def _result(one: Input, run: Run, summary: Summary, detail: bool) -> Result:
    point, folder, shown = run.manifest.point, one.path.resolve(), read_detail(run) if detail else None
    return Result(
        **asdict(summary),
        source=one.source,
        sweep=folder.parent,
        place=folder.name,
        span_throughput=span_throughput(run),
        dram_gb=point.dram_gb or (run.server.dram_gb if run.server else None),
        settings=settings_of(run),
        records=Records(run.manifest, read_calls(run), read_arrivals(run), shown),
    )
