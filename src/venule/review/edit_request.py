"""An edit as the page sends it, validated."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from venule.arrays import Array
from venule.errors import UsageError
from venule.review.vessel_forest import SELECTION_SCOPES, SelectionScope

VESSEL_ACTIONS = ("swap", "remove", "artery", "vein", "erase")
LANDMARK_ACTIONS = ("disc", "cup", "fovea")
ACTIONS = (*VESSEL_ACTIONS, *LANDMARK_ACTIONS, "eye", "verdict", "note", "undo", "redo", "revert")
MAX_POINT_COUNT = 20_000
MAX_COORDINATE_PX = 100_000
MAX_NOTE_LENGTH = 2000


class ConflictError(UsageError):
    """The page made an edit without having seen the current state of the image."""


@dataclass(frozen=True)
class EditRequest:
    """One edit of one image. Only the fields that its `action` needs are meaningful.

    Attributes:
        action: One of `ACTIONS`.
        key: The row's key.
        token: The result of `get_token` for the row that the page showed.
        id: Identifies the edit, so that a retried request is not applied twice.
        tab: Identifies the page that sent it.
        points: (points, 2) as (x, y), in image pixels. None at all means that a landmark is not visible.
        width: Of a stroke, in image pixels.
        scope: What a click on a vessel selects.
        eye: `L` or `R`.
        verdict: `accepted` or `excluded`.
        is_set: Whether `verdict` is given or withdrawn.
        note: The new note.
        base_note: The note that the user started from.
    """

    action: str
    key: str
    token: str
    id: str
    tab: str
    points: Array
    width: float
    scope: SelectionScope
    eye: str
    verdict: str
    is_set: bool
    note: str
    base_note: str

    @classmethod
    def from_json(cls, fields: Any) -> Self:
        """Parse the body of a request.

        Raises:
            UsageError: A field is missing, or its value is invalid.
        """
        try:
            edit = cls(
                **{name: str(fields[name]) for name in ("action", "key", "token", "id", "tab")},
                points=np.array(fields.get("points", []), float)
                .reshape(-1, 2)
                .clip(-MAX_COORDINATE_PX, MAX_COORDINATE_PX),
                width=float(fields.get("width", 1)),
                scope=fields.get("scope", "tree"),
                eye=fields.get("eye", ""),
                verdict=fields.get("verdict", ""),
                is_set=bool(fields.get("isSet")),
                note=str(fields.get("note", "")).strip(),
                base_note=str(fields.get("baseNote", "")).strip(),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"the edit is malformed: {error!r}") from error
        min_point_count = int(edit.action in VESSEL_ACTIONS)
        requirements = {
            "`action` is unknown": edit.action in ACTIONS,
            "`scope` is unknown": edit.scope in SELECTION_SCOPES,
            "`eye` must be L or R": edit.action != "eye" or edit.eye in ("L", "R"),
            "`verdict` must be accepted or excluded": edit.action != "verdict"
            or edit.verdict in ("accepted", "excluded"),
            "`points` and `width` must be finite": np.isfinite(edit.points).all() and np.isfinite(edit.width),
            f"there must be {min_point_count} to {MAX_POINT_COUNT} `points`": (
                min_point_count <= len(edit.points) <= MAX_POINT_COUNT
            ),
            f"`note` must have at most {MAX_NOTE_LENGTH} characters": len(edit.note) <= MAX_NOTE_LENGTH,
        }
        if violations := [message for message, holds in requirements.items() if not holds]:
            raise UsageError(f"the edit {edit.action!r} is invalid: {violations[0]}")
        return edit
