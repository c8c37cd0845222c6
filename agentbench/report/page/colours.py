"""Each colour has one meaning over the whole page, so no chart chooses its own."""

from dataclasses import dataclass

from agentbench.compare.arms import Arm
from agentbench.core.groups import grouped

INK, GRID, WASH = "#1c2430", "#e8ebf0", "#f6f7f9"
BAD, BEST = "#c4162a", "rgba(0,105,76,.16)"  # the page's red and green
GPU, HOST, COMPUTED = "#332288", "#44aa99", "#c9b458"  # where prompt tokens came from
RUNNING, WAITING = "#b9aee4", "#882255"  # what a request is doing
# The first four are Okabe and Ito's, which colour-blind readers can tell apart.
_ARMS = "#0072b2", "#e69f00", "#cc79a7", "#56b4e9", "#8c5a2b", "#6b8e23"
_NO_OFFLOAD = "#7a8494"
_SYMBOLS = ("circle", "square", "diamond", "cross", "pentagon", "hexagon", "star")  # triangles mark misses
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")


@dataclass(frozen=True, slots=True)
class Look:
    colour: str
    dash: str
    symbol: str


def arm_looks(arms: list[Arm], kinds: list[Arm]) -> dict[Arm, Look]:
    """Arms of one kind, which is one arm over many nights, look alike."""
    kind_of = {result: kind for kind in kinds for result in kind.results}
    own = {arm: kind_of.get(arm.results[0], arm) for arm in arms}
    looks = _looks(list(dict.fromkeys(own.values())))
    return {arm: looks[kind] for arm, kind in own.items()}


def _looks(arms: list[Arm]) -> dict[Arm, Look]:
    """A backend has one colour, unless there is only one backend."""
    backends = grouped(arms, lambda arm: arm.labels["offload"])
    offloading = [name for name in backends if name != "none"]
    looks = {}
    for number, arm in enumerate(arms):
        backend = arm.labels["offload"]
        if len(backends) == 1:
            colour, dash = _ARMS[number % len(_ARMS)], number // len(_ARMS)
        else:
            colour = _NO_OFFLOAD if backend == "none" else _ARMS[offloading.index(backend) % len(_ARMS)]
            # With one arm for each backend, dashes keep a line in sight that lies under another.
            dash = backends[backend].index(arm) if len(backends) < len(arms) else max(0, number - 1)
        looks[arm] = Look(colour, _DASHES[dash % len(_DASHES)], _SYMBOLS[number % len(_SYMBOLS)])
    return looks
