"""What bends a prediction, in sentences that stand beside it."""

from collections.abc import Iterator

from agentbench.core.point import Point
from agentbench.core.records import TraceSet
from agentbench.core.text import percent, tokens_text
from agentbench.predict.virtual import Trial
from agentbench.runner.sizing import Sizes
from agentbench.serving.capacity import engine_gpus, host_token_bytes


def caveats(point: Point, sizes: Sizes, selection: TraceSet, trial: Trial) -> Iterator[str]:
    yield from _of_sizes(point, sizes, trial)
    yield from _of_traces(selection, trial)
    if (point.dcp or 1) > 1:
        yield "DCP's communication is not in the model, so points with DCP look quicker than they would be."
    if point.speculation and point.speculation.acceptance_length:
        yield "Drafting takes no time in the model, so speculation gains more than it would."
    elif point.speculation:
        yield "Drafts that are really verified have no known acceptance, so none is counted."


def _of_sizes(point: Point, sizes: Sizes, trial: Trial) -> Iterator[str]:
    setup, kv = trial.setup, sizes.kv
    if kv and not sizes.shape:
        yield f"{point.model}: config.json was not found, so its KV is taken to be the profile's."
    if kv and point.dram_gb and (copies := host_token_bytes(kv, point) / kv.token_bytes) > 1.01:
        held = setup.tiers.host_tokens * point.engines
        yield (
            f"The {engine_gpus(point)} ranks hold {copies:.3g} copies of the KV, and {point.offload} stores "
            f"them all, so {point.dram_gb:,.6g} GB hold {tokens_text(held)} tokens and not "
            f"{tokens_text(held * copies)}."
        )
    if sizes.shape and setup.max_model_len < setup.profile.max_model_len:
        yield (
            f"The GPU's cache is smaller than one request of {setup.profile.max_model_len:,} tokens, so vLLM "
            f"would need a max-model-len of {setup.max_model_len:,} or less to start. That is taken here."
        )


def _of_traces(selection: TraceSet, trial: Trial) -> Iterator[str]:
    if not (trial.scenario.traces or trial.scenario.isl):
        yield "The traces are generated, and the answer moves with them. Give yours with --traces."
    things = "requests" if trial.traces[0].open_loop else "traces"
    for count, fate in ((selection.left_out, "were left out"), (selection.stopped, "stop early")):
        if share := count / (selection.used + selection.left_out):
            yield (
                f"The longest {percent(share, 0 if 0.01 <= share <= 0.99 else 2)} of the {things} {fate}, "
                f"for the limit of {selection.max_context_tokens:,} tokens. So the load is lighter than the "
                "workload's."
            )
