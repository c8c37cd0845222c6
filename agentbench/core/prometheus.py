"""A /metrics page, and its series once they are read."""

import math
import re
from collections.abc import Iterator

from prometheus_client.parser import text_string_to_metric_families

Values = dict[str, float]  # by name and labels


def series(values: Values, name: str, label: str = "") -> list[float]:
    return [value for key, value in values.items() if key.partition("{")[0] == name and label in key]


def read_labels(body: bytes, name: str) -> dict[str, str]:
    """The labels of the first series of that name."""
    return next((parsed[1] for key, _ in series_lines(body, name) if (parsed := parse_series(key))), {})


def series_lines(body: bytes, names: str) -> Iterator[tuple[bytes, float]]:
    # The parser takes some 20 ms for a page, too long for the loop. So it sees each series only once.
    for key, text in re.findall(rb"\n((?:%b)(?:\{.*\})?)[ \t]+(\S+)" % names.encode(), b"\n" + body):
        try:
            value = float(text)
        except ValueError:
            continue
        if math.isfinite(value):
            yield key, value


def parse_series(key: bytes) -> tuple[str, dict[str, str]] | None:
    try:
        sample = next(iter(text_string_to_metric_families(f"{key.decode()} 0\n"))).samples[0]
    except (ValueError, IndexError):
        return None
    return sample.name, sample.labels
