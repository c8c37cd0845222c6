"""Requests as columns of numbers. A point can have 50,000, and every figure goes through them all."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from agentbench.core.records import Request, Status

Floats = NDArray[np.float64]
Ids = NDArray[np.int64]
Mask = NDArray[np.bool_]

_STATUSES = {status: code for code, status in enumerate(get_args(Status))}


@dataclass(frozen=True, slots=True)
class Columns:
    """Each is the field of a request with that name. NaN is not observed."""

    status: Floats
    lane: Floats
    turn: Floats
    start_s: Floats
    end_s: Floats
    ttft_s: Floats
    e2e_s: Floats
    send_lag_s: Floats
    input_tokens: Floats
    output_tokens: Floats
    cached_tokens: Floats
    planned_input_tokens: Floats
    planned_output_tokens: Floats
    ideal_tokens: Floats
    first_tokens: Floats
    opens_silently: Floats
    untimed_s: Floats
    stall_s: Floats

    def where(self, chosen: Mask) -> "Columns":
        return Columns(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def having(self, *statuses: Status) -> Mask:
        return np.isin(self.status, [_STATUSES[status] for status in statuses])

    @property
    def has_usage(self) -> Mask:
        return ~np.isnan(self.input_tokens + self.output_tokens)

    @property
    def tpot_s(self) -> Floats:
        """Not of a reply that came all at once, which tells nothing of the pace."""
        later_tokens = self.output_tokens - np.fmax(self.first_tokens, 1)
        return _positive(self.e2e_s - self.ttft_s) / _positive(later_tokens)

    @property
    def token_s(self) -> Floats:
        """End to end, for each output token. Interactivity is its inverse."""
        return _positive(self.e2e_s) / _positive(self.output_tokens)

    @property
    def first_s(self) -> Floats:
        """Tokens without text (special ones, or held back by a parser) are known by the end at the latest."""
        return np.where(np.isnan(self.ttft_s), self.end_s, self.start_s + self.ttft_s)


def columns_of(requests: Collection[Request]) -> Columns:
    names = [field.name for field in fields(Columns)[1:]]
    table = np.array(list(map(attrgetter(*names), requests)), np.float64).reshape(-1, len(names))
    return Columns(floats(_STATUSES[request.status] for request in requests), *table.T.copy())


def floats(values: Iterable[float | None]) -> Floats:
    return np.array(list(values), np.float64)


def _positive(values: Floats) -> Floats:
    return np.where(values > 0, values, np.nan)
