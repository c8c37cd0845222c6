"""The accounts of several workers, as one."""

from collections.abc import Mapping

from msgspec.structs import replace

from agentbench.core.records import Account
from agentbench.core.workers import DECODE

_DRAFTING = (
    *("spec_method", "draft_model", "draft_sample_method", "draft_tokens", "varying_drafts"),
    *("synthetic", "verification", "acceptance_length", "acceptance_rates"),
)


def combined(accounts: Mapping[str, Account]) -> Account:
    """Caches are those of the workers that take prompts, and decode decides what is accepted."""
    every = list(accounts.values())
    if len(every) == 1:
        return every[0]
    prompted = [account for name, account in accounts.items() if not name.startswith(DECODE)]
    drafter = next((account for name, account in accounts.items() if name.startswith(DECODE)), every[0])
    return replace(
        prompted[0],
        **{name: getattr(drafter, name) for name in _DRAFTING},
        role=None,
        simulated=any(account.simulated for account in every),
        dry=any(account.dry for account in every),
        engines=sum(account.engines or 1 for account in prompted),
        max_model_len=min(filter(None, (account.max_model_len for account in every)), default=None),
    )
