"""The plain sentences: which arm wins where, and from which concurrency offload pays."""

import re
from collections.abc import Callable, Iterator

from agentbench.report.compare.arms import Contest, Side, grouped
from agentbench.report.compare.ratios import PER_GPU, Pair, Verdict
from agentbench.report.text import listed

Compare = Callable[[Side, Side], Pair]

_WORDS = {
    "ttft_s": "TTFT",
    "tpot_s": "TPOT",
    "interactivity_tps": "interactivity",
    "throughput": "throughput",
}
# Below this share of the prompt tokens, the host tier cannot be the cause of a gain.
_LEAST_HOST_SHARE = 0.005


def answer(contests: list[Contest], compare: Compare, *, twins: bool) -> list[str]:
    sentences: list[str] = []
    for group, same in grouped(contests, lambda contest: contest.group).items():
        # An invalid point wins nothing, even where --force shows its figures.
        sides = {c.conc: [side for side in c.sides if all(r.valid for r in side.results)] for c in same}
        sides = {conc: found for conc, found in sides.items() if len(found) > 1}
        outcomes = grouped(sides, lambda conc: _outcome(sides[conc], compare))  # noqa: B023
        wins_first = sorted(outcomes, key=lambda outcome: outcome.startswith("there "))
        said = [" ".join(f"At concurrency {listed(outcomes[one])}, {one}." for one in wins_first)]
        said += [] if twins else [" ".join(_offload(sides, compare))]
        simulated = any(result.simulated for contest in same for result in contest.results)
        lead = ", ".join(filter(None, (group, "simulated" * simulated)))
        sentences += (f"{lead and f'[{lead}] '}{sentence}" for sentence in said if sentence)
    return sentences


def _name(side: Side) -> str:
    """To say that "lmcache beats none" would be misread."""
    return re.sub(r"(?<!\S)none(?!\S)", "no offload", side.arm.name)


def _having(pair: Pair, verdict: Verdict) -> list[str]:
    return list(dict.fromkeys(_WORDS[r.metric.split(".")[0]] for r in pair.telling if r.verdict == verdict))


def _beats(pair: Pair) -> bool:
    return bool(_having(pair, "better")) and not _having(pair, "worse")


def _promise(side: Side) -> float:
    """Only the order in which the arms are tried: with the likely winner first, few pairs are needed."""
    figure = side.results[0].figure
    return (figure(PER_GPU) or 1) * (figure("interactivity_tps.p90") or 1) / (figure("ttft_s.p50") or 1)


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
    name, clauses = _name(leader), []
    if len(beaten) == len(against):
        gains = dict.fromkeys(word for pair in against.values() for word in _having(pair, "better"))
        common = [word for word in gains if all(word in _having(pair, "better") for pair in against.values())]
        clauses.append(f"{name} wins{f', in {listed(common)}' if common else ''}")
    elif len(level) == len(against):
        clauses.append(f"there is no detectable difference between {_in_order(measured, [name, *level])}")
    else:
        clauses += [f"{name} beats {listed(beaten)}"] if beaten else []
        if level:
            clauses.append(f"there is no detectable difference between {_in_order(measured, [name, *level])}")
        for other in trading:
            better, worse = (_having(against[other], verdict) for verdict in ("better", "worse"))
            gain = f"better than {other} in {listed(better)} but worse" if better else f"worse than {other}"
            clauses.append(f"{name} is {gain} in {listed(worse)}")
        clauses += [f"there are too few calls to judge {name} against {listed(untold)}"] if untold else []
        # Say it of all the leaders where it holds for all, or the first would seem to be the best.
        by_name = {_name(side): side for side in measured}
        if beaten and level and all(_beats(compare(by_name[b], by_name[a])) for a in level for b in beaten):
            leaders = _in_order(measured, [name, *level])
            clauses[:2] = [f"{leaders} beat {listed(beaten)}, with no detectable difference between them"]
    apart = " (published results aside)" if len(measured) < len(sides) else ""
    return "; ".join(clauses) + apart


def _in_order(sides: list[Side], names: list[str]) -> str:
    return listed(_name(side) for side in sides if _name(side) in names)


def _offload(sides: dict[int, list[Side]], compare: Compare) -> Iterator[str]:
    """Only an arm that differs from another by offload alone can tell."""
    by_setup: dict[str, dict[int, list[Pair]]] = {}
    for conc, found in sorted(sides.items()):
        for same in grouped((side for side in found if side.results[0].records), _setup).values():
            plain = next((side for side in same if side.results[0].point.offload == "none"), None)
            pairs = [compare(plain, side) for side in same if plain and side.results[0].offloads]
            if plain and (pairs := [pair for pair in pairs if any(ratio.interval for ratio in pair.ratios)]):
                by_setup.setdefault(_name(plain), {})[conc] = pairs
    if not by_setup and any(
        s.results[0].offloads and s.results[0].records for f in sides.values() for s in f
    ):
        yield "Whether offload pays is not shown: that needs enough calls of the same setup without it."
    for plain_name, pairs_at in by_setup.items():
        offload = "Offload" if len(by_setup) == 1 else f"Against {plain_name}, offload"
        paying = {conc: best for conc, pairs in pairs_at.items() if (best := list(filter(_pays, pairs)))}
        if not paying:
            yield f"{offload} does not detectably pay at concurrency {listed(pairs_at)}."
            continue
        first = min(paying)
        start = f"starts to pay at concurrency {first}"
        start = (
            f"already pays at concurrency {first}, the lowest compared" if first == min(pairs_at) else start
        )
        later = [conc for conc in pairs_at if conc > first and conc not in paying]
        end = f", but not detectably at {listed(later)}" if later else ""
        yield f"{offload} {start} ({_gain(paying[first])}){end}."


def _setup(side: Side) -> object:
    labels = [value for name, value in side.arm.labels.items() if name not in ("offload", "variant")]
    return *labels, side.results[0].summary["point"]["draft_tokens"]


def _pays(pair: Pair) -> bool:
    """It may cost TPOT, since more requests then run at once."""
    shares = [result.figure("cache.host_share") for result in pair.arm.results]
    served = any(share is None or share >= _LEAST_HOST_SHARE for share in shares)
    gains, losses = (set(_having(pair, verdict)) - {"TPOT"} for verdict in ("better", "worse"))
    return served and bool(gains) and not losses


def _gain(pairs: list[Pair]) -> str:
    """Of one arm, and only in what is decided."""
    named = {"throughput.total_tps": "throughput", PER_GPU: "throughput", "ttft_s.p50": "median TTFT"}
    better = [ratio for ratio in pairs[0].telling if ratio.verdict == "better"]
    shown = [ratio for ratio in reversed(better) if ratio.metric in named] or better[:1]
    gains = (f"{ratio.ratio:#.3g} times the {named.get(ratio.metric, ratio.metric)}" for ratio in shown)
    return f"{pairs[0].arm.arm.name}: {listed(gains)}"
