"""Which results are one arm, what each arm is called, and which are held against which."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, get_args

from agentbench.core.errors import InputError, choices_hint
from agentbench.core.groups import grouped
from agentbench.core.point import Axis, Point, model_name
from agentbench.core.text import one_line
from agentbench.inputs.result import Result
from agentbench.inputs.settings import same_setting

Label = Callable[[Result], Any]
Words = tuple[Any, ...]  # a value for each of some labels


def _layout(point: Point) -> str | None:
    return "+".join(f"{w.count}x{w.layout or 'unknown'}" for w in point.workers if w.count) or point.layout


# Each is a word of an arm's name wherever the results differ in it.
_LABELS: dict[str, Label] = {
    "model": lambda r: model_name(r.point.model),
    "scenario": lambda r: f"{r.point.isl}/{r.point.osl}" if r.point.isl else r.point.scenario,
    "hardware": lambda r: r.point.runner and r.point.runner.removeprefix("cluster:"),
    "framework": lambda r: r.point.framework,
    "precision": lambda r: r.point.precision,
    "layout": lambda r: _layout(r.point),
    "offload": lambda r: f"{r.point.offload or 'unknown-offload'}{' lazy' * r.point.lazy_offload}",
    "dram_gb": lambda r: r.point.offloads and r.dram_gb and f"{r.dram_gb:g}GB",
    "dcp": lambda r: r.point.dcp and f"dcp{r.point.dcp}",
    "drafting": lambda r: "no-drafts" if r.point.spec_decoding == "none" else r.point.spec_decoding,
    "draft_tokens": lambda r: r.point.speculation and f"k{r.point.speculation.draft_tokens}",
    "variant": lambda r: r.point.variant,
    "origin": lambda r: r.origin if r.simulated else None,
    "records": lambda r: r.tool or ("published" if r.published else "predicted" if r.predicted else None),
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

    @property
    def measured(self) -> bool:
        """By us, so that its requests are known."""
        return bool(self.results[0].records)

    @property
    def is_ranked(self) -> bool:
        """Of a published result too little is known."""
        return not self.results[0].published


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

    def pairs(self) -> list[tuple[Side, Side]]:
        """Each arm after its baseline: of several, the one that it has most in common with."""

        def nearest(side: Side) -> Side:
            return max(self.baselines, key=lambda b: len(b.arm.labels.items() & side.arm.labels.items()))

        return [(nearest(side), side) for side in self.sides if self.baselines and side not in self.baselines]


def _varying(labels: list[dict[str, Any]]) -> list[str]:
    return [name for name in _LABELS if len({one[name] for one in labels}) > 1]


def find_arms(results: list[Result], *, as_repeats: bool = False) -> list[Arm]:
    # A budget or a draft length is a label only where a sweep varied it on purpose.
    unswept = set(get_args(Axis)).difference(*(result.point.swept for result in results))
    labels: dict[Result, Any] = {
        r: {name: None if name in unswept else of(r) or None for name, of in _LABELS.items()} for r in results
    }
    # A published point differs in much, which would make a long name for every arm of ours.
    ours, theirs = _varying([labels[r] for r in results if not r.published]), _varying(list(labels.values()))
    words = {r: tuple(labels[r][name] for name in (theirs if r.published else ours)) for r in results}
    arms: dict[str, Arm] = {}
    for said, same in grouped(results, _told_apart(words, as_repeats).__getitem__).items():
        name = one_line(" ".join(filter(None, said)) or labels[same[0]]["offload"])
        name += f" ({len(arms) + 1})" if name in arms else ""
        arms[name] = Arm(name, labels[same[0]], same)
    return list(arms.values())


def with_results(arms: list[Arm]) -> list[Arm]:
    """Without the points that a search left early, which bound a capacity and show nothing else."""
    kept = (Arm(arm.name, arm.labels, [r for r in arm.results if not r.left_early]) for arm in arms)
    return [arm for arm in kept if arm.results]


def _told_apart(words: dict[Result, Words], as_repeats: bool) -> dict[Result, Words]:
    """Adds words until the results that share a name and a concurrency are repeats of each other."""
    # A capacity is made of several concurrencies, which must then be of one setup.
    for label in (
        (_DETAILS[0], _DETAILS[2], *_PLACES[: not as_repeats]) if any(r.figures.slo for r in words) else ()
    ):
        mixed = {
            name for name, same in grouped(words, words.__getitem__).items() if len(set(map(label, same))) > 1
        }
        words.update({r: (*name, label(r) or None) for r, name in words.items() if name in mixed})
    for label in (*_DETAILS, *_PLACES):
        clashes = {
            name
            for (name, _), same in grouped(words, lambda r: (words[r], r.point.conc)).items()
            if not _are_repeats(same, as_repeats) and len({label(result) or None for result in same}) > 1
        }
        words.update({r: (*name, label(r) or None) for r, name in words.items() if name in clashes})
    return words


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
    twins, contests = _as_twins(arms, firsts, gating), list[Contest]()
    for key, group in (groups := twins or by_subject(arms)).items():
        for conc, sides in _sides_by_conc(group):
            baselines = [side for side in sides if side.arm in firsts] if chosen or twins else sides[:1]
            contests.append(Contest(group_title(key, groups), conc, sides, baselines))
    return contests, bool(twins)


def group_title(key: Words, keys: Iterable[Words]) -> str:
    return one_line(" ".join(word for i, word in enumerate(key) if word and any(k[i] != word for k in keys)))


def _sides_by_conc(arms: list[Arm]) -> list[tuple[int, list[Side]]]:
    conc = attrgetter("point.conc")
    sides = (Side(arm, same) for arm in arms for same in grouped(arm.results, conc).values())
    return sorted(grouped(sides, lambda side: conc(side.results[0])).items())


def _as_twins(arms: list[Arm], firsts: list[Arm], gating: bool) -> dict[Words, list[Arm]]:
    """Each of `firsts` with its twins. Empty where the runs have too few arms in common."""

    def each_has_one_first(groups: Iterable[list[Arm]]) -> bool:
        return all(sum(arm in firsts for arm in same) == 1 for same in groups)

    by_twin = _by_labels(arms, firsts, list(_LABELS))
    if gating and len(by_twin) > len(firsts) > 1:
        # The change under test may itself be a label, such as a variant, which then tells no twins apart.
        looser = _by_labels(arms, firsts, _varying([arm.labels for arm in firsts]))
        by_twin = looser if each_has_one_first(looser.values()) else by_twin
    twinned = [same for same in by_twin.values() if len(same) > 1]
    # Against the first arm alone, a gate would pass a backend that got slower but still beats no offload.
    enough = len(by_twin) > 1 and len(twinned) >= (1 if gating else 2)
    return by_twin if enough and each_has_one_first(twinned) else {}


def _by_labels(arms: list[Arm], firsts: list[Arm], names: list[str]) -> dict[Words, list[Arm]]:
    def labels(arm: Arm) -> Words:
        return tuple(arm.labels[name] for name in names)

    crowded = [key for key, same in grouped(firsts, labels).items() if len(same) > 1]
    return grouped(arms, lambda arm: (*labels(arm), arm.details if labels(arm) in crowded else None))


def by_subject(arms: list[Arm]) -> dict[Words, list[Arm]]:
    """A sweep of several models or scenarios holds several comparisons."""
    subjects = grouped(arms, lambda arm: (arm.labels["model"], arm.labels["scenario"]))
    sources = [source for same in subjects.values() for source in {arm.results[0].source for arm in same}]
    return {**subjects} if len(set(sources)) < len(sources) else {(): arms}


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
