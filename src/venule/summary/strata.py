"""Subsets of a cohort's images, by camera or by the column that the user chose."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from venule.arrays import Array, Mask
from venule.errors import UsageError
from venule.summary.participants import Participants, is_missing_cell
from venule.tables import normalise_heading

MAX_LEVEL_COUNT = 20
"""More levels than this fit in neither a table nor a figure."""
NOT_STATED, OTHER_LEVELS = "(not stated)", "(others)"


class Stratum(NamedTuple):
    """The images, as a mask, whose `column` has `level`. Both are empty for the whole cohort."""

    column: str
    level: str
    is_member: Mask

    def to_cells(self) -> dict[str, str]:
        """Return the cells that identify it in a table."""
        return {"by": self.column, "group": self.level}


def find_levels(texts: Sequence[str]) -> Array:
    """Return each cell's level: the first spelling that differs from it only in case and spacing, or `NOT_STATED`."""
    spellings: dict[str, str] = {}
    levels = {
        text: spellings.setdefault(" ".join(text.casefold().split()), text.strip())
        if not is_missing_cell(text)
        else NOT_STATED
        for text in dict.fromkeys(texts)
    }
    return np.array([levels[text] for text in texts], object)


def split_column(column: str, texts: Sequence[str]) -> list[Stratum]:
    """Return a stratum for each level, in alphabetical order. Levels beyond the `MAX_LEVEL_COUNT` largest share one."""
    levels = find_levels(texts)
    names = sorted(name for name, _ in Counter(levels).most_common(MAX_LEVEL_COUNT))
    strata = [Stratum(column, name, levels == name) for name in sorted(names, key=lambda name: name == NOT_STATED)]
    is_other = ~np.any([stratum.is_member for stratum in strata], axis=0)
    return [*strata, Stratum(column, OTHER_LEVELS, is_other)] if is_other.any() else strata


def build_strata(participants: Participants, by: str | None) -> list[Stratum]:
    """Return the whole cohort, then each camera if any is named, then each level of the column `by`.

    Raises:
        UsageError: `by` is not a column of text, or has more than `MAX_LEVEL_COUNT` levels.
    """
    table = participants.table
    strata = [Stratum("", "", np.ones(len(table), bool))]
    if any(cameras := table.get_text("camera")):
        strata += split_column("camera", cameras)
    if by is None:
        return strata
    matches = [by] if by in table.texts else [c for c in table.texts if normalise_heading(c) == normalise_heading(by)]
    if not matches:
        choices = ", ".join(dict.fromkeys([*table.carried_columns, "camera", "eye"]))
        raise UsageError(f"--by must name a column that is not a measurement, got '{by}': choose from {choices}")
    groups = split_column(matches[0], table.texts[matches[0]])
    if len(groups) > MAX_LEVEL_COUNT:
        raise UsageError(
            f"--by {by}: the column has {len(set(table.texts[matches[0]])):,} values, and the limit is "
            f"{MAX_LEVEL_COUNT}. Add a column of categories, such as age groups, to the manifest"
        )
    return [stratum for stratum in strata if stratum.column != matches[0]] + groups
