"""Divides a WEKA corpus into parts that several processes can read, each with no word from the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from agentbench.core.errors import InputError
from agentbench.core.scenario import Scenario
from agentbench.workload.assemble import assemble
from agentbench.workload.documents import suffix_of
from agentbench.workload.formats import weka
from agentbench.workload.tally import Tally
from agentbench.workload.trace import Trace

# Every process reads through such a file, which costs a fifth of decoding it, and decodes its own lines.
_FEWEST_BYTES_BY_LINE = 2**23


@dataclass(frozen=True, slots=True)
class Part:
    """A file, or one line of a large one."""

    traces: list[tuple[str, Trace]]  # each with its place
    tally: Tally
    size_bytes: int
    error: InputError | None  # what comes after these traces, which may have a fault of their own: an id


def parts(sizes: dict[Path, int], scenario: Scenario, first: int, step: int) -> Iterator[Part]:
    for file, line in islice(_pieces(sizes), first, None, step):
        traces, tally, error = [], Tally(), None
        try:
            found = [(line[0], weka.recording_of(*line, tally))] if line else weka.recordings_in(file, tally)
            for place, recording in found:
                traces.append((place, assemble(recording, scenario)))
        except InputError as refusal:
            error = refusal
        yield Part(traces, tally, len(line[1]) if line else sizes[file], error)


def _pieces(sizes: dict[Path, int]) -> Iterator[tuple[Path, tuple[str, str] | None]]:
    for file, size_bytes in sizes.items():
        if size_bytes >= _FEWEST_BYTES_BY_LINE and suffix_of(file) != ".json":
            yield from ((file, line) for line in weka.texts_in(file, Tally()))
        else:
            yield file, None
