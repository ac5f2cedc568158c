"""Print a benchmark's table, and write it into the docs if the command line has `--update-docs`."""

import re
import sys
from pathlib import Path

from venule.tables import format_markdown_table

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def is_updating_docs():
    return "--update-docs" in sys.argv


def publish_table(marker, rows):
    """Print `rows` as Markdown and, with `--update-docs`, replace the block after the comment `<!-- marker -->`."""
    table = format_markdown_table(rows)
    print(f"{marker}\n\n{table}\n", flush=True)
    if is_updating_docs():
        page, match = find_table_block(marker)
        page.write_text(f"{match.string[: match.start(1)]}{table}\n{match.string[match.end(1) :]}", "utf-8")


def find_table_block(marker):
    """Return the one page that has `marker`, and a match whose first group is the table."""
    pattern = re.compile(f"<!-- {re.escape(marker)} -->\n(.*?)<!-- end -->", re.DOTALL)
    pages = DOCS_DIRECTORY.parent / "README.md", *DOCS_DIRECTORY.rglob("*.md")
    blocks = [(page, match) for page in pages if (match := pattern.search(page.read_text("utf-8")))]
    if len(blocks) != 1:
        raise LookupError(f"exactly 1 page must have the marker <!-- {marker} -->, but {len(blocks)} do")
    return blocks[0]


def publish_figures(marker, figures):
    """Publish (description, value) pairs as a table of two columns."""
    publish_table(marker, ({"What": description, "Measured": value} for description, value in figures))
