"""Links lead to a file that exists, and to a heading that it has."""

import re

import pytest

from support.manual import DOCS, ROOT, anchors, broken_links, links, pages


@pytest.mark.parametrize("page", pages(), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_anchors_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# `complete` and `cancel`\n## Limits\n## Limits\n```sh\n# a comment\n```\n")
    (page := tmp_path / "page.md").write_text(
        "# From `% 4`, now\n[a](#from--4-now) [b](other.md#complete-and-cancel) [c](other.md#limits-1) `[d](code.md)`\n"
        "[over\ntwo lines](gone.md) ![e](gone.png)\n\n| f |\n| --- |\n| [g](other.md#a-comment) [h](#limits) |\n"
    )
    assert list(broken_links(page)) == ["gone.md", "gone.png", "other.md#a-comment", "#limits"]


def test_the_readme_links_to_every_page_of_the_manual():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(DOCS.rglob("*.md")) - linked == set()


def test_the_pages_that_messages_and_comments_name_exist():
    files = [path for folder in ("src", "assets", "pipelines", "resources") for path in (ROOT / folder).rglob("*.py")]
    named = {found for path in files for found in re.findall(r"\b(docs/[\w/-]+\.md)(?:#([\w-]+))?", path.read_text())}
    assert named
    for name, anchor in named:
        assert (ROOT / name).is_file(), name
        assert not anchor or anchor in anchors(ROOT / name), anchor
