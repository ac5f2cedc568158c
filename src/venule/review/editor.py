"""`ImageEditor`: applies a reviewer's edits to one image, and describes what the viewer draws over it."""

from functools import cached_property
from typing import Any

import numpy as np

from venule import reasons
from venule.anatomy.anatomy import Anatomy
from venule.cohort.correction_pipeline import LocatedImage, load_anatomy, locate_image, measure_row
from venule.errors import PhotographError, UsageError
from venule.filesystem import write_bytes_atomically
from venule.imaging.masks import render_artery_vein_mask
from venule.review import landmark_edits, vessel_edits
from venule.review.edit_request import LANDMARK_ACTIONS, VESSEL_ACTIONS, ConflictError, EditRequest
from venule.review.forest_tracing import trace_forest
from venule.review.overlay_shapes import describe_forest, describe_measurement
from venule.review.page_data import get_token
from venule.review.vessel_forest import NodeClass, VesselForest
from venule.store.corrections import CorrectionVersion, Verdict
from venule.store.directory import open_store
from venule.store.edits import save_note, save_parts, save_verdict, set_excluded
from venule.store.result_rows import ResultRow
from venule.visualisation.encoding import encode_png

NOTE_SEPARATOR = " | "
MAX_BRUSH_FRACTION = 1 / 8
"""Of the image's longer side."""
MIN_CLIPPED_CUP_FRACTION = 0.01
"""The reviewer is told when the disc cuts off more of the cup than this."""
VESSEL_PARTS = ("vessels", "artery_vein")


class ImageEditor:
    """One image under review. It caches the decoded image and all else that follows from the row's token.

    Attributes:
        row: The image's current row. Replace it only with a row that has the same token.
    """

    def __init__(self, row: ResultRow) -> None:
        self.row = row
        self._shapes: tuple[str | None, dict[str, Any]] | None = None

    def apply_edit(self, edit: EditRequest) -> str:
        """Save `edit` without measuring it, and return a message for the reviewer, or an empty string.

        Raises:
            ConflictError: The page showed another image, or another prediction, than the current one.
            UsageError: The edit is impossible.
            PhotographError: The edit needs the image or a mask, which is missing or has changed.
        """
        row, token = self.row, get_token(self.row)
        if edit.token.partition("-")[0] != token.partition("-")[0]:
            raise ConflictError("the image file was replaced after this page showed it: check it, and edit it again")
        if edit.action == "note":
            return self._save_note(edit)
        if edit.action == "verdict" and edit.verdict == Verdict.EXCLUDED:
            set_excluded(row, edit.is_set)
            return ""
        if edit.token != token:
            raise ConflictError("the image was measured again after this page showed it: check it, and edit it again")
        if edit.action == "verdict":
            save_verdict(row, Verdict.ACCEPTED if edit.is_set else Verdict.NONE)
            return ""
        if edit.action in ("undo", "redo"):
            return self._move_in_history(1 if edit.action == "redo" else -1)
        parts, message = ({}, "") if edit.action == "revert" else self._build_parts(edit)
        return message if save_parts(row, parts) else "nothing changed"

    def measure_correction(self) -> None:
        """Read the row again after an edit, and measure it if its values no longer follow from its correction."""
        self._reload_row()
        if reasons.CORRECTION_PENDING in self.row.reasons:
            self.describe_image()

    def describe_image(self) -> dict[str, Any]:
        """Return the viewer's `detail`: the shapes to draw, the model's values, and any obstacle to correcting."""
        shapes, obstacle = {}, None
        try:
            shapes = self._get_shapes()
        except (PhotographError, UsageError) as error:
            obstacle = f"this image can be excluded, but not corrected: {error}"
        correction = self.row.correction
        return {
            "summary": summarise_row(self.row),
            "modelCells": self.row.model_output.values,
            "shapes": shapes,
            "obstacle": obstacle,
            "canUndo": correction.current > 0,
            "canRedo": correction.current < len(correction.versions) - 1,
        }

    def describe_vessels(self) -> dict[str, Any]:
        """Return the centrelines that the viewer highlights under the pointer, from `describe_forest`."""
        return describe_forest(self._load_forest())

    @cached_property
    def _located(self) -> LocatedImage:
        if not self.row.is_correctable:
            raise UsageError("it has no result of venule measure")
        return locate_image(self.row)

    @cached_property
    def _model_anatomy(self) -> Anatomy:
        return load_anatomy(self.row, self._located.image, is_corrected=False)

    @cached_property
    def _model_forest(self) -> VesselForest:
        return trace_forest(self._model_anatomy)

    def _load_anatomy(self) -> Anatomy:
        return load_anatomy(self.row, self._located.image) if self.row.correction.version.parts else self._model_anatomy

    def _load_forest(self) -> VesselForest:
        """Return the forest that is cached beside the corrected mask, or trace it if there is none."""
        parts = self.row.correction.version.parts
        if not (mask_name := parts.get("vessels") or parts.get("artery_vein")):
            return self._model_forest
        path = (self.row.correction.path / mask_name).with_suffix(".npz")
        return VesselForest.from_bytes(path.read_bytes()) if path.exists() else trace_forest(self._load_anatomy())

    def _reload_row(self) -> None:
        with open_store(self.row.output_directory) as store:
            row = store.get_row(self.row.key)
        if row and get_token(row) == get_token(self.row):
            self.row = row

    def _save_note(self, edit: EditRequest) -> str:
        saved_note = self.row.correction.version.note
        if saved_note in (edit.base_note, edit.note, ""):
            save_note(self.row, edit.note)
            return ""
        if edit.note and not saved_note.endswith(NOTE_SEPARATOR + edit.note):
            save_note(self.row, saved_note + NOTE_SEPARATOR + edit.note)
        return "the note was also edited in another tab, so both texts were kept"

    def _move_in_history(self, step: int) -> str:
        correction, action = self.row.correction, "redo" if step > 0 else "undo"
        if not 0 <= correction.current + step < len(correction.versions):
            return f"there is nothing to {action}"
        change = describe_change(correction.version, correction.versions[correction.current + step])
        correction.move_to(correction.current + step)
        return f"{action} changed the {change}"

    def _build_parts(self, edit: EditRequest) -> tuple[dict[str, Any], str]:
        """Return all corrected parts after `edit`, and a message. A part that equals the model's is left out."""
        parts = dict(self.row.correction.version.parts)
        if edit.action in VESSEL_ACTIONS:
            return self._edit_vessels(parts, edit), ""
        anatomy = self._load_anatomy()
        if edit.action in LANDMARK_ACTIONS:
            return self._edit_landmark(parts, edit, anatomy)
        if edit.eye != anatomy.orientation.eye:
            parts["eye"] = edit.eye
            if edit.eye == self._model_anatomy.orientation.eye and parts.keys().isdisjoint(("disc", "fovea")):
                del parts["eye"]
        return parts, ""

    def _edit_vessels(self, parts: dict[str, Any], edit: EditRequest) -> dict[str, Any]:
        forest, model = self._load_forest(), self._model_anatomy
        has_classes = "artery_vein" in parts or ("vessels" not in parts and model.artery is not None)
        side = max(model.field.shape)
        points, width = edit.points.clip(-side, 2 * side), float(np.clip(edit.width, 1, MAX_BRUSH_FRACTION * side))
        match edit.action:
            case "swap" if not has_classes:
                raise UsageError("this image's vessels are not classified as arteries and veins")
            case "swap":
                edited = vessel_edits.swap_vessel(forest, forest.select(points[0], edit.scope))
            case "remove":
                edited = vessel_edits.remove_vessel(forest, forest.select(points[0], edit.scope))
            case "erase":
                edited = vessel_edits.erase_stroke(forest, points, width)
            case _:
                node_class = NodeClass[edit.action.upper()] if has_classes else NodeClass.UNCLASSIFIED
                edited = vessel_edits.paint_stroke(forest, points, width, node_class, model.field.to_mask())
        masks = edited.render_masks()
        if np.array_equal(masks, forest.render_masks()):
            return parts
        other_parts = {name: value for name, value in parts.items() if name not in VESSEL_PARTS}
        if np.array_equal(masks, self._model_forest.render_masks()):
            return other_parts
        correction = self.row.correction
        mask_name = correction.save_mask(encode_png(render_artery_vein_mask(*masks) if has_classes else masks.vessels))
        # An existing forest is kept, so that returning to an earlier mask also restores its trees.
        if not (forest_path := (correction.path / mask_name).with_suffix(".npz")).exists():
            write_bytes_atomically(forest_path, edited.to_bytes())
        return other_parts | {"artery_vein" if has_classes else "vessels": mask_name}

    def _edit_landmark(self, parts: dict[str, Any], edit: EditRequest, anatomy: Anatomy) -> tuple[dict[str, Any], str]:
        name = edit.action
        if not len(edit.points):
            if getattr(anatomy, name) is None:
                return parts, ""
            parts[name] = None
            return {part: value for part, value in parts.items() if part != name or self._has_model_part(name)}, ""
        if name == "fovea":
            return parts | {name: list(landmark_edits.build_fovea(anatomy, edit.points[0]))}, ""
        if name == "disc":
            mask = disc = landmark_edits.build_disc_mask(anatomy, edit.points)
            cup, previous = anatomy.cup, anatomy.disc.mask if anatomy.disc else None
        else:
            mask = landmark_edits.build_cup_mask(anatomy, edit.points)
            assert anatomy.disc
            cup, disc, previous = mask, anatomy.disc.mask, anatomy.cup
        if previous is not None and np.array_equal(mask, previous):
            return parts, ""
        clipped = 0 if cup is None else (cup & ~disc).sum() / cup.sum()
        message = f"{clipped:.0%} of the cup lies outside the disc and is not measured: correct it with the Cup tool"
        parts[name] = self.row.correction.save_mask(encode_png(mask))
        return parts, message if clipped > MIN_CLIPPED_CUP_FRACTION else ""

    def _has_model_part(self, name: str) -> bool:
        return ("fovea_x" in self.row.model_output.values) if name == "fovea" else name in self.row.model_output.files

    def _get_shapes(self) -> dict[str, Any]:
        """Measure the image, unless the last measurement was of the same anatomy and has been stored."""
        signature = self.row.result_name
        is_pending = reasons.CORRECTION_PENDING in self.row.reasons
        if self._shapes and self._shapes[0] == signature and not is_pending:
            return self._shapes[1]
        shapes = describe_measurement(measure_row(self.row, self._located))
        if is_pending:
            self._reload_row()
        self._shapes = signature, shapes
        return shapes


def summarise_row(row: ResultRow) -> dict[str, Any]:
    """Return what the page needs to update its copy of `row`."""
    cells = {column: cell for column, cell in row.to_cells().items() if cell is not None}
    return {"key": row.key, "revision": row.correction.revision, "token": get_token(row), "cells": cells}


def describe_change(first: CorrectionVersion, second: CorrectionVersion) -> str:
    """Name what differs between two versions, as in `disc and note`."""
    parts = (name for name in first.parts | second.parts if first.parts.get(name, ...) != second.parts.get(name, ...))
    names = ["vessels" if name in VESSEL_PARTS else name for name in parts]
    return " and ".join(names or ["note" if first.note != second.note else "verdict"])
