"""A point with all else that it takes to run it, and the place in a config that asked for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from agentbench.core.errors import InputError, Keys, Placed, Refusal
from agentbench.core.point import Point, RequestOptions
from agentbench.core.scenario import Scenario
from agentbench.core.terms import NO_TERMS, Terms
from agentbench.sweep.request import overlaid

Locate = Callable[[Keys], str]  # `file:line: `, or nothing for a point from flags


@dataclass(frozen=True, slots=True, kw_only=True)
class Stated:
    """What the user knows of a point's machine. It shapes predictions and warnings, and no launch."""

    profile: str | None = None
    model_config: str | None = None
    gpu: str | None = None
    gpu_tokens: int | None = None  # for each engine
    host_tokens: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Planned:
    point: Point
    scenario: Scenario
    locate: Locate = lambda _: ""
    reason: str | None = None  # why it can be listed but not launched
    refusal: Placed | None = (
        None  # the point has only the settings that were sound. Raised, except in a review
    )
    has_recipe: bool = True  # False for an entry of InferenceX's, whose recipe is a script elsewhere
    from_recipe: bool = False  # of InferenceX's, so that what we cannot launch is no mistake of the user's
    notes: tuple[str, ...] = ()
    load_s: float | None = None  # the config's own estimates
    warmup_s: float | None = None
    stated: Stated = field(default_factory=Stated)
    terms: Terms = NO_TERMS
    # The same arm at another concurrency, where a config's row or expressions may then give other settings.
    expand_at: "Callable[[int], Planned] | None" = field(default=None, compare=False)
    position: int = 0  # in the order in which the sweep runs


def replaying(scenario: Scenario, points: list[Point], flags: RequestOptions) -> list[Planned]:
    request = overlaid(RequestOptions(), flags)
    labels = {"scenario": scenario.name, "isl": scenario.isl, "osl": scenario.osl}
    return [Planned(point=replace(point, **labels, request=request), scenario=scenario) for point in points]


@contextmanager
def located(locate: Locate, *keys: str) -> Iterator[None]:
    """Puts the file and line before a refusal: those of its own keys, or else of these."""
    try:
        yield
    except InputError as error:
        first, *others = (
            Placed(locate(one.keys if isinstance(one, Refusal) else keys), one)
            for one in (error, *error.others)
        )
        first.others, first.is_cut = tuple(others), error.is_cut
        raise first from None
