"""A point's folder on disk: writing its raw records, and reading them back."""

import os
import queue
import threading
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from agentbench.core.errors import InputError, NewerFormat
from agentbench.core.records import (
    COMPLETED,
    FORMAT,
    AbortEvent,
    Event,
    Manifest,
    PowerReading,
    Request,
    Sample,
    ServerEvent,
    ServerInfo,
)
from agentbench.core.terms import Terms
from agentbench.core.workers import slots
from agentbench.results.columns import Columns, columns_of
from agentbench.results.pool import SamplePool

MANIFEST, SUMMARY = "point.json", "summary.json"
REQUESTS, SAMPLES, EVENTS = "requests.jsonl", "server.jsonl", "events.jsonl"
POWER = "power.jsonl"  # which older folders lack
EVALUATION = "eval.json"  # all that an accuracy run's point has of these
RECORDS = (MANIFEST, SUMMARY, REQUESTS, SAMPLES, EVENTS, POWER, EVALUATION)
ATTEMPTS = "attempts"  # beside the points: those that --resume has set aside, or is measuring again
REPORT = "report.html"

_FILES = {Request: REQUESTS, Sample: SAMPLES, PowerReading: POWER}  # all else is an event

E = TypeVar("E")


@dataclass(frozen=True)
class Run:
    manifest: Manifest
    requests: list[Request]
    samples: list[Sample]
    events: list[Event]
    power: list[PowerReading] = field(default_factory=list)

    def events_of(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    @cached_property
    def server(self) -> ServerInfo | None:
        return next((event.info for event in self.events_of(ServerEvent)), None)

    @property
    def engines(self) -> int:
        """That take prompts, each with its own cache. An attached server's may have several GPUs each."""
        told = self.server and (self.server.engines or self.server.dp)
        return told or self.manifest.point.engines

    @property
    def dram_gb(self) -> float | None:
        return self.manifest.point.dram_gb or (self.server.dram_gb if self.server else None)

    @property
    def gpu_hours(self) -> float:
        """With the launch, if it paid for that. A server of unknown size counts as one GPU."""
        return max((event.t_s for event in self.events), default=0.0) * (self.manifest.point.gpus or 1) / 3600

    @property
    def left_early(self) -> AbortEvent | None:
        return next((event for event in self.events_of(AbortEvent) if event.reason == "target"), None)

    def under(self, terms: Terms) -> "Run":
        """Judged and priced by these, where they say anything."""
        return replace(
            self, manifest=msgspec.structs.replace(self.manifest, terms=self.manifest.terms.under(terms))
        )

    @cached_property
    def pooled(self) -> list[Sample]:
        """The engine's samples, or those of all workers together."""
        pool = SamplePool(slot.name for slot in slots(self.manifest.point))
        return list(filter(None, map(pool.add, self.samples)))

    @cached_property
    def measured(self) -> list[Request]:
        return [request for request in self.requests if request.phase == "measure"]

    @cached_property
    def completed(self) -> list[Request]:
        return [request for request in self.measured if request.status in COMPLETED]

    @cached_property
    def measured_columns(self) -> Columns:
        return columns_of(self.measured)

    @cached_property
    def completed_columns(self) -> Columns:
        return self.measured_columns.where(self.measured_columns.having(*COMPLETED))


class Recorder:
    """Appends from a thread of its own, since a slow disk must not hold up the event loop."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        folder.mkdir(parents=True)  # fails if it exists: a result is never overwritten
        self.folder = folder
        self.error: OSError | None = None
        self.requests = 0
        write_json(folder / MANIFEST, manifest)
        self._files = {name: (folder / name).open("xb") for name in (*_FILES.values(), EVENTS)}
        self._lines: queue.SimpleQueue[tuple[str, bytes] | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def add(self, record: Request | Sample | PowerReading | Event) -> None:
        name = _FILES.get(type(record), EVENTS)
        self.requests += name == REQUESTS
        self._lines.put((name, msgspec.json.encode(record) + b"\n"))

    def close(self) -> None:
        self._lines.put(None)
        self._writer.join()

    def _write(self) -> None:
        # Nothing is written after a failure, so an end marker vouches for every record before it.
        try:
            while entry := self._lines.get():
                self._files[entry[0]].write(entry[1])
                self._files[entry[0]].flush()
        except OSError as error:
            self.error = error
        for file in self._files.values():
            try:
                file.close()
            except OSError as error:
                self.error = error


def write_json(path: Path, value: Any) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def write_whole(path: Path, data: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def point_folders(top: Path) -> list[Path]:
    """In a point's folder, a run's, or a folder of runs."""
    levels, names = ("", "*/", "*/*/"), (MANIFEST, SUMMARY, EVALUATION)
    found = (file for level in levels for name in names for file in top.glob(level + name))
    return sorted({file.parent for file in found if ATTEMPTS not in file.relative_to(top).parts})


def is_measured(folder: Path) -> bool:
    """Of a point's folder, which may hold only an evaluation."""
    return (folder / MANIFEST).exists() or (folder / SUMMARY).exists()


class _Format(msgspec.Struct):
    format: int


def read_manifest(folder: Path) -> Manifest:
    return read_versioned(folder / MANIFEST, Manifest)


def read_versioned(path: Path, shape: type[E]) -> E:
    text = _read_text(path)
    if (found := _decode(text, _Format, path).format) != FORMAT:
        raise NewerFormat(
            f"{path.parent}: has format {found}, and this release reads {FORMAT}. Upgrade agentbench."
        )
    return cast(E, _decode(text, shape, path))


def read_json(path: Path, shape: type[E]) -> E:
    return cast(E, _decode(_read_text(path), shape, path))


def read_run(folder: str | os.PathLike[str]) -> Run:
    files = {REQUESTS: Request, SAMPLES: Sample, EVENTS: Event}
    files |= {POWER: PowerReading} if Path(folder, POWER).exists() else {}
    manifest = read_manifest(Path(folder))
    return Run(manifest, *(_read_lines(Path(folder, name), shape) for name, shape in files.items()))


def _read_text(path: Path) -> str:
    try:
        # A kill can tear the last line within a character.
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None


def _read_lines(path: Path, shape: Any) -> list[Any]:
    *lines, last = _read_text(path).split("\n")
    records = [_decode(line, shape, path, n) for n, line in enumerate(lines, 1) if line.strip()]
    try:
        return [*records, _decode(last, shape, path)]
    except InputError:
        return records  # empty, or torn by a kill or a full disk


def _decode(text: str, shape: Any, path: Path, line: int | None = None) -> Any:
    try:
        return msgspec.json.decode(text, type=shape)
    except (ValueError, RecursionError) as error:
        place = f"{path}:{line}" if line else path
        raise InputError(f"{place}: not a record of a run folder: {error}.") from None
