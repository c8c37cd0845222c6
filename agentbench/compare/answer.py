"""The plain sentences: which arm wins where, and from which concurrency offload pays."""

import re
from collections.abc import Callable, Iterator
from operator import attrgetter

from agentbench.compare.arms import Contest, Side
from agentbench.compare.ratios import Pair, Verdict
from agentbench.core.groups import grouped
from agentbench.core.text import listed
from agentbench.results.metrics import INTERACTIVITY, PER_GPU, PERCENTS, TOTAL, TPOT, TTFT

Compare = Callable[[Side, Side], Pair]

# Below this share of the prompt tokens, the host tier cannot be the cause of a gain.
_LEAST_HOST_SHARE = 0.005


def answer(contests: list[Contest], compare: Compare, *, twins: bool) -> list[str]:
    sentences: list[str] = []
    for group, same in grouped(contests, lambda contest: contest.group).items():
        # An invalid point wins nothing, even where --force shows its figures.
        sides = {contest.conc: contest.valid_sides for contest in same}
        sides = {conc: found for conc, found in sides.items() if len(found) > 1}
        outcomes = grouped(sides, lambda conc: _outcome(sides[conc], compare))  # noqa: B023
        wins_first = sorted(outcomes, key=lambda outcome: outcome.startswith("there "))
        said = [f"At concurrency {listed(outcomes[one])}, {one}." for one in wins_first]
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


def _having(pair: Pair, verdict: Verdict) -> list[str]:
    return list(dict.fromkeys(ratio.metric.label for ratio in pair.telling if ratio.verdict == verdict))


def _beats(pair: Pair) -> bool:
    return bool(_having(pair, "better")) and not _having(pair, "worse")


def _promise(side: Side) -> float:
    """Only the order in which the arms are tried: with the likely winner first, few pairs are needed."""
    rate, pace, wait = (
        m.of(side.results[0].figures) or 1 for m in (PER_GPU, INTERACTIVITY.at(90), TTFT.at(50))
    )
    return rate * pace / wait


def _outcome(sides: list[Side], compare: Compare) -> str:
    """To win is to be better than each other arm in some metric, and worse in none."""
    if not (measured := [side for side in sides if side.results[0].records])[1:]:
        return "published results give no interval, so no arm can be said to win"
    leader, *others = sorted(measured, key=_promise, reverse=True)
    for side in others:
        leader = side if _beats(compare(leader, side)) else leader
    against = {_name(side): compare(side, leader) for side in measured if side is not leader}
    beaten = [name for name, pair in against.items() if _beats(pair)]
    trading = [name for name, pair in against.items() if _having(pair, "worse")]
    untold = [name for name, pair in against.items() if not any(ratio.interval for ratio in pair.ratios)]
    level = [name for name in against if name not in beaten + trading + untold]
    name, by_name, clauses = _name(leader), {_name(side): side for side in measured}, []
    leaders = _in_order(measured, [name, *level])
    losers = "the rest" if len(beaten) > 2 and not trading + untold else beaten and listed(beaten)
    if len(beaten) == len(against):
        gains = [_having(pair, "better") for pair in against.values()]
        common = [word for word in gains[0] if all(word in words for words in gains)]
        clauses.append(f"{name} wins{f', in {listed(common)}' if common else ''}")
    elif beaten and level and all(_beats(compare(by_name[b], by_name[a])) for a in level for b in beaten):
        clauses.append(f"{leaders} beat {losers}, and do not detectably differ from each other")
    else:
        clauses += [f"{name} beats {listed(beaten)}"] if beaten else []
        between = "the arms" if len(level) == len(against) > 2 else leaders
        clauses += [f"there is no detectable difference between {between}"] if level else []
    if trading:
        trades = _trades(name, {rival: against[rival] for rival in trading})
        is_trade = any(_having(against[rival], "better") for rival in trading)
        clauses = [f"no arm wins: {trades}"] if is_trade else [*clauses, trades]
    clauses += [f"there are too few calls to judge {name} against {listed(untold)}"] if untold else []
    return "; ".join(clauses) + " (published results aside)" * (len(measured) < len(sides))


def _trades(name: str, against: dict[str, Pair]) -> str:
    """Rivals share a clause only where the same metrics are decided for each."""

    def decided(rival: str) -> tuple[str, ...]:
        both = (_having(against[rival], "better"), _having(against[rival], "worse"))
        return tuple(listed(words) if words else "" for words in both)

    clauses = []
    for (better, worse), same in grouped(against, decided).items():
        rivals = listed(same) if len(same) < 3 else f"{len(same)} other arms"
        trade = f"{name} is better in {better}, and {rivals} in {worse}"
        clauses.append(trade if better else f"{name} is worse than {rivals} in {worse}")
    return "; ".join(clauses)


def _in_order(sides: list[Side], names: list[str]) -> str:
    return listed(_name(side) for side in sides if _name(side) in names)


def _offload(sides: dict[int, list[Side]], compare: Compare) -> Iterator[str]:
    """Only an arm that differs from another by offload alone can tell."""
    by_setup: dict[str, dict[int, list[Pair]]] = {}
    for conc, found in sorted(sides.items()):
        measured = [side for side in found if side.results[0].records]
        for side in (side for side in measured if side.results[0].point.offloads):
            plain = [
                s for s in measured if s.results[0].point.offload == "none" and _setup(s) == _setup(side)
            ]
            for same in map(attrgetter, ("point.variant", "point.key", "source")):
                plain = [s for s in plain if same(s.results[0]) == same(side.results[0])] or plain
            # Of several, it must beat the best.
            pair = compare(max(plain, key=_promise), side) if plain else None
            if pair and any(ratio.interval for ratio in pair.ratios):
                by_setup.setdefault(listed(map(_name, plain)), {}).setdefault(conc, []).append(pair)
    backends = {
        side.results[0].point.offload for found in sides.values() for side in found if side.results[0].records
    }
    if not by_setup and len(backends) > 1:
        yield "Whether offload pays is not shown: that needs enough calls of the same setup without it."
    courses = {name: _course(pairs_at) for name, pairs_at in by_setup.items()}
    for (start, end), names in grouped(courses, lambda name: courses[name][:2]).items():
        offload = "Offload" if len(names) == len(courses) else f"Against {listed(names)}, offload"
        gains = "; ".join(filter(None, (courses[name][2] for name in names)))
        yield f"{offload} {start}{gains and f' ({gains})'}{end}."


def _course(pairs_at: dict[int, list[Pair]]) -> tuple[str, str, str]:
    """Where it starts to pay, where it stops, and the gain at the start."""
    paying = {conc: best for conc, pairs in pairs_at.items() if (best := list(filter(_pays, pairs)))}
    if not paying:
        return f"does not detectably pay at concurrency {listed(pairs_at)}", "", ""
    first = min(paying)
    later = [conc for conc in pairs_at if conc > first and conc not in paying]
    end = f", but not detectably at {listed(later)}" if later else ""
    if first == min(pairs_at):
        return f"already pays at concurrency {first}, the lowest compared", end, _gain(paying[first])
    return f"starts to pay at concurrency {first}", end, _gain(paying[first])


def _setup(side: Side) -> object:
    labels = [value for name, value in side.arm.labels.items() if name not in ("offload", "variant")]
    return *labels, side.results[0].point.draft_tokens


def _pays(pair: Pair) -> bool:
    """It may cost TPOT, since more requests then run at once."""
    shares = [result.figures.cache.host_share for result in pair.arm.results]
    served = any(share is None or share >= _LEAST_HOST_SHARE for share in shares)
    verdicts = {ratio.verdict for ratio in pair.telling if ratio.metric not in map(TPOT.at, PERCENTS)}
    return served and "better" in verdicts and "worse" not in verdicts


def _gain(pairs: list[Pair]) -> str:
    """Of one arm, and only in what is decided."""
    named = {TOTAL: TOTAL.label, PER_GPU: PER_GPU.label, TTFT.at(50): f"median {TTFT.label}"}
    best = max(pairs, key=lambda pair: _promise(pair.arm))
    better = [ratio for ratio in best.telling if ratio.verdict == "better"]
    shown = [ratio for ratio in reversed(better) if ratio.metric in named] or better[:1]
    gains = (
        f"{r.ratio:.{2 if r.ratio > 0.1 else 3}f} times the {named.get(r.metric, r.metric.name)}"
        for r in shown
    )
    seen = all(result.figures.cache.host_share is not None for result in best.arm.results)
    return f"{best.arm.arm.name}: {listed(gains)}{'' if seen else ', though its host hits are unknown'}"
