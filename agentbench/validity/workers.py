"""Rules for a point of several workers: what each says of itself, and whether KV reached decode."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from agentbench.core.findings import Finding, finding
from agentbench.core.groups import grouped
from agentbench.core.point import Point
from agentbench.core.records import ServerInfo, WorkerEvent
from agentbench.core.workers import DECODE, EITHER, slots
from agentbench.results.folder import Run
from agentbench.results.summary import DecodeTokens, Figures
from agentbench.validity.labels import check_labels

_WARNING_SHARE, _ERROR_SHARE = 0.01, 0.1
_USUAL_BLOCK_TOKENS = 16


def check_workers(point: Point, infos: Mapping[str, ServerInfo], whole: ServerInfo) -> Iterator[Finding]:
    """`whole` may know from the counters how drafts are accepted."""
    if not point.workers or not infos:
        yield from check_labels(point, whole)
        return
    found: list[tuple[str, Finding]] = []
    for slot in slots(point):
        info = infos[slot.name] if slot.name in infos else ServerInfo(model=whole.model)
        if info.synthetic is None:
            info = replace(info, synthetic=whole.synthetic, acceptance_length=whole.acceptance_length)
        found += ((slot.name, one) for one in check_labels(slot.point, info, role=slot.role))
        if info.role not in (None, EITHER, slot.role):
            seen = f"It is set up as a {info.role} worker."
            found.append((slot.name, finding("label-contradicted", "error", seen)))
    for one, same in grouped(found, lambda pair: pair[1]).items():
        yield replace(one, message=f"{', '.join(name for name, _ in same)}: {one.message}")


def check_transfer(run: Run, figures: Figures) -> Iterator[Finding]:
    if figures.transfer and run.completed:
        infos = {event.name: event.info for event in run.events_of(WorkerEvent)}
        yield from check_moved(figures.transfer, infos, len(run.measured))


def check_moved(transfer: DecodeTokens, infos: Mapping[str, ServerInfo], requests: int) -> Iterator[Finding]:
    """The router answers 200 even where no KV moved, and decode then computes the prompt again."""
    received, computed = transfer.received_tokens, transfer.computed_tokens
    if received is None or computed is None:
        yield finding("transfer-unknown", "unknown", "Whether decode computed any prompt was not observed.")
        return
    blocks = (info.block_tokens or 0 for name, info in infos.items() if name.startswith(DECODE))
    block_tokens = max(blocks, default=0) or _USUAL_BLOCK_TOKENS
    # Decode may compute the end of each prompt. What it had cached itself needed no transfer.
    share = (computed - requests * block_tokens * bool(received)) / max(1, received + computed)
    if share > _WARNING_SHARE:
        seen = f"Decode computed {computed:,} prompt tokens, and received {received:,} from prefill."
        yield finding("transfer-broken", "error" if share > _ERROR_SHARE else "warning", seen)
