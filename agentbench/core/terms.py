"""What a point is judged and priced by. None of it shapes a measurement, so it can be changed afterwards."""

from typing import Annotated

import msgspec

from agentbench.core.errors import Refusal

MAX_PRICE = 1e9
Price = Annotated[float, msgspec.Meta(ge=0, le=MAX_PRICE)]


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    slo: str | None = None  # as results/slo.py reads it
    gpu_hour_price: float | None = None
    dram_gb_hour_price: float | None = None

    def under(self, over: "Terms") -> "Terms":
        given = {name: value for name, value in msgspec.structs.asdict(over).items() if value is not None}
        return msgspec.structs.replace(self, **given)


NO_TERMS = Terms()


def check_prices(terms: Terms) -> None:
    if terms.dram_gb_hour_price is not None and terms.gpu_hour_price is None:
        raise Refusal(
            "A price for DRAM alone would pass for the whole cost. Give --gpu-hour-price too.",
            "dram-gb-hour-price",
        )
