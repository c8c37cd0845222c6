"""Rules for a point of several workers: what each says of itself, and whether KV reached decode."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from agentbench.audit.labels import check_labels
from agentbench.core.findings import Finding, finding
from agentbench.core.groups import grouped
from agentbench.core.point import Point
from agentbench.core.records import Account, WorkerEvent
from agentbench.core.workers import DECODE, EITHER, slots
from agentbench.results.folder import Run
from agentbench.results.metrics import Figures

_WARNING_SHARE, _ERROR_SHARE = 0.01, 0.1
_USUAL_BLOCK_TOKENS = 16


def check_workers(point: Point, accounts: Mapping[str, Account], whole: Account) -> Iterator[Finding]:
    """`whole` may know from the counters how drafts are accepted."""
    if not point.workers or not accounts:
        yield from check_labels(point, whole)
        return
    found: list[tuple[str, Finding]] = []
    for slot in slots(point):
        account = accounts[slot.name] if slot.name in accounts else Account(model=whole.model)
        if account.synthetic is None:
            account = replace(account, synthetic=whole.synthetic, acceptance_length=whole.acceptance_length)
        found += ((slot.name, one) for one in check_labels(slot.point, account, role=slot.role))
        if account.role not in (None, EITHER, slot.role):
            seen = f"It is set up as a {account.role} worker."
            found.append((slot.name, finding("label-contradicted", "error", seen)))
    for one, same in grouped(found, lambda pair: pair[1]).items():
        yield replace(one, message=f"{', '.join(name for name, _ in same)}: {one.message}")


def check_transfer(run: Run, figures: Figures) -> Iterator[Finding]:
    if run.manifest.point.disaggregated and run.completed:
        accounts = {event.name: event.account for event in run.events_of(WorkerEvent)}
        yield from check_moved(figures["transfer"], accounts, len(run.measured))


def check_moved(
    transfer: Mapping[str, int | None], accounts: Mapping[str, Account], requests: int
) -> Iterator[Finding]:
    """The router answers 200 even where no KV moved, and decode then computes the prompt again."""
    received, computed = transfer["received_tokens"], transfer["computed_tokens"]
    if received is None or computed is None:
        yield finding("transfer-unknown", "unknown", "Whether decode computed any prompt was not observed.")
        return
    blocks = (account.block_tokens or 0 for name, account in accounts.items() if name.startswith(DECODE))
    block_tokens = max(blocks, default=0) or _USUAL_BLOCK_TOKENS
    # Decode may compute the end of each prompt. What it had cached itself needed no transfer.
    share = (computed - requests * block_tokens * bool(received)) / max(1, received + computed)
    if share > _WARNING_SHARE:
        seen = f"Decode computed {computed:,} prompt tokens, and received {received:,} from prefill."
        yield finding("transfer-broken", "error" if share > _ERROR_SHARE else "warning", seen)
