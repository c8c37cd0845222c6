"""A finding of a review with its place, and the guard that makes a rule without evidence unknown."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from agentbench.compliance.acceptance import unworkable
from agentbench.core.findings import Finding, Level, finding
from agentbench.engines import READERS
from agentbench.engines.engine import Unworkable
from agentbench.inferencex.checkout import Checkout
from agentbench.inferencex.outcome import Started
from agentbench.inferencex.workflow import is_conc
from agentbench.shell.command import EngineCommand, Unreadable, parse_launch
from agentbench.shell.unknown import Place, place_of
from agentbench.sweep.golden import Drafting
from agentbench.sweep.rows import ConfigRow

SPECULATION = r"(?i)accept|SIMULATE_ACC_LEN|speculative.config|max_draft_len|speculative.algo|--method"


class Topic(NamedTuple):
    words: str
    unknown_code: str = "launch-unknown"


ACCEPTANCE, HOST_MEMORY = Topic("acceptance", "acceptance-unknown"), Topic("host memory", "dram-unknown")


@dataclass(frozen=True, slots=True)
class Found:
    finding: Finding
    place: Place
    by_conc: bool = False  # whether knowing the concurrency could settle it
    topic: Topic | None = None
    gist: tuple[str, ...] | None = None  # what it is about, where its message says more or less
    alike: tuple[Place, ...] = ()  # all that it stands for, if only the first is shown


def found_at(place: Place, code: str, level: Level, seen: str, remedy: str | None = None) -> Found:
    return Found(finding(code, level, seen, remedy), place)


@dataclass(frozen=True, slots=True)
class Subject:
    checkout: Checkout
    row: ConfigRow
    asked: Drafting
    accuracy: bool

    def at(self, place: Place | None) -> Place:
        return place if place and place[1] else self.checkout.place(self.row)


_Rule = Callable[[Subject, Started, EngineCommand], Iterator[Found]]


def guarded(subject: Subject, started: Started, topic: Topic, rule: _Rule) -> Iterator[Found]:
    """A rule that lacks its evidence is unknown. So is an error in a launch that may never happen."""
    try:
        found = list(rule(subject, started, command_of(started)))
    except Unreadable as why:
        found = [undecided(subject, topic, str(why), why.cause, started.locate(""))]
    except Unworkable as why:
        found = [Found(unworkable(why).findings[0], started.locate(SPECULATION))]
    for one in found:
        if started.condition and one.finding.level == "error":
            maybe = f"a launch that depends on this line has {one.finding.code}"
            one = undecided(subject, topic, maybe, started.condition, one.place)
        yield replace(one, topic=topic)


def command_of(started: Started) -> EngineCommand:
    launch = parse_launch(started.engine, started.words, started.env)
    if not READERS[started.engine].settings_flags and launch.has("--config"):
        raise Unreadable("its --config file cannot be read")
    return replace(launch, settings=started.settings, sidecars=started.sidecars, store=started.store)


def undecided(subject: Subject, topic: Topic, why: str, cause: str | None, otherwise: Place) -> Found:
    seen = f"Its {topic.words} cannot be worked out{' in the accuracy run' * subject.accuracy}: {why}."
    place = subject.at(place_of(cause) or otherwise) if cause else otherwise
    unknown = finding(topic.unknown_code, "unknown", seen, "Read that line, or check the run's log.")
    return Found(unknown, place, is_conc(cause), gist=(topic.words, why))


def contradiction(subject: Subject, label: str, fact: str, place: Place) -> Found:
    run = "its accuracy run" if subject.accuracy else "its launch"
    seen = f"The row has {label}, but {run} {fact}."
    remedy = "Correct the row, or the launch."
    return Found(finding("label-contradicted", "error", seen, remedy), place, gist=(label, fact))
