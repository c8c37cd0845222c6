"""Fits a profile's timing to measured points.

The engine model's step takes a fixed time, plus so much for each prompt token computed, each position
verified and each token of KV read. So any stretch of a request's life is a sum of those costs, and the
records tell how much of each there was.
"""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from agentbench.core.arguments import argument_count
from agentbench.core.errors import InputError
from agentbench.core.point import Point
from agentbench.results.columns import Columns, Floats
from agentbench.results.folder import Run
from agentbench.serving.capacity import engine_gpus
from agentbench.simulator.profile import Profile

COSTS = ("step_s", "prefill_token_s", "decode_token_s", "context_token_s", "intake_token_s")
_MOST_ROWS_A_POINT, _FEWEST_ROWS = 500, 5
# Costs that the records cannot tell apart stay in the profile's proportions, by a pull this weak.
_PULL = 0.02
_SMALLEST_COST_S = 1e-12


@dataclass(frozen=True, slots=True)
class Rows:
    """Stretches of time, and how much of each cost lies in each."""

    amounts: Floats
    took_s: Floats


@dataclass(frozen=True, slots=True)
class Fit:
    profile: Profile
    ttft_error: float | None  # the median, as a share. None: too few requests met an engine with no queue
    tpot_error: float | None


def rows_of(run: Run, acceptance_length: float | None, profile: Profile) -> tuple[Rows, Rows]:
    """Of first tokens, and of the rest of the replies."""
    point, sent = run.manifest.point, run.measured_columns
    sent = sent.where(sent.has_usage & (sent.ttft_s > 0) & ~np.isnan(sent.e2e_s))
    engines = [sent.where(sent.lane % point.engines == engine) for engine in range(point.engines)]
    parts = [_engine_rows(one, point, acceptance_length or 1.0, profile) for one in engines if one.lane.size]
    first, rest = (joined([part[kind] for part in parts], _MOST_ROWS_A_POINT) for kind in (0, 1))
    return first, rest


def joined(parts: list[Rows], most: int | None = None) -> Rows:
    amounts = np.concatenate([np.empty((0, len(COSTS))), *(part.amounts for part in parts)])
    took_s = np.concatenate([np.empty(0), *(part.took_s for part in parts)])
    step = max(1, -(-len(took_s) // most)) if most else 1
    return Rows(amounts[::step], took_s[::step])


def _engine_rows(sent: Columns, point: Point, length: float, profile: Profile) -> tuple[Rows, Rows]:
    order = np.argsort(sent.first_s)
    start_s, first_s, last_s = (t[order] for t in (sent.start_s, sent.first_s, sent.start_s + sent.e2e_s))
    prompt, output, cached = (n[order] for n in (sent.input_tokens, sent.output_tokens, sent.cached_tokens))
    steps, told = np.ceil((output - 1) / length), ~np.isnan(cached)
    gpus = engine_gpus(point)
    computed = np.where(told, prompt - cached, 0) * profile.tp / gpus
    positions = steps * (1 + (point.speculation.draft_tokens if point.speculation else 0)) * profile.tp / gpus
    reads = steps * (prompt + output / 2) / profile.shards(gpus, point.dcp or 1)
    # Prompts are computed in their order, so none begins before the last one's first token.
    earlier_s = np.concatenate([[-np.inf], first_s[:-1]])
    prefill_s = np.maximum(start_s, earlier_s)

    def within(begin_s: Floats, end_s: Floats, amounts: Floats, from_s: Floats, to_s: Floats) -> Floats:
        """Of amounts that are each spread evenly over a span, how much falls between these times."""
        spans_s = np.maximum(to_s - from_s, 1e-6)
        times_s = np.concatenate([to_s - spans_s, to_s])
        edges = np.argsort(times_s)
        rates = np.concatenate([amounts / spans_s, -amounts / spans_s])[edges].cumsum()
        totals = np.concatenate([[0], (rates[:-1] * np.diff(times_s[edges])).cumsum()])
        return np.asarray(
            np.maximum(
                np.interp(end_s, times_s[edges], totals) - np.interp(begin_s, times_s[edges], totals), 0
            )
        )

    def decoding(begin_s: Floats, end_s: Floats) -> list[Floats]:
        return [within(begin_s, end_s, amounts, first_s, last_s) for amounts in (positions, reads)]

    prefilled = within(first_s, last_s, computed, prefill_s, first_s)
    rest = np.column_stack([steps, prefilled, *decoding(first_s, last_s), np.zeros_like(steps)])
    batch_tokens = argument_count(point.engine_args, "--max-num-batched-tokens") or profile.max_batched_tokens
    running = np.searchsorted(first_s, start_s) - np.searchsorted(np.sort(last_s), start_s)
    own_steps = np.ceil(computed * gpus / profile.tp / batch_tokens) + 0.5 * (running > 0)
    first = np.column_stack([own_steps, computed, *decoding(start_s, first_s), prompt])
    has_room = running < (argument_count(point.engine_args, "--max-num-seqs") or profile.max_num_seqs)
    unqueued, paced = told & (earlier_s <= start_s) & has_room, (steps > 0) & (last_s > first_s)
    return Rows(first[unqueued], (first_s - start_s)[unqueued]), Rows(rest[paced], (last_s - first_s)[paced])


def fit(profile: Profile, first: Rows, rest: Rows) -> Fit:
    from scipy.optimize import least_squares

    kinds = [rows if len(rows.took_s) >= _FEWEST_ROWS else None for rows in (first, rest)]
    if not any(kinds):
        raise InputError("--calibrate found too few timed requests with token counts. Give a longer run.")
    both = joined([rows for rows in kinds if rows])
    usual = np.array([getattr(profile, name) for name in COSTS])
    usual = np.where(usual > 0, usual, np.maximum(profile.prefill_token_s / 100, _SMALLEST_COST_S))
    usual *= np.median(both.took_s / (both.amounts @ usual))

    def errors(rows: Rows, logs: Floats) -> Floats:
        return np.asarray(np.log(rows.amounts @ (usual * np.exp(logs)) / rows.took_s))

    def residuals(logs: Floats) -> Floats:
        return np.concatenate([errors(both, logs), _PULL * logs])

    # A wait for KV room is in no row, and a robust loss lets such requests count for little.
    logs = least_squares(residuals, np.zeros(len(COSTS)), loss="cauchy", f_scale=0.1, bounds=(-12, 12)).x
    costs = {
        name: min(1e3, float(f"{cost:.3g}")) for name, cost in zip(COSTS, usual * np.exp(logs), strict=True)
    }
    costs["step_s"] = max(1e-4, costs["step_s"])
    misses = (rows and float(np.expm1(np.median(abs(errors(rows, logs))))) for rows in kinds)
    return Fit(replace(profile, **costs), *(miss if isinstance(miss, float) else None for miss in misses))
