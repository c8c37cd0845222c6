"""Which points of a config are evaluated, and how they verify their drafts."""

from dataclasses import replace

from msgspec import structs

from agentbench.core.errors import InputError
from agentbench.core.groups import grouped
from agentbench.core.point import VLLM
from agentbench.sweep.planned import Planned

_VERIFIER = "rejection_sample_method"


def highest(planned: list[Planned]) -> list[Planned]:
    """Of each arm, as InferenceX chooses: faults of batching and of caches show under load."""
    arms = grouped(planned, lambda one: one.point.arm)
    return [max(same, key=lambda one: one.point.conc) for same in arms.values()]


def verifying(one: Planned, verification: str | None) -> Planned:
    point, speculation = one.point, one.point.speculation
    if not speculation or (point.engine != VLLM and verification in (None, "standard")):
        return one
    if point.engine != VLLM:
        raise InputError(f"--verification {verification} is vLLM's, and {point.key} is not. Leave it out.")
    stated = speculation.extras.get(_VERIFIER, speculation.verifier or "standard")
    extras = speculation.extras | {_VERIFIER: verification or stated}
    return replace(one, point=structs.replace(point, speculation=structs.replace(speculation, extras=extras)))
