"""The plain sentences: which arm wins where, and from which concurrency offload pays."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from operator import attrgetter
from typing import Literal, get_args

from agentbench.compare.arms import Contest, Side
from agentbench.compare.ratios import Pair
from agentbench.core.groups import grouped
from agentbench.core.text import listed
from agentbench.results.metrics import INTERACTIVITY, PER_GPU, PERCENTS, TOTAL, TPOT, TTFT, Metric, Rate

Compare = Callable[[Side, Side], Pair]
# A rival's, against the leader. One that is ahead is better in some metric.
Standing = Literal["beaten", "level", "ahead", "unjudged"]

# Below this share of the prompt tokens, the host tier cannot be the cause of a gain.
_LEAST_HOST_SHARE = 0.005


def answer(contests: list[Contest], compare: Compare, *, twins: bool) -> list[str]:
    sentences: list[str] = []
    for group, same in grouped(contests, lambda contest: contest.group).items():
        # An arm with an invalid run wins nothing, even where --force shows its figures.
        sides = {c.conc: [side for side in c.sides if all(r.valid for r in side.results)] for c in same}
        sides = {conc: found for conc, found in sides.items() if len(found) > 1}
        outcomes = grouped(sides, lambda conc: _outcome(sides[conc], compare))  # noqa: B023
        wins_first = sorted(outcomes, key=lambda outcome: not outcome[0])
        said = [f"At concurrency {listed(outcomes[one])}, {one[1]}." for one in wins_first]
        said += [] if twins else _offload(sides, compare)
        origins = {result.origin for contest in same for result in contest.results} - {"real"}
        made_up = origins and f"simulated{', dry' * ('dry' in origins)} points"
        lead = " on ".join(filter(None, (group, made_up or "")))
        sentences += [f"For {lead}:"] if lead and said else []
        sentences += said
    return sentences


def _name(side: Side) -> str:
    """To say that "lmcache beats none" would be misread."""
    name = side.arm.name
    return "no offload" if name == "none" else re.sub(r"(?<!\S)none(?!\S)", "no-offload", name)


def _names(sides: list[Side]) -> str:
    return listed(map(_name, sides))


def _words(metrics: Sequence[Metric], pair: Pair) -> str:
    """A label alone, such as TPOT, speaks for all its rows. Where only some are meant, they are named."""
    words: list[str] = []
    for label, same in grouped(metrics, lambda metric: metric.label).items():
        whole = len(same) == sum(ratio.metric.label == label for ratio in pair.telling)
        words += [label] if whole else map(_row_name, same)
    return listed(words)


def _row_name(metric: Metric) -> str:
    if isinstance(metric, Rate):
        return metric.label if metric.per_gpu else f"{metric.tokens} {metric.label}"
    return f"{'median' if metric.key == 'p50' else metric.key} {metric.label}"


def _standing(pair: Pair) -> Standing:
    """Of the baseline, where the arm is the leader."""
    if pair.decided("worse"):
        return "ahead"
    return "beaten" if pair.decided("better") else "level" if pair.has_intervals else "unjudged"


def _promise(side: Side) -> float:
    """Only the order in which the arms are tried: with the likely winner first, few pairs are needed."""
    figures = side.results[0].figures
    rate, pace, wait = (metric.of(figures) or 1 for metric in (PER_GPU, INTERACTIVITY.at(90), TTFT.at(50)))
    return rate * pace / wait


def _outcome(sides: list[Side], compare: Compare) -> tuple[bool, str]:
    """Whether anything is decided, and the words. A winner beats each other arm, and is worse in nothing."""
    if len(measured := [side for side in sides if side.measured]) < 2:
        return True, "published results give no interval, so no arm can be said to win"
    leader, *others = sorted(measured, key=_promise, reverse=True)
    for side in others:
        leader = side if _standing(compare(leader, side)) == "beaten" else leader
    rivals = grouped((s for s in measured if s is not leader), lambda side: _standing(compare(side, leader)))
    beaten, level, ahead, unjudged = (rivals.get(standing, []) for standing in get_args(Standing))
    # Two arms that are both level with the leader may yet differ from each other.
    among = (compare(one, other) for one, other in combinations(level, 2))
    apart = [p if p.decided("better") else p.turned() for p in among if _standing(p) in ("beaten", "ahead")]
    ranking = _loose_ranking(leader, beaten, level, apart) if apart else None
    clauses = list(ranking or _ranking(leader, beaten, level, measured, compare))
    if trades := [compare(side, leader) for side in ahead]:
        is_trade = any(pair.decided("better") for pair in trades)
        clauses = [f"no arm wins: {_trades(trades)}"] if is_trade else [*clauses, _trades(trades)]
    if unjudged:
        clauses.append(f"there are too few calls to judge {_name(leader)} against {_names(unjudged)}")
    return bool(beaten or ahead or apart), "; ".join(clauses) + " (published results aside)" * (
        measured != sides
    )


def _ranking(
    leader: Side, beaten: list[Side], level: list[Side], sides: list[Side], compare: Compare
) -> Iterator[str]:
    leaders, rivals = _names([side for side in sides if side is leader or side in level]), len(sides) - 1
    if len(beaten) == rivals:
        pairs = [compare(side, leader) for side in beaten]
        common = [m for m in pairs[0].decided("better") if all(m in pair.decided("better") for pair in pairs)]
        widest = max(pairs, key=lambda pair: len(pair.telling))
        yield f"{_name(leader)} wins{f', in {_words(common, widest)}' if common else ''}"
    elif {_standing(compare(loser, side)) for side in level for loser in beaten} == {"beaten"}:
        losers = "the rest" if len(beaten) > 2 and len(beaten + level) == rivals else _names(beaten)
        yield f"{leaders} beat {losers}, and do not detectably differ from each other"
    else:
        if beaten:
            yield f"{_name(leader)} beats {_names(beaten)}"
        if level:
            between = "the arms" if len(level) == rivals > 2 else leaders
            yield f"there is no detectable difference between {between}"


def _loose_ranking(leader: Side, beaten: list[Side], level: list[Side], apart: list[Pair]) -> Iterator[str]:
    if beaten:
        yield f"{_name(leader)} beats {_names(beaten)}"
    for side, pairs in grouped(apart, lambda pair: pair.arm).items():
        if losers := [pair.baseline for pair in pairs if not pair.decided("worse")]:
            yield f"{_name(side)} beats {_names(losers)}"
        if trades := [pair for pair in pairs if pair.decided("worse")]:
            yield _trades(trades)
    yield f"{_name(leader)} does not detectably differ from {listed(map(_name, level), 'or')}"


def _trades(pairs: list[Pair]) -> str:
    """Rivals share a clause only where the same metrics are decided for each."""
    name, clauses = _name(pairs[0].arm), []
    alike = grouped(pairs, lambda pair: (pair.decided("better"), pair.decided("worse")))
    for (better, worse), same in alike.items():
        rivals = _names([pair.baseline for pair in same]) if len(same) < 3 else f"{len(same)} other arms"
        clause = f"better in {_words(better, same[0])}, and {rivals}" if better else f"worse than {rivals}"
        clauses.append(f"{name} is {clause} in {_words(worse, same[0])}")
    return "; ".join(clauses)


def _offload(sides: dict[int, list[Side]], compare: Compare) -> Iterator[str]:
    by_setup: dict[str, dict[int, list[Pair]]] = {}
    for conc, found in sorted(sides.items()):
        for setup, pair in offload_pairs(found, compare):
            by_setup.setdefault(setup, {}).setdefault(conc, []).append(pair)
    backends = {side.results[0].point.offload for found in sides.values() for side in found if side.measured}
    if not by_setup and len(backends) > 1:
        yield "Whether offload pays is not shown: that needs enough calls of the same setup without it."
    payoffs = {name: _payoff(pairs_at) for name, pairs_at in by_setup.items()}
    for (start, end), names in grouped(payoffs, lambda name: payoffs[name][:2]).items():
        offload = "Offload" if len(names) == len(payoffs) else f"Against {listed(names)}, offload"
        gains = "; ".join(filter(None, (payoffs[name][2] for name in names)))
        yield f"{offload} {start}{gains and f' ({gains})'}{end}."


def offload_pairs(sides: list[Side], compare: Compare) -> Iterator[tuple[str, Pair]]:
    """Each offloading arm against its setup without offload, after the name of that setup."""
    for side in sides:
        plain = _without_offload(side, sides)
        # Of several, it must beat the best.
        if plain and (pair := compare(max(plain, key=_promise), side)).has_intervals:
            yield _names(plain), pair


def _without_offload(side: Side, others: list[Side]) -> list[Side]:
    """Only an arm that differs from this one by offload alone can tell whether it pays."""
    if not (side.measured and side.results[0].point.offloads):
        return []
    plain = [s for s in others if s.results[0].point.offload == "none" and _setup(s) == _setup(side)]
    for same in map(attrgetter, ("point.variant", "point.key", "source")):
        plain = [s for s in plain if same(s.results[0]) == same(side.results[0])] or plain
    return plain


def _payoff(pairs_at: dict[int, list[Pair]]) -> tuple[str, str, str]:
    """Where it starts to pay, where it stops, and the gain at the start."""
    paying = {conc: best for conc, pairs in pairs_at.items() if (best := list(filter(pays, pairs)))}
    if not paying:
        return f"does not detectably pay at concurrency {listed(pairs_at)}", "", ""
    first = min(paying)
    later = [conc for conc in pairs_at if conc > first and conc not in paying]
    end = f", but not detectably at {listed(later)}" if later else ""
    if first == min(pairs_at):
        return f"already pays at concurrency {first}, the lowest compared", end, _gain(paying[first])
    below = max(conc for conc in pairs_at if conc < first)
    start = (
        f"starts to pay between concurrency {below} and {first}: undetected at {below}, it pays at {first}"
    )
    return start, end, _gain(paying[first])


def _setup(side: Side) -> object:
    labels = [value for name, value in side.arm.labels.items() if name not in ("offload", "variant")]
    return *labels, side.results[0].point.draft_tokens


def host_served(side: Side) -> bool:
    """Or may have, where no counter tells."""
    shares = [result.figures.cache.host_share for result in side.results]
    return any(share is None or share >= _LEAST_HOST_SHARE for share in shares)


def pays(pair: Pair) -> bool:
    """It may cost TPOT, since more requests then run at once."""
    verdicts = {ratio.verdict for ratio in pair.telling if ratio.metric not in map(TPOT.at, PERCENTS)}
    return host_served(pair.arm) and "better" in verdicts and "worse" not in verdicts


def _gain(pairs: list[Pair]) -> str:
    """Of one arm, and only in what is decided."""
    best = max(pairs, key=lambda pair: _promise(pair.arm))
    better = [ratio for ratio in best.telling if ratio.verdict == "better"]
    shown = [r for r in reversed(better) if r.metric in (TOTAL, PER_GPU, TTFT.at(50))] or better[:1]
    gains = (f"{r.ratio:.{2 if r.ratio > 0.1 else 3}f} times the {_row_name(r.metric)}" for r in shown)
    seen = all(result.figures.cache.host_share is not None for result in best.arm.results)
    return f"{best.arm.arm.name}: {listed(gains)}{'' if seen else ', though its host hits are unknown'}"
