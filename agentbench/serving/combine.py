"""The accounts of several workers, as one."""

from collections.abc import Mapping

from msgspec.structs import replace

from agentbench.core.records import ServerInfo
from agentbench.core.workers import DECODE

_DRAFTING = (
    *("spec_method", "draft_model", "draft_sample_method", "draft_tokens", "varying_drafts"),
    *("synthetic", "verification", "acceptance_length", "acceptance_rates"),
)


def combined(infos: Mapping[str, ServerInfo]) -> ServerInfo:
    """Caches are those of the workers that take prompts, and decode decides what is accepted."""
    every = list(infos.values())
    if len(every) == 1:
        return every[0]
    prompted = [info for name, info in infos.items() if not name.startswith(DECODE)]
    drafter = next((info for name, info in infos.items() if name.startswith(DECODE)), every[0])
    return replace(
        prompted[0],
        **{name: getattr(drafter, name) for name in _DRAFTING},
        role=None,
        simulated=any(info.simulated for info in every),
        dry=any(info.dry for info in every),
        engines=sum(info.engines or 1 for info in prompted),
        max_model_len=min(filter(None, (info.max_model_len for info in every)), default=None),
    )
