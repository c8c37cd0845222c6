"""The records of a restore check, and what they show."""

import msgspec

from agentbench.core.groups import grouped
from agentbench.core.records import Probe

# A GPU's arithmetic depends on where a hit ends, and can tip one near tie. So two prompts must agree.
AGREEING = 2
# Of the workload's longest prompt: a check that restored less says too little of it.
LEAST_SHARE = 0.5


class RestoreTrial(msgspec.Struct, frozen=True):
    before: list[str]  # twice from the GPU's cache
    after: str
    probe: Probe
    before_probes: list[Probe] = []
    length_tokens: int = 0  # as planned, so equal for the trials of one length

    @property
    def same_prompt(self) -> bool:
        """We send the same messages, but a gateway or a template with a clock can make them another."""
        return all(probe.prompt_tokens == self.probe.prompt_tokens for probe in self.before_probes)

    @property
    def matched(self) -> bool | None:
        """None where the prompts differ, or the server does not even agree with itself."""
        if not self.same_prompt:
            return None
        return True if self.after in self.before else False if len(set(self.before)) == 1 else None

    @property
    def restored_tokens(self) -> int:
        """What the host gave to the first two as well would be damaged alike on both sides."""
        return self.probe.host_tokens - max((probe.host_tokens for probe in self.before_probes), default=0)


class Restore(msgspec.Struct, frozen=True):
    matched: bool | None
    detail: str
    trials: list[RestoreTrial] = []
    workload_tokens: int | None = None  # its longest prompt, as far as the server can hold one
    reached_tokens: int | None = None


def differs(trials: list[RestoreTrial]) -> bool:
    return any(sum(trial.matched is False for trial in same) >= AGREEING for same in _by_length(trials))


def reached_tokens(trials: list[RestoreTrial], *, simulated: bool) -> int:
    """The longest restore that left enough prompts' outputs as they were."""
    reached = 0
    for same in _by_length(trials):
        kept = [trial for trial in same if trial.matched][-AGREEING:]
        # A constant reply would survive any damage. The simulator has no other.
        if len(kept) == AGREEING and (simulated or len({trial.after for trial in kept}) > 1):
            reached = max(reached, min(trial.restored_tokens for trial in kept))
    return reached


def is_enough(reached: int, workload_tokens: int | None) -> bool:
    return reached > 0 and reached >= LEAST_SHARE * (workload_tokens or 0)


def _by_length(trials: list[RestoreTrial]) -> list[list[RestoreTrial]]:
    return list(grouped(trials, lambda trial: trial.length_tokens).values())
