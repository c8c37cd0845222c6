"""A step's costs, from the kernel and communication times that aiconfigurator-core has measured."""

import logging
import tempfile
import textwrap
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from itertools import product
from pathlib import Path

LIBRARY = "aiconfigurator-core"
_BATCHES, _CONTEXT_FACTORS = (1, 2, 4, 8, 16, 32, 64), (0.5, 1, 2)
_CONTRADICTION = 1.1


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    files: tuple[tuple[str, str], ...]  # the model's, by name
    system: str
    tp: int  # of one engine
    engines: int
    expert_parallel: bool
    kv_dtype: str | None  # None: the checkpoint's
    prompt_tokens: int
    batch_tokens: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Costs:
    """At the question's geometry, without DCP."""

    source: str
    step_s: float
    prefill_token_s: float
    decode_token_s: float
    context_token_s: float


def is_installed() -> bool:
    return find_spec("aiconfigurator_core") is not None


@cache
def kernel_costs(asked: Question) -> Costs | str:
    """Or else why the library has none that can be used."""
    import numpy as np
    from scipy.optimize import nnls

    steps = [(b, max(1, int(asked.prompt_tokens * f))) for f, b in product(_CONTEXT_FACTORS, _BATCHES)]
    try:
        decode_s, chunks_s = _times(asked, steps)
    except Exception as error:  # its own kinds, and plain ones for a model that it does not know
        return textwrap.shorten(str(error).partition(" at /")[0], 120) or type(error).__name__
    lone_s, *batched_s = decode_s[: len(_BATCHES)]
    if lone_s > _CONTRADICTION * min(batched_s):
        lone, batched = (f"{s * 1e3:.0f} ms" for s in (lone_s, min(batched_s)))
        return f"its tables contradict themselves: {lone} a step for one request, and {batched} for several"
    # Each row is divided by its time, so that the errors are relative ones.
    terms = np.array([(1, batch, batch * tokens) for batch, tokens in steps]) / np.array(decode_s)[:, None]
    step_s, decode_token_s, context_token_s = nnls(terms, np.ones(len(steps)))[0].tolist()
    return Costs(
        source=f"{LIBRARY} {version(LIBRARY)}",
        step_s=step_s,
        prefill_token_s=max(0.0, sum(chunks_s) - step_s * len(chunks_s)) / asked.prompt_tokens,
        decode_token_s=decode_token_s,
        context_token_s=context_token_s,
    )


def _times(asked: Question, steps: list[tuple[int, int]]) -> tuple[list[float], list[float]]:
    """Of decode steps of so many requests with so much context, and of the chunks of one prompt."""
    from aiconfigurator_core.sdk import EngineHandle

    logging.getLogger("aiconfigurator_core").setLevel(logging.ERROR)
    ranks = asked.tp * asked.engines
    # Given a name and not a folder, it would ask the Hub.
    with tempfile.TemporaryDirectory(prefix="agentbench-kernels-") as folder:
        for name, text in asked.files:
            Path(folder, name).write_text(text, encoding="utf-8")
        engine = EngineHandle.compile(
            folder,
            asked.system,
            "vllm",
            backend_version="current",
            tp_size=asked.tp,
            attention_dp_size=asked.engines,
            moe_tp_size=1 if asked.expert_parallel else ranks,
            moe_ep_size=ranks if asked.expert_parallel else 1,
            kvcache_quant_mode=asked.kv_dtype,
        )
    whole, chunk = asked.prompt_tokens, asked.batch_tokens
    return (
        [engine.predict_decode_latency(batch, tokens) / 1e3 for batch, tokens in steps],
        [
            engine.predict_prefill_latency(1, min(whole, done + chunk), done) / 1e3
            for done in range(0, whole, chunk)
        ],
    )
