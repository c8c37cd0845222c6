"""The DRAM budget and the draft length as axes of a sweep."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product

from msgspec import structs

from agentbench.core.point import Axis
from agentbench.sweep.choices import Choices
from agentbench.sweep.planned import Planned


def along_axes(choices: Choices, expand: Callable[[Choices], Iterable[Planned]]) -> Iterator[Planned]:
    """A point that an axis does not reach, such as one without offload, is planned once."""
    axes: dict[Axis, tuple[float, ...]] = {
        "dram_gb": choices.budgets_gb,
        "draft_tokens": choices.draft_lengths,
    }
    if not any(axes.values()):
        yield from expand(choices)
        return
    names = set()
    for length, budget_gb in product(
        choices.draft_lengths or (choices.drafting.draft_tokens,),
        choices.budgets_gb or (choices.grid.dram_gb,),
    ):
        grid, drafting = (
            replace(choices.grid, dram_gb=budget_gb),
            replace(choices.drafting, draft_tokens=length),
        )
        for one in expand(replace(choices, grid=grid, drafting=drafting)):
            swept = tuple(axis for axis, values in axes.items() if values and getattr(one.point, axis))
            point = structs.replace(one.point, swept=swept)
            if point.name not in names:
                yield replace(one, point=point)
            names.add(point.name)
