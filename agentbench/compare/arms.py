"""Which results are one arm, what each arm is called, and which are held against which."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agentbench.core.errors import InputError, choices_hint
from agentbench.core.groups import grouped
from agentbench.core.point import model_name
from agentbench.core.text import one_line
from agentbench.inputs.result import Result
from agentbench.inputs.settings import same_setting

Label = Callable[[Result], Any]


def _layout(result: Result) -> str | None:
    p = result.point
    if p.workers:
        return "+".join(f"{w.count}x{w.layout or 'unknown'}" for w in p.workers if w.count)
    return p.layout


def _drafting(result: Result) -> str | None:
    return "no-drafts" if result.point.spec_decoding == "none" else result.point.spec_decoding


# Each is a word of an arm's name wherever the results differ in it.
_LABELS: dict[str, Label] = {
    "model": lambda r: model_name(r.point.model),
    "scenario": lambda r: f"{r.point.isl}/{r.point.osl}" if r.point.isl else r.point.scenario,
    "hardware": lambda r: r.point.runner and r.point.runner.removeprefix("cluster:"),
    "framework": lambda r: r.point.framework,
    "precision": lambda r: r.point.precision,
    "layout": _layout,
    "offload": lambda r: f"{r.point.offload or 'unknown-offload'}{' lazy' * r.point.lazy_offload}",
    "dcp": lambda r: r.point.dcp and f"dcp{r.point.dcp}",
    "drafting": _drafting,
    "variant": lambda r: r.point.variant,
    "origin": lambda r: r.origin if r.simulated else None,
    "records": lambda r: None if r.records else "published",
}
# These may change with the concurrency within one arm, so they name it only where two would else be one.
_DETAILS: tuple[Label, ...] = (
    lambda r: r.point.key,
    lambda r: r.point.speculation and f"k{r.point.speculation.draft_tokens}",
    lambda r: r.point.offloads and r.dram_gb and f"{r.dram_gb:g}GB",
    lambda r: r.point.model,
)
_PLACES: tuple[Label, ...] = (
    lambda r: r.source,
    lambda r: r.point.image,
    lambda r: r.sweep.name,
    lambda r: r.place,
)


@dataclass(frozen=True, slots=True, eq=False)
class Arm:
    name: str
    labels: dict[str, Any]
    results: list[Result]

    @property
    def details(self) -> str:
        return " ".join(filter(None, (label(self.results[0]) for label in _DETAILS[:-1])))


@dataclass(frozen=True, slots=True, eq=False)
class Side:
    """An arm at one concurrency: its repeats."""

    arm: Arm
    results: list[Result]


@dataclass(frozen=True, slots=True, eq=False)
class Contest:
    """The arms that can be held against each other at one concurrency."""

    group: str  # empty unless there are several
    conc: int
    sides: list[Side]
    baselines: list[Side]

    @property
    def results(self) -> list[Result]:
        return [result for side in self.sides for result in side.results]

    @property
    def valid_sides(self) -> list[Side]:
        kept = ((side, [result for result in side.results if result.valid]) for side in self.sides)
        return [side if valid == side.results else Side(side.arm, valid) for side, valid in kept if valid]

    def pairs(self) -> list[tuple[Side, Side]]:
        """Each arm after its baseline: of several, the one that it has most in common with."""

        def nearest(side: Side) -> Side:
            return max(self.baselines, key=lambda b: len(b.arm.labels.items() & side.arm.labels.items()))

        return [(nearest(side), side) for side in self.sides if self.baselines and side not in self.baselines]


def find_arms(results: list[Result], *, as_repeats: bool = False) -> list[Arm]:
    labels: dict[Result, dict[str, Any]] = {
        result: {name: label(result) or None for name, label in _LABELS.items()} for result in results
    }

    def varying(among: list[Result]) -> list[str]:
        return [name for name in _LABELS if len({labels[result][name] for result in among}) > 1]

    # A published point differs in much, which would make a long name for every arm of ours.
    measured = [result for result in results if result.records]
    ours, theirs = varying(measured), varying(results)
    words = {r: tuple(labels[r][name] for name in (ours if r.records else theirs)) for r in results}

    def slot(result: Result) -> tuple[tuple[Any, ...], int]:
        return words[result], result.point.conc

    for label in (*_DETAILS, *_PLACES):
        clashes = {
            name
            for (name, _), same in grouped(results, slot).items()
            if not _are_repeats(same, as_repeats) and len({label(result) or None for result in same}) > 1
        }
        words |= {r: (*words[r], label(r) or None) for r in results if words[r] in clashes}
    arms: dict[str, Arm] = {}
    for said, same in grouped(results, words.__getitem__).items():
        name = one_line(" ".join(filter(None, said)) or labels[same[0]]["offload"])
        name += f" ({len(arms) + 1})" if name in arms else ""
        arms[name] = Arm(name, labels[same[0]], same)
    return list(arms.values())


def _are_repeats(results: list[Result], across_runs: bool) -> bool:
    def one(label: Label) -> bool:
        return all(label(result) == label(results[0]) for result in results)

    def alike() -> bool:
        names = {(kind, name) for r in results for kind, settings in r.settings.items() for name in settings}
        return all(
            same_setting(name, {r.settings.get(kind, {}).get(name, "") for r in results})
            for kind, name in names
        )

    return (
        all(map(one, _DETAILS))
        and (one(lambda r: (r.source, r.sweep)) or (across_runs and alike()))
        and len({(result.sweep, result.point.repeat) for result in results}) == len(results)
    )


def find_contests(arms: list[Arm], baseline: str | None, *, gating: bool) -> tuple[list[Contest], bool]:
    """Also whether each arm meets only its twins: those of other runs that have its labels."""
    chosen = _named(arms, baseline) if baseline is not None else []
    firsts = chosen or [arm for arm in arms if arm.results[0].source == arms[0].results[0].source]
    by_twin = _twins(arms, firsts, list(_LABELS))
    if gating and len(firsts) > 1 and len(by_twin) > len(firsts):
        # The change under test may itself be a label, such as a variant, which then tells no twins apart.
        telling = [name for name in _LABELS if len({arm.labels[name] for arm in firsts}) > 1]
        looser = _twins(arms, firsts, telling)
        by_twin = (
            looser if all(sum(arm in firsts for arm in same) == 1 for same in looser.values()) else by_twin
        )
    twinned = [same for same in by_twin.values() if len(same) > 1]
    # Against the first arm alone, a gate would pass a backend that got slower but still beats no offload.
    twins = (
        len(by_twin) > 1
        and len(twinned) >= (1 if gating else 2)
        and all(sum(arm in firsts for arm in same) == 1 for same in twinned)
    )
    # A sweep of several models or scenarios holds several comparisons.
    mixed = any(
        len({_subject(arm) for arm in same}) > 1
        for same in grouped(arms, lambda arm: arm.results[0].source).values()
    )
    groups = by_twin if twins else grouped(arms, lambda arm: _subject(arm) if mixed else ())
    contests = []
    for key, group in groups.items():
        title = " ".join(word for i, word in enumerate(key) if word and any(k[i] != word for k in groups))
        by_conc = [grouped(arm.results, lambda result: result.point.conc) for arm in group]
        for conc in sorted({conc for found in by_conc for conc in found}):
            sides = [
                Side(arm, found[conc]) for arm, found in zip(group, by_conc, strict=True) if conc in found
            ]
            baselines = [side for side in sides if side.arm in firsts] if chosen or twins else sides[:1]
            contests.append(Contest(one_line(title), conc, sides, baselines))
    return contests, twins


def _twins(arms: list[Arm], firsts: list[Arm], names: list[str]) -> dict[tuple[Any, ...], list[Arm]]:
    def labels(arm: Arm) -> tuple[Any, ...]:
        return tuple(arm.labels[name] for name in names)

    crowded = [key for key, same in grouped(firsts, labels).items() if len(same) > 1]
    return grouped(arms, lambda arm: (*labels(arm), arm.details if labels(arm) in crowded else None))


def _subject(arm: Arm) -> tuple[Any, ...]:
    return arm.labels["model"], arm.labels["scenario"]


def _named(arms: list[Arm], typed: str) -> list[Arm]:
    """The arm of that name, or else all whose labels, RUN or folder have its words."""

    def plain(text: str) -> list[str]:
        return text.lower().replace("_", "-").replace(",", " ").split()

    def words(arm: Arm) -> set[str]:
        return set(plain(" ".join((arm.name, *filter(None, arm.labels.values())))))

    def is_at(result: Result) -> bool:
        path = typed.strip().rstrip("/")
        return any(path == name or path.endswith(f"/{name}") for name in (result.source, result.place))

    found = (
        [arm for arm in arms if plain(arm.name) == plain(typed)]
        or [arm for arm in arms if any(map(is_at, arm.results))]
        or [arm for arm in arms if plain(typed) and words(arm) >= set(plain(typed))]
    )
    if not found or len(found) == len(arms) > 1:
        hint = choices_hint(typed, (arm.name for arm in arms))
        raise InputError(f"--baseline {typed} names {'every' if found else 'no'} arm. {hint}")
    return found
