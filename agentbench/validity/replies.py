"""Rules for whether the replies were the work that was asked for, and came as they were made."""

from collections.abc import Iterator

import numpy as np

from agentbench.core.findings import Finding, finding
from agentbench.results.columns import Columns, Mask
from agentbench.results.folder import Run
from agentbench.results.summary import Figures
from agentbench.validity.damage import MOST_DAMAGE, level_of, shift

_DRIFT_SHARE = 0.02
# What a chat template may add: a preamble of its own, and the marks of each turn's messages.
_TEMPLATE_TOKENS, _TURN_TOKENS = 300, 20
# Without the server's tokenizer, a prompt's size is known only to within this factor.
_ESTIMATE_FACTOR = 2
# The first text may come after a few tokens that have none. One, which opens the thinking, is always allowed.
_OPENING_TOKENS = 4
# Of max-loop-lag-s, so 15 ms. By so much any busy process is late, and then handles several chunks at once.
_JITTER_SHARE = 0.6
_SILENT_SHARE, _SILENT_FLOOR_S = 0.05, 0.05


def check_lengths(run: Run, figures: Figures) -> Iterator[Finding]:
    done, total = run.completed_columns, len(run.measured)
    if missing := (~done.has_usage).sum():
        seen = f"{missing} of {total} replies gave no token counts, so throughput is unknown."
        yield finding("usage-missing", "unknown", seen)
    told = done.where(done.has_usage)
    asked, got = told.planned_output_tokens, told.output_tokens
    if short := figures.requests["short"]:
        lacking = np.maximum(asked - got, 0).sum() / max(1, asked.sum())
        seen = f"{short} of {total} replies were shorter than asked, by {lacking:.1%} of all the output."
        yield finding("requests-short", level_of(lacking), seen)
    # Some engines keep all that the last step has accepted.
    beyond = np.where(got > asked + (run.manifest.point.draft_tokens or 0), got - asked, 0)
    if long := np.count_nonzero(beyond):
        surplus = beyond.sum() / asked.sum()
        seen = f"{long} of {total} replies count more tokens than asked, by {surplus:.1%} of all the output."
        # If only the count is wrong, so is TPOT.
        damage = max(surplus, shift(told.tpot_s, told.tpot_s * (got / (got - beyond))))
        yield finding("requests-long", level_of(damage), seen)


def check_prompts(run: Run, figures: Figures) -> Iterator[Finding]:
    done = run.completed_columns.where(run.completed_columns.has_usage)
    planned, counted = done.planned_input_tokens, done.input_tokens
    factor = _ESTIMATE_FACTOR if run.manifest.text_measured is False else 1
    fewer = np.maximum(planned / factor - counted, 0).sum()
    more = np.maximum(counted - planned * factor - _TEMPLATE_TOKENS - _TURN_TOKENS * done.turn, 0).sum()
    drift = figures.tokens.input_drift or 0.0
    way = "more" if drift > 0 else "fewer"
    seen = f"The server counted {abs(drift):.1%} {way} prompt tokens than planned."
    if fewer + more > MOST_DAMAGE * planned.sum():
        cause = "adds to the prompts" if more > fewer else "cuts them, or leaves cached ones out of its usage"
        yield finding("token-drift", "error", seen, f"No chat template explains that. See what {cause}.")
    elif abs(drift) > _DRIFT_SHARE:
        remedy = "The server's tokenizer may cut the text otherwise than planned."
        yield finding("token-drift", "warning", seen, None if drift > 0 and factor == 1 else remedy)


def check_streaming(run: Run, _: Figures) -> Iterator[Finding]:
    """TPOT allows for the tokens that came with the first text. TTFT has the time that they took."""
    done = run.completed_columns
    # A record without first_tokens still shows a reply that came all at once.
    first = np.where(done.e2e_s == done.ttft_s, done.output_tokens, done.first_tokens)
    free = np.where(done.opens_silently == 0, 2, _OPENING_TOKENS) + (run.manifest.point.draft_tokens or 0)
    # Of a reply that came all at once, the first token may have been ready at any time.
    held_s = np.fmin((first - 1) * done.tpot_s, done.ttft_s)
    jitter_s = _JITTER_SHARE * run.manifest.scenario.max_loop_lag_s
    if not (held := (first > free) & (done.output_tokens > _OPENING_TOKENS) & (held_s > jitter_s)).any():
        return
    damage = shift(done.ttft_s, done.ttft_s - np.where(held, held_s, 0))
    if damage > MOST_DAMAGE or held.mean() > _SILENT_SHARE:
        share = np.median(first[held] / done.output_tokens[held])
        seen = f"In {held.sum()} of {len(held)} replies, {share:.0%} of the tokens came with the first text."
        yield finding("stream-buffered", level_of(damage), f"{seen} That may be {damage:.0%} of TTFT.")


def check_text(run: Run, _: Figures) -> Iterator[Finding]:
    """Latencies are timed on text, so tokens without any can hide time."""
    done = run.completed_columns
    silent_s = np.where(np.isnan(done.untimed_s), done.end_s - done.start_s - done.e2e_s, done.untimed_s)
    is_long = silent_s > np.maximum(_SILENT_FLOOR_S, _SILENT_SHARE * done.e2e_s)
    if (hidden := (np.isnan(silent_s) | is_long).sum()) > _SILENT_SHARE * len(silent_s):
        seen = f"{hidden} of {len(silent_s)} replies had no text, or went on well after their last."
        yield finding("text-missing", level_of(_hidden_pace(done, is_long)), seen)


def _hidden_pace(done: Columns, is_long: Mask) -> float:
    """Without untimed_s, a stream that only ended late cannot be told from one with tokens left."""
    decode_s = done.e2e_s - done.ttft_s
    steps = np.maximum(done.output_tokens - 1, 1)
    return shift(decode_s / steps, (decode_s + is_long * np.nan_to_num(done.untimed_s)) / steps)
