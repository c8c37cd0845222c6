"""Figures from the server's counters. Each is None where the counters cannot give it."""

from dataclasses import dataclass
from itertools import pairwise

from agentbench.core.records import ENGINE, Sample

PROMPT_TOKENS, GENERATED_TOKENS = "vllm:prompt_tokens_total", "vllm:generation_tokens_total"
DRAFTS = "vllm:spec_decode_num_drafts_total"

# Not prefix_cache_hits over queries: a request that waits is counted there each time it is looked at.
_BY_SOURCE = "vllm:prompt_tokens_by_source_total"
_SHARES = {
    "gpu_share": "local_cache_hit",
    "host_share": "external_kv_transfer",
    "computed_share": "local_compute",
}


@dataclass(frozen=True, slots=True)
class Growth:
    """Between two samples."""

    before: dict[str, float]
    after: dict[str, float]

    def of(self, name: str, label: str = "") -> float | None:
        """Summed over engines."""
        keys = [key for key in self.after if key.partition("{")[0] == name and label in key]
        return sum(self.after[key] - self.before.get(key, 0.0) for key in keys) if keys else None

    def cache_shares(self) -> dict[str, float | None]:
        total = self.of(_BY_SOURCE)
        tokens = {share: self.of(_BY_SOURCE, f'source="{source}"') for share, source in _SHARES.items()}
        return {share: n / total if total and n is not None else None for share, n in tokens.items()}

    def acceptance_length(self) -> float | None:
        drafts, accepted = self.of(DRAFTS), self.of("vllm:spec_decode_num_accepted_tokens_total")
        return 1 + accepted / drafts if drafts and accepted is not None else None


UNKNOWN = Growth({}, {})


def window_growth(samples: list[Sample]) -> Growth:
    """From the opening of the window until its last request has ended: the measured requests, whole."""
    window = _window_samples(samples)
    if not window or window[-1].mark != "drained" or restarted(samples):
        return UNKNOWN
    return Growth(window[0].values, window[-1].values)


def restarted(samples: list[Sample]) -> bool:
    for earlier, later in pairwise(_window_samples(samples)):
        for key in earlier.values.keys() & later.values.keys():
            change = later.values[key] - earlier.values[key]
            if change < 0 and key.partition("{")[0].endswith("_total"):
                return True
            if key == "process_start_time_seconds" and change:
                return True
    return False


def _window_samples(samples: list[Sample]) -> list[Sample]:
    read = [sample for sample in samples if sample.source == ENGINE and sample.values]
    marks = [sample.mark for sample in read]
    if "open" not in marks:
        return []
    return read[marks.index("open") : marks.index("drained") + 1 if "drained" in marks else None]
