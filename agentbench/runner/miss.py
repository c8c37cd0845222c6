"""Tells when a point can no longer meet its target, so that a search may leave it."""

from bisect import bisect_left

from agentbench.core.records import Request
from agentbench.results.columns import columns_of
from agentbench.results.slo import Bound, read_slo

# Of the window. Before, a cold start would pass for the rule; after, a whole result costs little more.
_EARLIEST_SHARE, _LATEST_SHARE = 0.15, 0.85
_FEWEST_REQUESTS, _FEWEST_A_LANE = 30, 2
# The rest of the window is taken to be faultless, and this much busier.
_RECOVERED_RATE = 1.5
_RECENT_SHARE = 1 / 3


class MissWatch:
    def __init__(self, slo: str, conc: int) -> None:
        self._fewest = max(_FEWEST_REQUESTS, _FEWEST_A_LANE * conc)
        self._unseen: list[Request] = []
        self._ends_s: list[float] = []
        self._late_ends_s: dict[Bound, list[float]] = {bound: [] for bound in read_slo(slo)}

    def see(self, request: Request) -> None:
        if request.phase == "measure":
            self._unseen.append(request)

    def certain_miss(self, now_s: float, window_s: tuple[float, float]) -> str | None:
        """The reason, once a percentile would miss even so, and requests are still missing it."""
        self._take_in()
        (open_s, end_s), ended = window_s, len(self._ends_s)
        share = (now_s - open_s) / (end_s - open_s)
        if not _EARLIEST_SHARE <= share <= _LATEST_SHARE or ended < self._fewest:
            return None
        most = ended * (1 + _RECOVERED_RATE * (1 - share) / share)
        lately_s = now_s - _RECENT_SHARE * (now_s - open_s)
        for bound, late_s in self._late_ends_s.items():
            allowed = 1 - bound.percent / 100
            goes_on = _since(late_s, lately_s) > allowed * _since(self._ends_s, lately_s)
            if len(late_s) > allowed * most + 1 and goes_on:
                seen = f"After {share:.0%} of the window, {len(late_s):,} of {ended:,} requests were past"
                return f"{seen} {bound.text}, which the rest could not make up for."
        return None

    def _take_in(self) -> None:
        if self._unseen:
            new, self._unseen = columns_of(self._unseen), []
            self._ends_s += new.end_s.tolist()
            for bound, late_s in self._late_ends_s.items():
                late_s += new.end_s[bound.exceeded(new)].tolist()


def _since(ends_s: list[float], from_s: float) -> int:
    return len(ends_s) - bisect_left(ends_s, from_s)
