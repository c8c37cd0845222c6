"""The step times of a point for which no profile is named: its model's on its GPU, or else generic ones."""

from collections.abc import Callable
from statistics import fmean

from msgspec import structs

from agentbench.core.arguments import argument_count
from agentbench.core.model import quantizes_kv, read_shape
from agentbench.core.point import Point
from agentbench.dry.gpus import gpus, usual_batch_tokens
from agentbench.runner import kernels
from agentbench.serving.capacity import element_bytes, engine_gpus, kv_dtype
from agentbench.serving.weights import changes_weights, model_texts
from agentbench.simulator.profile import Profile
from agentbench.workload.trace import Trace

GENERIC_PROFILE = "node"
_GENERIC = (
    f"Times are generic: they are the profile `{GENERIC_PROFILE}`'s and not this model's, and may be off "
    "several times over. The shares move with them."
)
_INSTALL = "For this model's, run `pip install -e '.[kernels]'` in a clone of agentbench, or give --profile."

Traces = Callable[[], list[Trace]]  # read only where they are needed


def step_times(
    generic: Profile, point: Point, model: str, gpu: str | None, traces: Traces, *, download: bool
) -> tuple[Profile, tuple[str, ...]]:
    """And caveats on them. `model` is the name or the place of its config.json."""
    if isinstance(question := _question(point, model, gpu, traces, download), str):
        return generic, (f"{_GENERIC} {question}",)
    if isinstance(found := kernels.kernel_costs(question), str):
        return generic, (f"{_GENERIC} {kernels.LIBRARY} cannot time it on {gpu} ({found}). Give --profile.",)
    ranks = engine_gpus(point)
    profile = structs.replace(
        generic,
        tp=ranks,
        step_s=found.step_s,
        prefill_token_s=found.prefill_token_s,
        decode_token_s=found.decode_token_s,
        context_token_s=found.context_token_s * generic.shards(ranks, 1),
    )
    return profile, (
        f"Times add up the kernel times that {found.source} has for {gpu}, without the server's own work, "
        "such as tokenising. One real sweep had up to twice their TPOT, and some ten times their TTFT.",
    )


def _question(
    point: Point, model: str, gpu: str | None, traces: Traces, download: bool
) -> kernels.Question | str:
    """Or else what stands in the way."""
    if not gpu:
        return "Give --gpu or --profile."
    if not (system := gpus()[gpu].kernel_system):
        return f"No kernel times are at hand for {gpu}. Give --profile."
    if not (shape := read_shape(model, download=download)):
        return "Give --model-config or --profile."
    unusual = {
        "pipeline or prefill context parallelism": (point.pp or 1) * (point.pcp or 1) > 1,
        f"{kv_dtype(point)} KV": element_bytes(point) not in (1, 2),
        (flag := changes_weights(point)): flag,
    }
    if what := next((what for what, applies in unusual.items() if applies), None):
        return f"Kernel times are not sought with {what}. Give --profile."
    if not kernels.is_installed():
        return _INSTALL
    chooses = kv_dtype(point) == "auto" and (shape.quantized_kv or quantizes_kv(model, download=download))
    mean_tokens = fmean(call.input_tokens for trace in traces() for call in trace.calls())
    return kernels.Question(
        files=model_texts(model, download=download),
        system=system,
        tp=engine_gpus(point),
        engines=point.engines,
        expert_parallel=(point.ep or 1) > 1,
        kv_dtype=None if chooses else "fp8" if element_bytes(point) == 1 else "bfloat16",
        prompt_tokens=max(1, int(float(f"{mean_tokens:.2g}"))),
        batch_tokens=argument_count(point.engine_args, "--max-num-batched-tokens") or usual_batch_tokens(gpu),
    )
