"""The answer without a target: the best arm at each concurrency, and its margin."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentbench.compare.answer import Row, Step, Table, host_and_cost, times, titled, without_empty_costs
from agentbench.compare.arms import Arm, Contest, Side
from agentbench.compare.payoff import Compare, differ_by_offload_alone, is_idle, promise, without_offload
from agentbench.compare.ratios import Pair, Verdict
from agentbench.compare.steps import search_step
from agentbench.core.groups import grouped
from agentbench.core.text import ABSENT, listed
from agentbench.results.metrics import PER_GPU, TOTAL, TTFT, Metric, Rate

_EXAMPLE_SLO = "ttft.p90<=5s"
_MOST_NAMED = 3
# A forecast has no interval. Its arms share their seeds, so a difference of this size is no chance.
_PREDICTED_MARGIN = 0.1


@dataclass(frozen=True, slots=True)
class _Standing:
    """At one concurrency."""

    conc: int
    sides: list[Side]
    best: list[Side]  # that no other beats, the likeliest first
    margin: Pair | None  # of the first of them, over an arm that it beats
    rivals: list[Pair]  # of the first, against the others of `best`

    @property
    def is_all_idle(self) -> bool:
        offloading = [side for side in self.sides if side.results[0].point.offloads]
        return bool(offloading) and all(map(is_idle, offloading))


def winners_table(group: str, contests: list[Contest], compare: Compare) -> Table | None:
    # An arm with an invalid run wins nothing, even where --force shows its figures.
    sides = {
        c.conc: [s for s in c.sides if s.is_ranked and all(r.valid for r in s.results)] for c in contests
    }
    standings = [_standing(conc, found, compare) for conc, found in sides.items() if len(found) > 1]
    if not standings:
        return None
    chosen, sentence = _recommend(standings)
    last = (standings[-1].best or standings[-1].sides)[0].results[0]
    return Table(
        title=titled("The best arm at each concurrency", group, [r for c in contests for r in c.results]),
        rows=without_empty_costs(list(map(_row, standings))),
        recommendation=sentence,
        chosen=chosen,
        step=Step(last, _next_flags(standings, chosen)),
        evidence=[pair for one in standings for pair in (one.margin, *one.rivals) if pair],
    )


def _decided(pair: Pair, verdict: Verdict) -> tuple[Metric, ...]:
    if not all(result.predicted for result in pair.results):
        return pair.decided(verdict)
    far = (r for r in pair.telling if max(r.ratio, 1 / r.ratio) > 1 + _PREDICTED_MARGIN)
    return tuple(ratio.metric for ratio in far if (ratio.loss > 0) == (verdict == "worse"))


def _beats(pair: Pair) -> bool:
    """Better in something, and worse in nothing. A host tier that served no token earns its arm no win."""
    if is_idle(pair.arm) and differ_by_offload_alone(pair.arm, pair.baseline):
        return False
    return bool(_decided(pair, "better")) and not _decided(pair, "worse")


def _standing(conc: int, sides: list[Side], compare: Compare) -> _Standing:
    sides = sorted(sides, key=lambda side: (is_idle(side), -promise(side)))
    best = [
        s for s in sides if not any(_beats(compare(s, other)) for other in sides if other is not s)
    ] or sides
    # One that beats another comes first, so that a margin can be shown.
    beaten = {s: [o for o in sides if o not in best and _beats(compare(o, s))] for s in best}
    leader, *others = best = sorted(best, key=lambda side: not beaten[side])
    plain = [side for side in without_offload(leader, sides) if side in beaten[leader]]
    margin = next((compare(side, leader) for side in (*plain, *beaten[leader])), None)
    return _Standing(conc, sides, best, margin, [compare(side, leader) for side in others])


def _row(one: _Standing) -> Row:
    leader = one.best[0] if one.margin else None
    cells = {
        "conc": str(one.conc),
        "best arm": _names([side.arm for side in one.best], "or") if leader else ABSENT,
        "margin": _margin(one.margin) if one.margin else ABSENT,
    }
    return Row([side.arm for side in one.best], cells | host_and_cost(leader) | {"how sure": _sureness(one)})


def _names(arms: list[Arm], word: str = "and") -> str:
    names = [arm.name for arm in arms]
    more = len(names) - _MOST_NAMED + 1
    return listed(names if len(names) <= _MOST_NAMED else [*names[: _MOST_NAMED - 1], f"{more} more"], word)


def _margin(pair: Pair) -> str:
    """Only in what is decided."""
    better = [ratio for ratio in pair.telling if ratio.metric in _decided(pair, "better")]
    shown = [r for r in reversed(better) if r.metric in (TOTAL, PER_GPU, TTFT.at(50))] or better[:1]
    gains = ", ".join(f"{times(ratio.ratio)} {_metric_name(ratio.metric)}" for ratio in shown)
    return f"{pair.arm.arm.name} over {pair.baseline.arm.name}: {gains}"


def _sureness(one: _Standing) -> str:
    if one.is_all_idle and not one.margin:
        return "no host tier served a token"
    if trade := next((p for p in one.rivals if _decided(p, "better") and _decided(p, "worse")), None):
        first, second = (_words(_decided(trade, verdict), trade) for verdict in ("better", "worse"))
        return (
            f"a trade: {trade.arm.arm.name} is better in {first}, and {trade.baseline.arm.name} in {second}"
        )
    if one.sides[0].results[0].predicted:
        return "predicted"
    if not all(pair.has_intervals for pair in one.rivals):
        return "too few calls to judge"
    if not one.margin:
        return "no detectable difference"
    runs = min(len(side.results) for side in one.best)
    verdict = "undecided among these" if one.rivals else "beats the rest" if one.sides[2:] else "decided"
    return f"{verdict}; {runs} run{'s' * (runs > 1)}"


def _words(metrics: Sequence[Metric], pair: Pair) -> str:
    """A label alone, such as TPOT, speaks for all its rows. Where only some are meant, they are named."""
    words: list[str] = []
    for label, same in grouped(metrics, lambda metric: metric.label).items():
        whole = len(same) == sum(ratio.metric.label == label for ratio in pair.telling)
        words += [label] if whole else map(_metric_name, same)
    return listed(words)


def _metric_name(metric: Metric) -> str:
    if isinstance(metric, Rate):
        return metric.label if metric.per_gpu else f"{metric.tokens} {metric.label}"
    return f"{metric.label} {metric.key}"


def _recommend(standings: list[_Standing]) -> tuple[Arm | None, str]:
    if not (decided := [one for one in standings if one.margin]):
        if all(one.is_all_idle for one in standings):
            return (
                None,
                "No host tier served a token, so these points say nothing of offload: raise the load.",
            )
        is_trade = any(
            _decided(pair, "better") and _decided(pair, "worse") for s in standings for pair in s.rivals
        )
        return (
            None,
            f"No arm is detectably the best{': a latency target would decide between them' * is_trade}.",
        )
    leads = grouped(decided, lambda one: one.best[0].arm)
    beaten = {side.arm for one in standings for side in one.sides if side not in one.best}
    if not (unbeaten := [arm for arm in leads if arm not in beaten]):
        where = (f"{arm.name} leads at {listed(one.conc for one in same)}" for arm, same in leads.items())
        return None, f"No arm is the best at every concurrency ({'; '.join(where)}), so choose by a target."
    chosen = max(unbeaten, key=lambda arm: len(leads[arm]))
    said = f"Use {chosen.name}: it leads at concurrency {listed(one.conc for one in leads[chosen])}"
    if peers := [side.arm for side in decided[0].best if side.arm not in (chosen, *beaten)]:
        return chosen, f"{said}, though nothing here rules out {_names(peers, 'or')}."
    return chosen, f"{said}{', and is beaten at no other' * (len(leads[chosen]) < len(standings))}."


def _next_flags(standings: list[_Standing], chosen: Arm | None) -> dict[str, str]:
    sides = [side for one in standings for side in one.sides]
    if all(one.is_all_idle for one in standings):
        return {"--conc": f"{2 * standings[-1].conc},{4 * standings[-1].conc}"}
    is_level = any(not _decided(pair, "worse") for one in standings for pair in one.rivals)
    if not chosen and is_level and all(side.measured and len(side.results) == 1 for side in sides):
        return {"--repeats": "auto"}
    return search_step(standings[-1].sides[0].results[0], _EXAMPLE_SLO, 2 * standings[-1].conc).flags
