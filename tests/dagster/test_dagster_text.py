"""Messages as Dagster shows them."""

import random

import pytest
from markdown_it import MarkdownIt

from shardferry.assets.names import Names
from shardferry.assets.text import markdown, with_jobs


def test_any_text_is_rendered_as_itself():
    parser, chance = MarkdownIt().enable(["table", "strikethrough"]), random.Random(1)
    pieces = [*"\\`*_[]()<>~|$&#!-+.:=1aé ", "amp;", "<b>", "http://a.b/c", "a@b.c", "__", "1. ", "- ", "---"]
    for _ in range(3000):
        text = " ".join("".join(chance.choices(pieces, k=chance.randint(1, 10))).split())
        tokens = parser.parse(markdown(text))
        assert [token.type for token in tokens] == (["paragraph_open", "inline", "paragraph_close"] if text else []), (
            text
        )
        parts = tokens[1].children if text else []
        assert {part.type for part in parts} <= {"text", "code_inline"}, text
        assert "".join(part.content for part in parts) == text


def test_plain_text_is_not_escaped():
    text = "The snapshot of order_items, from a-b to c. Of 8 pairs, 4 are pruned: hash(customer_id); -80_to_-40."
    assert markdown(text) == text


@pytest.mark.parametrize(
    "text, expected",
    [
        ("Run `shardferry verify move`.", "Run the job eu__move_verify (or `shardferry verify move`)."),
        ("`shardferry verify --repair`", "the job eu__move_repair (or `shardferry verify --repair`)"),
        ("`shardferry tables remove t`", "the job eu__move_tables_remove (or `shardferry tables remove t`)"),
        ("See `shardferry status`.", "See the asset eu/move/move_status (or `shardferry status`)."),
        ("With --leave-behind it goes ahead", "With leave_behind: true it goes ahead"),
        ("Leave out --keyrange.", "Leave out keyrange."),
        ("`shardferry reverse other`, `shardferry check`, a--drop, `x --drop`", None),
    ],
)
def test_remedies_name_jobs(text, expected):
    names = Names("move", ("eu",))
    assert with_jobs(text, names) == with_jobs(with_jobs(text, names), names) == (expected or text)
