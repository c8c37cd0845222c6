"""Gives each point its target and its prices: the flags', or else its config's."""

from dataclasses import replace

from agentbench.core.errors import InputError
from agentbench.core.terms import Terms, check_prices
from agentbench.results.slo import EXAMPLE, slo_text
from agentbench.sweep.planned import Planned, located


def with_terms(planned: list[Planned], flags: Terms, *, searching: bool) -> list[Planned]:
    def settled(one: Planned) -> Planned:
        terms = one.terms.under(flags)
        with located(one.locate):
            check_prices(terms)
            terms = terms.under(Terms(slo=terms.slo and slo_text(terms.slo)))
        if searching and not terms.slo:
            raise InputError(f"--conc auto needs a target. Add --slo '{EXAMPLE}', or a part of that.")
        return replace(one, terms=terms)

    return list(map(settled, planned))
