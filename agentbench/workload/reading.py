"""A source's traces as they are read. Other processes read a large WEKA corpus, and begin at once."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

from agentbench.core.cores import usable_cores
from agentbench.core.errors import InputError
from agentbench.core.scenario import Scenario
from agentbench.core.text import counting
from agentbench.core.turns import InTurns, can_fork
from agentbench.workload.assemble import assemble
from agentbench.workload.formats import mooncake, weka
from agentbench.workload.recording import Recording
from agentbench.workload.shares import Part, parts
from agentbench.workload.source import Source
from agentbench.workload.tally import Tally
from agentbench.workload.trace import Trace

_FEWEST_BYTES_TO_SHARE, _BYTES_A_PROCESS, _MOST_PROCESSES = 2**23, 2**25, 8
_PATH_IS_KEPT = (
    "A result records the path of its traces, which may name you or a project. To share one, first convert "
    "the logs with `agentbench traces --out`."
)


class Reading:
    """`keep` is given each recording, before the scenario shapes it."""

    def __init__(
        self,
        source: Source,
        scenario: Scenario,
        tally: Tally,
        keep: Callable[[Recording], None] | None = None,
    ) -> None:
        self.scenario = scenario
        self.traces: list[Trace] = []  # those read so far, in the source's order
        self.is_whole = False
        self._source, self._tally, self._keep = source, tally, keep
        self._places: dict[str, str] = {}
        sizes = {file: file.stat().st_size for file in source.files}
        self._size_bytes = sum(sizes.values())
        self._parts: InTurns[Part] | None = None
        if (
            source.format is weka.FORMAT
            and not keep
            and self._size_bytes >= _FEWEST_BYTES_TO_SHARE
            and can_fork()
        ):
            processes = min(usable_cores(), _MOST_PROCESSES, -(-self._size_bytes // _BYTES_A_PROCESS))
            self._parts = InTurns(partial(parts, sizes, scenario), processes)

    def read(self, is_enough: Callable[[Trace], bool] = lambda _: False) -> list[Trace]:
        """It may stop at the first trace that `is_enough`, where other processes go on with the rest."""
        with self._counting():
            if not self._parts:
                self.traces += self._read_here()
                self.is_whole = True
            while not (self.is_whole or any(map(is_enough, self._take_part()))):
                pass
        if not self.traces:
            seen = f"{self._source.name}: holds no trace, read as {self._source.format.title}."
            remedy = "`agentbench traces --format` chooses another."
            raise InputError(" ".join((seen, *self._tally.notes(), remedy)))
        return self.traces

    def take_ready(self) -> bool:
        """Goes on after a `read` that stopped early, without waiting. Whether there was anything to take."""
        if is_ready := bool(self._parts and self._parts.is_ready()):
            self._take_part()
        return is_ready

    def notes(self) -> list[str]:
        """Once it is whole."""
        return [*self._tally.notes(), *[_PATH_IS_KEPT] * self._source.format.is_log]

    def close(self) -> None:
        if self._parts:
            self._parts.close()

    def _read_here(self) -> list[Trace]:
        if self._source.format is mooncake.FORMAT and not self._keep:
            return mooncake.read_traces(self._source.files, self.scenario, self._tally)
        traces = []
        for recording in self._source.format.read(self._source.files, self.scenario, self._tally):
            if self._keep:
                self._keep(recording)
            traces.append(assemble(recording, self.scenario))
        return traces

    def _take_part(self) -> list[Trace]:
        assert self._parts
        if not (part := next(self._parts, None)):
            self.is_whole = True
            return []
        try:
            for place, trace in part.traces:
                weka.claim_id(trace.id, place, self._places)
            if part.error:
                raise part.error
        except InputError:
            self.close()
            raise
        self._tally.add(part.tally)
        self._tally.on_bytes(part.size_bytes)
        self.traces += (taken := [trace for _, trace in part.traces])
        return taken

    @contextlib.contextmanager
    def _counting(self) -> Iterator[None]:
        read_bytes, silent = 0, self._tally.on_bytes
        with counting("MB of traces read", round(self._size_bytes / 1e6)) as step:

            def count(more_bytes: int) -> None:
                nonlocal read_bytes
                before_mb = round(read_bytes / 1e6)
                read_bytes = min(read_bytes + more_bytes, self._size_bytes)  # a line counts as unpacked
                step(round(read_bytes / 1e6) - before_mb)

            self._tally.on_bytes = count
            yield
        self._tally.on_bytes = silent
