"""The capacity that the fast model forecasts for a target."""

from collections.abc import Callable

from agentbench.predict.band import MOST_CONC
from agentbench.predict.virtual import Trial, replay
from agentbench.results.bracket import Guess, Verdicts, bracket, next_conc
from agentbench.results.columns import columns_of
from agentbench.results.slo import judge_requests


def settled(meets: Callable[[int], bool], known: Verdicts, guess: Guess | None) -> Verdicts:
    verdicts = dict(known)
    while conc := next_conc(verdicts, guess, MOST_CONC):
        verdicts[conc] = meets(conc)
    return verdicts


def capacity(trial_at: Callable[[int], Trial], slo: str) -> int:
    """By one seed. 0 if no concurrency meets the target."""

    def meets(conc: int) -> bool:
        return bool(judge_requests(slo, columns_of(replay(trial_at(conc)).requests), None).met)

    return bracket(settled(meets, {}, None)).met or 0
