"""Read agentbench results. These functions are the whole Python interface; all modules are private."""

from os import PathLike
from typing import Any

__all__ = ["read_requests", "read_summary"]


def read_summary(point_folder: str | PathLike[str]) -> dict[str, Any]:
    """A point's summary, with the keys of `summary.json`, computed again from its raw records.

    Raises ValueError if the folder is not a readable point folder.
    """
    from agentbench.results.folder import read_run
    from agentbench.results.summary import as_dict
    from agentbench.validity.verdict import summarize

    return as_dict(summarize(read_run(point_folder)))


def read_requests(point_folder: str | PathLike[str]) -> list[dict[str, Any]]:
    """The lines of a point's `requests.jsonl`.

    Raises ValueError if the folder is not a readable point folder.
    """
    from msgspec.structs import asdict

    from agentbench.results.folder import read_run

    return [asdict(request) for request in read_run(point_folder).requests]
