import re
from pathlib import Path

import pytest

from benchmarks.docs import generate_tables
from benchmarks.docs_tables import find_table_block
from benchmarks.reference import REFERENCE_PATH, format_docstring, generate_reference
from venule.tables import format_markdown_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def list_anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_generated_tables_match_the_code_and_the_committed_scores():
    outdated_markers = [
        marker
        for marker, rows in generate_tables()
        if find_table_block(marker)[1][1] != format_markdown_table(rows) + "\n"
    ]
    assert outdated_markers == [], "run python -m benchmarks.docs --update-docs"


def test_reference_matches_the_docstrings():
    is_current = REFERENCE_PATH.read_text("utf-8") == generate_reference()
    assert is_current, "run python -m benchmarks.reference --update-docs"


def test_docstring_sections_become_markdown():
    docstring = "Read it.\n\nArgs:\n    path: A file, or\n        else: none.\n\nReturns:\n    Its text."
    expected = "Read it.\n\nParameters:\n\n- `path`: A file, or\n    else: none.\n\nReturns: Its text."
    assert format_docstring(docstring) == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), f"{path} does not exist"
        assert not anchor or anchor in list_anchors(target), f"{target.name} has no heading #{anchor}"
