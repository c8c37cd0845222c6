"""Figures from the server's counters. Each is None where the counters cannot give it."""

from dataclasses import dataclass
from itertools import pairwise, starmap

from agentbench.core.prometheus import series
from agentbench.core.records import ACCEPTED, BY_POSITION, BY_SOURCE, DRAFTS, SOURCES, Sample
from agentbench.engines.common import DERIVED
from agentbench.results.summary import Shares

SHARES = Shares.__struct_fields__  # in the order of SOURCES


@dataclass(frozen=True, slots=True)
class Growth:
    """Between two samples."""

    before: dict[str, float]
    after: dict[str, float]

    def of(self, name: str, label: str = "") -> float | None:
        """Summed over engines."""
        keys = [key for key in self.after if key.partition("{")[0] == name and label in key]
        return sum(self.after[key] - self.before.get(key, 0.0) for key in keys) if keys else None

    def cache_shares(self) -> Shares:
        total, tokens = self.of(BY_SOURCE), [self.of(BY_SOURCE, source) for source in SOURCES]
        if any(n and n < 0 for n in tokens):  # the series that it was derived from disagree
            total = None
        return Shares(*(n / total if total and n is not None else None for n in tokens))

    def acceptance_length(self) -> float | None:
        drafts, accepted = self.of(DRAFTS), self.of(ACCEPTED)
        return 1 + accepted / drafts if drafts and accepted is not None else None

    def accepted_by_position(self) -> list[float]:
        counts: list[float] = []
        while (count := self.of(BY_POSITION, f'position="{len(counts)}"')) is not None:
            counts.append(count)
        return counts


UNKNOWN = Growth({}, {})


def levels(sample: Sample, name: str) -> list[float]:
    """A gauge, for each engine."""
    return series(sample.values, name)


def window_growth(samples: list[Sample]) -> Growth:
    """From the opening of the window until its last request has ended: the measured requests, whole."""
    window = window_samples(samples)
    if not window or window[-1].mark != "drained" or setbacks(samples):
        return UNKNOWN
    return Growth(window[0].values, window[-1].values)


def setbacks(samples: list[Sample]) -> int:
    """How often the counters began again within the window."""
    return sum(starmap(went_back, pairwise(sample.values for sample in window_samples(samples))))


def went_back(earlier: dict[str, float], later: dict[str, float]) -> bool:
    for key in earlier.keys() & later.keys():
        change = later[key] - earlier[key]
        if change < 0 and key.partition("{")[0].endswith("_total") and DERIVED not in key:
            return True
        if key.startswith("process_start_time_seconds") and change:
            return True
    return False


def window_samples(samples: list[Sample]) -> list[Sample]:
    """Of a run's pooled samples."""
    marks = [sample.mark for sample in samples]
    if "open" not in marks:
        return []
    return samples[marks.index("open") : marks.index("drained") + 1 if "drained" in marks else None]


def whole_point(samples: list[Sample]) -> Growth:
    """With its primers and warm-up."""
    read = [sample.values for sample in samples if sample.values] or [{}]
    return Growth(read[0], read[-1])
