"""The project's Markdown pages, read as a browser would show them."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
_MARKDOWN = MarkdownIt("commonmark").enable("table")


def pages():
    """Every Markdown file but those in hidden folders and in what a build leaves."""
    folders = [each for each in ROOT.glob("[!.]*") if each.is_dir() and each.name not in ("build", "dist")]
    found = [*ROOT.glob("*.md"), *(page for folder in folders for page in folder.rglob("*.md"))]
    return sorted(page for page in found if not any(part.startswith(".") for part in page.relative_to(ROOT).parts))


def code_blocks(page):
    """The language and the text of each fenced block."""
    return [(token.info, token.content) for token in _MARKDOWN.parse(page.read_text()) if token.type == "fence"]


def links(page):
    inline = [child for token in _MARKDOWN.parse(page.read_text()) for child in token.children or ()]
    return [each.attrs.get("href") or each.attrs["src"] for each in inline if each.type in ("link_open", "image")]


def anchors(page):
    """The anchors that GitHub gives the headings."""
    tokens, seen = _MARKDOWN.parse(page.read_text()), Counter()
    for opening, inline in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in inline.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def broken_links(page):
    for link in links(page):
        if re.match(r"[a-z]+:", link):
            continue
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link
