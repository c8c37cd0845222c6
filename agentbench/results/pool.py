"""The samples of several workers, of any engine, as those of one vLLM."""

from collections.abc import Iterable

from agentbench.core.records import BY_SOURCE, ENGINE, GENERATED_TOKENS, Mark, Sample
from agentbench.core.workers import DECODE, PREFILL
from agentbench.engines import translated

# Where decode's prompt tokens came from. They are prefill's over again, so they go by another name.
AT_DECODE = "decode:prompt_tokens_by_source_total"

_OF_OUTPUT = (GENERATED_TOKENS, "vllm:spec_decode", "vllm:request_success")
_OF_PROMPTS = ("vllm:prompt_tokens", "vllm:prefix_cache", "vllm:external_prefix_cache")


class SamplePool:
    def __init__(self, workers: Iterable[str]) -> None:
        self._workers = set(workers)
        self._latest: dict[str, dict[str, float]] = {}
        self._read: dict[Mark | None, set[str]] = {}

    def add(self, sample: Sample) -> Sample | None:
        """A sample of them all, once each has been read again: a sum that lacks a worker would mislead."""
        if sample.source not in self._workers or not sample.values:
            return None
        self._latest[sample.source] = _share_of(sample.source, sample.values)
        read = self._read.setdefault(sample.mark, set())
        read.add(sample.source)
        if read != self._workers:
            return None
        read.clear()
        values = {key: value for part in self._latest.values() for key, value in part.items()}
        return Sample(t_s=sample.t_s, source=ENGINE, values=values, mark=sample.mark)


def _share_of(worker: str, values: dict[str, float]) -> dict[str, float]:
    """Prompts are counted at prefill, and output at decode, which begins each reply again."""
    if worker == ENGINE:
        return translated(values)
    left_out = _OF_OUTPUT if worker.startswith(PREFILL) else _OF_PROMPTS if worker.startswith(DECODE) else ()
    kept = {key: value for key, value in translated(values).items() if not key.startswith(left_out)}
    if worker.startswith(DECODE):  # only vLLM's own: SGLang's decode repeats what prefill found
        kept |= {
            key.replace(BY_SOURCE, AT_DECODE): n for key, n in values.items() if key.startswith(BY_SOURCE)
        }
    return {_labelled(key, worker): value for key, value in kept.items()}


def _labelled(key: str, worker: str) -> str:
    name, _, labels = key.partition("{")
    return f'{name}{{worker="{worker}"{"," + labels if labels else "}"}'
