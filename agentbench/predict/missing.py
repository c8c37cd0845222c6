"""One message for all the sizes that a prediction lacks, so that one more command is enough."""

from collections.abc import Iterable

from agentbench.core.errors import Refusal
from agentbench.core.model import named_irregular
from agentbench.core.text import listed
from agentbench.dry.gpus import gpus, known_gpu
from agentbench.runner.sizing import Sizes, geometry
from agentbench.serving.capacity import CHECKPOINT_CHOOSES
from agentbench.sweep.planned import Planned, located


def ask_for_missing(sized: list[tuple[Planned, Sizes]]) -> None:
    lacking = [(one, sizes) for one, sizes in sized if not sizes.tiers(one.point)]
    if not lacking:
        return
    points = [one.point for one, _ in lacking]
    flags: dict[str, list[object]] = {
        "--gpu-kv-tokens": [sizes.gpu for _, sizes in lacking],
        "--host-kv-tokens": [sizes.host for _, sizes in lacking],
        "--kv-block-size": [sizes.block_tokens for _, sizes in lacking],
    }
    stated = f"{listed(flag for flag, found in flags.items() if not all(found))}, as vLLM logs at start-up"
    tiers = {(p.offload, p.dram_gb) for p in points if p.dram_gb and not all(flags["--host-kv-tokens"])}
    if len({(p.model, geometry(p)) for p in points}) > 1 or len(tiers) > 1:
        stated += ", for one parallel layout and host tier at a time"
    inputs = [_inputs(*pair) for pair in lacking]
    suffice = [listed(_once(flag for flags in inputs for flag in flags))] if all(inputs) else []
    reasons = _once(filter(None, (reason for pair in lacking for reason in _reasons(*pair))))
    with located(lacking[0][0].locate):
        raise Refusal(
            f"The cache sizes of {listed(_once(p.model for p in points))} cannot be worked out, since "
            f"{'; and '.join(reasons)}. Give {'. Or give '.join((*suffice, stated))}. Or take the sizes from "
            "vLLM itself with --dry, from a server with --url, or from a run with --calibrate.",
            "model",
        )


def _lacks_kind(one: Planned, sizes: Sizes) -> bool:
    return not (sizes.gpu or known_gpu(one.stated.gpu, one.point.runner))


def _reasons(one: Planned, sizes: Sizes) -> list[str]:
    no_kind = "no kind of GPU is named" if _lacks_kind(one, sizes) and _inputs(one, sizes) else ""
    no_cache = (
        "" if sizes.gpu or sizes.shape or not sizes.kv else "its config.json could not be found or fetched"
    )
    no_room = "its host tier is smaller than one token" if sizes.kv and not sizes.host else ""
    return [sizes.no_kv_reason, sizes.no_estimate_reason * (not sizes.gpu), no_kind, no_cache, no_room]


def _inputs(one: Planned, sizes: Sizes) -> list[str]:
    """The flags from which the sizes would follow, if any would do."""
    needs_dtype = sizes.no_kv_reason == CHECKPOINT_CHOOSES
    if sizes.shape and not (sizes.kv or needs_dtype):
        return []
    if not sizes.shape and named_irregular(one.point.model, one.point.model_prefix):
        return []
    wanted = {
        "--model-config": not sizes.shape,
        f"--gpu ({', '.join(gpus())})": _lacks_kind(one, sizes),
        "`-- --kv-cache-dtype DTYPE`": needs_dtype,
    }
    return [flag for flag, is_wanted in wanted.items() if is_wanted]


def _once(words: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(words))
