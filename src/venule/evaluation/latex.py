"""Format tables as LaTeX, for the `booktabs` and `graphicx` packages."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from venule.filesystem import write_bytes_atomically

PREAMBLE_COMMENT = "% Needs \\usepackage{booktabs,graphicx}\n"
REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # would be an argument of a preceding line break
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
        "\r": " ",
    }
)
MINUS_SIGN_PATTERN = re.compile(r"(?<![^ (])-(?=\d)")


def escape_latex(text: str) -> str:
    """Escape `text` so that LaTeX prints it literally, with a true minus sign before a negative number."""
    return MINUS_SIGN_PATTERN.sub("$-$", text.translate(REPLACEMENTS))


def format_latex_table(rows: Sequence[Mapping[str, str]], caption: str, text_column_count: int = 1) -> str:
    """Format a `table` environment, which is scaled down if it is wider than the line.

    Args:
        rows: Cells by column. A column that is empty in every row is omitted.
        caption: Plain text.
        text_column_count: This many columns are aligned left, and the rest right.
    """
    all_columns = list(dict.fromkeys(column for row in rows for column in row))
    columns = [column for column in all_columns if any(row.get(column) for row in rows)]
    alignment = "".join("l" if column in all_columns[:text_column_count] else "r" for column in columns)
    header, *body = (
        " & ".join(map(escape_latex, cells)) + r" \\"
        for cells in (columns, *([row.get(column, "") for column in columns] for row in rows))
    )
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape_latex(caption)}}}\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def write_latex_tables(path: Path, tables: Iterable[str]) -> None:
    """Replace `path` with `tables` from `format_latex_table`, as a file that a document can include."""
    write_bytes_atomically(path, "\n".join([PREAMBLE_COMMENT, *tables]).encode(errors="replace"))
