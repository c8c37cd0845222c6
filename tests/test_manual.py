"""The manual agrees with the code: its generated pages, its catalogue of findings and its links."""

import ast
import re
import runpy
from collections import defaultdict
from functools import cache
from typing import get_args
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt
from support import ROOT

from agentbench.core.findings import CATALOGUE, Level, finding

LEVELS = set(get_args(Level))


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "docs" / "generate.py"))["PAGES"]
    stale = [path.name for path, page in pages.items() if path.read_text(encoding="utf-8") != page()]
    assert not stale, "Run `make docs`, and commit the pages that it writes."


def test_a_level_that_the_catalogue_lacks_cannot_be_raised():
    with pytest.raises(AssertionError, match="few-samples"):
        finding("few-samples", "error", "Seen.")


def texts(nodes):
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def raising(node):
    """The parts of a node that can hold a code to raise, and not one that is only looked for."""
    match node:
        case ast.Call(func=ast.Name()):
            return [*node.args, *(word.value for word in node.keywords if word.arg in ("code", "level"))]
        case ast.Tuple(elts=[first, *rest]) if not texts(rest) <= CATALOGUE.keys():
            return [first, *rest] if texts([first]) & CATALOGUE.keys() else []
        case ast.Dict():
            return node.values
        case ast.arguments():
            return node.defaults
    return []


def test_the_catalogue_has_the_codes_and_levels_that_the_source_raises():
    """Where a level is computed, any is possible here, and `finding` checks it."""
    written, possible = defaultdict(set), defaultdict(set)
    for path in (ROOT / "agentbench").rglob("*.py"):
        if re.search(r"\b(finding|found_at|only)\(", source := path.read_text(encoding="utf-8")):
            for parts in map(raising, ast.walk(ast.parse(source))):
                for code in texts(parts) & CATALOGUE.keys():
                    levels = texts(node for part in parts for node in ast.walk(part)) & LEVELS
                    written[code] |= levels
                    possible[code] |= levels or LEVELS
    for code, entry in CATALOGUE.items():
        assert written[code] <= set(entry.levels), f"{code} is raised at a level that its entry lacks"
        assert set(entry.levels) <= possible[code], f"{code} is never raised at a level of its entry"


@cache
def read_page(path):
    """Its anchors, as GitHub makes them, and the targets of its links and images."""
    tokens = MarkdownIt("commonmark").parse(path.read_text(encoding="utf-8"))
    anchors, targets = [], []
    for before, token in zip([None, *tokens], tokens, strict=False):
        parts = token.children or []
        targets += filter(None, (part.attrs.get("href") or part.attrs.get("src") for part in parts))
        if before and before.type == "heading_open":
            title = "".join(part.content for part in parts).lower()
            anchors.append(re.sub(r"[^\w -]", "", title).replace(" ", "-"))
    repeats = {f"{anchor}-{n}" for anchor in anchors for n in range(1, anchors.count(anchor))}
    return {*anchors, *repeats}, targets


def exists(target, page):
    name, _, anchor = unquote(target).partition("#")
    path = (page.parent / name).resolve() if name else page
    return path.exists() and (not anchor or (path.suffix == ".md" and anchor in read_page(path)[0]))


def test_every_relative_link_leads_to_a_file_and_a_heading():
    links = [
        (page, target)
        for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md"))
        for target in read_page(page)[1]
        if not re.match(r"[a-z]+:", target)
    ]
    assert links
    broken = [f"{page.relative_to(ROOT)}: {target}" for page, target in links if not exists(target, page)]
    assert not broken, "\n".join(broken)


def test_every_page_that_the_source_names_exists():
    folders = ("agentbench", "benchmarks", "configs", "golden_al_distribution", "scenarios", "tests")
    files = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    named = [
        (path, target)
        for path in files
        if path.suffix in (".py", ".yaml", ".html", ".js")
        # The waivers are in InferenceX's checkout.
        for target in re.findall(
            r"docs/(?!waiver/)[\w/-]+\.\w+(?:#[\w-]+)?", path.read_text(encoding="utf-8")
        )
    ]
    assert named
    readme = ROOT / "README.md"
    broken = [f"{path.relative_to(ROOT)}: {target}" for path, target in named if not exists(target, readme)]
    assert not broken, "\n".join(broken)
