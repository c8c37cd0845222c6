"""Reads the flags' values as people type them."""

import contextlib
import math
import re
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from agentbench.cli.options import Given
from agentbench.core.errors import InputError, choice
from agentbench.core.files import user_path
from agentbench.core.point import (
    DRAM_RANGE_GB,
    MAX_CONC,
    MAX_DRAFT_TOKENS,
    MAX_RANKS,
    SAMPLE_METHODS,
    VERIFIERS,
)

if TYPE_CHECKING:
    from agentbench.core.terms import Terms
    from agentbench.runner.dry import DryOptions
    from agentbench.runner.prepare import CheckOptions
    from agentbench.sweep.choices import Choices

_MAX_PROOF_S, _MAX_REPEATS = 86_400, 100
_BOTH = "CONFIG and --url"
# The ways of getting a server in which a flag does something.
ONLY_WITH: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("key", "runners"), ("CONFIG", _BOTH)),
    **dict.fromkeys(("slurm", "verification"), ("CONFIG",)),
    **dict.fromkeys(("metrics_url", "session_header", "reset_cache", "ca_file"), ("--url", _BOTH)),
    "model": ("--url", "--model", _BOTH),
    **dict.fromkeys(("chunk_size", "kv_block_size"), ("--model",)),
    "lazy_offload": ("--url", "--model", "the simulator"),
    "profile": ("the simulator",),
    "dry": ("CONFIG", "--model"),
    **dict.fromkeys(("host", "fresh_server"), ("CONFIG", "--model", "the simulator")),
}

T = TypeVar("T")


def read_choices(given: Given) -> "Choices":
    """From a command's parameters, by name. One that the command lacks counts as not given."""
    from agentbench.sweep.choices import Choices
    from agentbench.sweep.golden import Drafting
    from agentbench.sweep.grid import Grid
    from agentbench.sweep.request import from_flags

    get = given.get
    urls = ",".join((get("url") or "", *(get("metrics_url") or ())))
    # A URL that lacks its scheme is taken for http://, and the keys would go out in clear.
    if get("ca_file") and "https://" not in urls.lower():
        raise InputError("--ca-file goes only with a --url that begins with https://.")
    budgets_gb, lengths = _budgets_gb(get("dram_gb")), _draft_lengths(get("draft_tokens"))
    conc = None if is_auto(get("conc")) else get("conc")
    grid = Grid(
        conc=_list("--conc", conc, lambda text: _count("--conc", text, MAX_CONC)),
        tp=get("tp"),
        dcp=_list("--dcp", get("dcp"), lambda text: _count("--dcp", text, MAX_RANKS)),
        offload=_list("--offload", get("offload"), lambda text: text.lower().replace("_", "-")),
        dram_gb=next(iter(budgets_gb), None),
        lazy_offload=bool(get("lazy_offload")),
        chunk_tokens=get("chunk_size"),
        kv_block_tokens=get("kv_block_size"),
    )
    method, sampling, thinking = get("spec_method"), get("draft_sample_method"), get("thinking")
    verifier = get("verifier")
    drafting = Drafting(
        draft_tokens=next(iter(lengths), None),
        method=method and method.strip().lower(),
        draft_model=get("draft_model"),
        draft_sample_method=sampling and choice(sampling, SAMPLE_METHODS, "--draft-sample-method"),
        verifier=verifier and choice(verifier, VERIFIERS, "--verifier"),
        acceptance_length=get("acceptance_length"),
        model_prefix=get("model_prefix"),
        thinking=thinking and choice(thinking, ("on", "off"), "--thinking") == "on",
        golden=get("golden"),
    )
    return Choices(
        keys=_list("--key", ",".join(get("key") or ()) or None, str),
        grid=grid,
        drafting=drafting,
        request=from_flags(get("header") or (), get("extra_body"), get("ca_file")),
        runners=get("runners"),
        scenario=get("scenario"),
        traces=get("traces"),
        duration_s=get("duration"),
        budgets_gb=budgets_gb if len(budgets_gb) > 1 else (),
        draft_lengths=lengths if len(lengths) > 1 else (),
    )


def is_auto(typed: str | None) -> bool:
    return (typed or "").strip().lower() == "auto"


def _budgets_gb(typed: str | float | None) -> tuple[float, ...]:
    def read(text: str) -> float:
        (low_gb, high_gb), size_gb = DRAM_RANGE_GB, math.nan
        with contextlib.suppress(ValueError):
            size_gb = float(text)
        if not low_gb <= size_gb <= high_gb:
            raise InputError(
                f"--dram-gb must be from {low_gb} to {high_gb:,.0f}, without a unit; {text} is not. "
                "For no offload, leave it out."
            )
        return size_gb

    if re.search(r"(^|[, ])[0-9],[0-9]{3}(,|$)|,0[0-9]", str(typed).strip()):
        raise InputError(
            f"--dram-gb has commas between sizes, so {typed} is unclear. Write 1200, or 1.0,200."
        )
    return _list("--dram-gb", None if typed is None else str(typed), read)


def _draft_lengths(typed: str | int | None) -> tuple[int, ...]:
    def read(text: str) -> int:
        if not re.fullmatch(r"\+?[0-9]{1,9}", text) or int(text) > MAX_DRAFT_TOKENS:
            raise InputError(f"--draft-tokens takes numbers from 0 to {MAX_DRAFT_TOKENS}; {text} is not one.")
        return int(text)

    return _list("--draft-tokens", None if typed is None else str(typed), read)


def read_terms(given: Given) -> "Terms":
    from agentbench.core.terms import MAX_PRICE, Terms
    from agentbench.results.slo import slo_text

    prices = {name: given[name] for name in ("gpu_hour_price", "dram_gb_hour_price")}
    for name, price in prices.items():
        if price is not None and not 0 <= price <= MAX_PRICE:
            raise InputError(f"--{name.replace('_', '-')} must be from 0 to {MAX_PRICE:,.0f}.")
    return Terms(slo=given["slo"] and slo_text(given["slo"]), **prices)


def way_of(given: Given) -> str:
    """How a command gets its server."""
    if given.get("url"):
        return _BOTH if given["config"] else "--url"
    return "CONFIG" if given["config"] else "--model" if given["model"] else "the simulator"


def refuse_strays(given: Given, only_with: dict[str, tuple[str, ...]], way: str) -> None:
    """Flags that would do nothing in this way of getting a server."""
    for name, ways in only_with.items():
        if given.get(name) and way not in ways:
            raise InputError(f"--{name.replace('_', '-')} does not go with {way}. Leave one of them out.")
    if given["engine_args"] and way not in ("CONFIG", "--model", "--dry", "--conc auto"):
        raise InputError(
            "Arguments after `--` are for an engine that agentbench launches from a CONFIG or --model."
        )


def read_dry(given: Given, *only_dry: str) -> "DryOptions | None":
    """`only_dry` names the command's further flags that mean nothing without --dry."""
    from agentbench.runner.dry import DryOptions

    if given["dry"]:
        return DryOptions(gpu=given["gpu"], model_config=given["model_config"], profile=given.get("profile"))
    for name in filter(given.get, ("gpu", *only_dry)):
        raise InputError(f"--{name.replace('_', '-')} goes only with --dry. Add that, or leave it out.")
    return None


def read_proving(given: Given) -> "CheckOptions":
    from agentbench.runner.prepare import CheckOptions

    if given["proof_budget"] is not None and not 0 <= given["proof_budget"] <= _MAX_PROOF_S:
        raise InputError(f"--proof-budget must be from 0 to {_MAX_PROOF_S:,} seconds.")
    return CheckOptions(budget_s=given["proof_budget"], reset_attached=given["reset_cache"])


def read_repeats(typed: str) -> int | None:
    """None for auto."""
    if is_auto(typed):
        return None
    if not re.fullmatch(r"\s*\+?[0-9]{1,9}\s*", typed) or not 1 <= int(typed) <= _MAX_REPEATS:
        raise InputError(f"--repeats takes a number from 1 to {_MAX_REPEATS}, or auto; {typed} is neither.")
    return int(typed)


def out_folder(typed: str | None) -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    folders = (Path("results", f"{stamp}-{number}" if number > 1 else stamp) for number in count(1))
    return user_path(typed) if typed else next(folder for folder in folders if not folder.exists())


def counts(flag: str, typed: str | None, limit: int) -> tuple[int, ...]:
    return _list(flag, typed, lambda text: _count(flag, text, limit))


def token_counts(flag: str, typed: str) -> tuple[int, ...]:
    def read(text: str) -> int:
        # No leading zero, which would read 3,000,000 as three values.
        found = re.fullmatch(
            r"((?:[1-9][0-9_]{0,11}|0(?=\.))(?:\.[0-9]{1,9})?(?:e[0-9])?)([km]?)", text.lower()
        )
        tokens = found and float(found[1].replace("_", "")) * {"": 1, "k": 1e3, "m": 1e6}[found[2]]
        if not tokens or not 1 <= tokens <= 1e12 or abs(tokens - round(tokens)) > 1e-3:
            raise InputError(f"{flag} takes numbers of tokens, such as 3000000 or 3M; {text} is not one.")
        return round(tokens)

    if re.search(r"(^|[, ])[0-9]{1,2},[0-9]{3}(,|$)", typed.strip()):
        raise InputError(f"{flag} has commas between sizes, so {typed} is unclear. Write 2500000 or 2.5M.")
    return _list(flag, typed, read)


def _list(flag: str, typed: str | None, read: Callable[[str], T]) -> tuple[T, ...]:
    if typed is None:
        return ()
    values = tuple(map(read, typed.replace(",", " ").split()))
    if not values:
        raise InputError(f"{flag} is empty. Give values with commas between them.")
    if len(set(values)) < len(values):
        raise InputError(f"{flag} has a value twice. Give each once.")
    return values


def _count(flag: str, text: str, limit: int) -> int:
    # No leading zero, which would read the thousands in 1,024 as the values 1 and 24.
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text) or int(text) > limit:
        raise InputError(f"{flag} takes whole numbers from 1 to {limit}, such as 1,8; {text} is not one.")
    return int(text)
