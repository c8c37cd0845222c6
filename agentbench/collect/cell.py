"""One draft length and thinking mode: its raw counts, the length and interval that follow, and a verdict."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from agentbench.core.findings import Finding, finding

TOLERANCE = 0.05  # that of InferenceX's gate
FEWEST_BATCHES = 5  # fewer may agree by chance, and would give an interval of no width
_DRAFTED_SHARE = 0.9


class Batch(msgspec.Struct, frozen=True, kw_only=True):
    """Prompts that ran together, between two readings of idle counters."""

    prompts: int
    output_tokens: int
    shortened: int  # replies that the context ended before max_tokens
    drafts: int
    accepted: int


class Cell(msgspec.Struct, frozen=True, kw_only=True):
    mode: str
    draft_tokens: int
    batches: list[Batch] = []  # none if it could not be measured
    findings: list[Finding] = []
    simulated: bool = False
    version: str | None = None  # the server's
    launch: dict[str, Any] = {}

    @property
    def title(self) -> str:
        return f"{self.mode.replace('_', ' ')}, K={self.draft_tokens}"

    def total(self, count: str) -> int:
        return sum(getattr(batch, count) for batch in self.batches)

    @property
    def length(self) -> float | None:
        return 1 + self.total("accepted") / drafts if (drafts := self.total("drafts")) else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """95%, by the jackknife over batches: the steps of one reply are far from independent."""
        from scipy.special import stdtrit

        drafting = [batch for batch in self.batches if batch.drafts]
        count, accepted, drafts = len(drafting), self.total("accepted"), self.total("drafts")
        if count < FEWEST_BATCHES:
            return None
        without = [(accepted - batch.accepted) / (drafts - batch.drafts) for batch in drafting]
        mean = sum(without) / count
        error = math.sqrt((count - 1) / count * sum((one - mean) ** 2 for one in without))
        length, half = 1 + accepted / drafts, float(stdtrit(count - 1, 0.975)) * error
        return max(1.0, length - half), min(self.draft_tokens + 1.0, length + half)


def caution(seen: str, remedy: str = "") -> Finding:
    return finding("acceptance-caution", "warning", seen, remedy)


def undecided(seen: str, remedy: str = "") -> Finding:
    return finding("acceptance-unknown", "unknown", seen, remedy)


def cautions(cell: Cell) -> Iterator[Finding]:
    decoded = cell.total("output_tokens") - cell.total("prompts")  # a prefill yields the first
    if (drafted := cell.total("drafts") + cell.total("accepted")) < _DRAFTED_SHARE * decoded:
        seen = f"Only {drafted / decoded:.0%} of the tokens came from steps with a draft."
        yield caution(seen, "The length is of those steps alone, so it overstates the gain.")
    if shortened := cell.total("shortened"):
        yield caution(f"The context cut {shortened:,} of the replies short.", "Raise the server's limit.")
    if not cell.interval:
        seen = f"Fewer than {FEWEST_BATCHES} batches had drafts, which gives no interval."
        yield caution(seen, "Give more prompts, or lower --batch.")


def against(cell: Cell, golden: float, tolerance: float) -> Iterator[Finding]:
    """Nothing only if the whole interval lies within the tolerance."""
    least, most = golden * (1 - tolerance), golden * (1 + tolerance)
    band = f"{least:.2f} to {most:.2f}, which is within {tolerance * 100:g}% of the golden {golden:.2f}."
    if not (interval := cell.interval):
        yield undecided(f"Without an interval, the length cannot be compared with {band}")
    elif interval[1] < least or interval[0] > most:
        remedy = "Check the draft model, the sampling and the prompts, and then the curve."
        yield finding("acceptance-not-golden", "error", f"The whole interval lies outside {band}", remedy)
    elif interval[0] < least or interval[1] > most:
        yield undecided(f"The interval lies partly outside {band}", "Give more prompts, or lower --batch.")
