"""`participants.csv`: a row for each participant and visit."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from venule.arrays import Array
from venule.store.records import Cell
from venule.summary.participants import SINGLE_EYE_RULES, Participants, is_missing_cell
from venule.tables import format_cell

COUNT_COLUMNS = ("photographs", "left_out")


class ParticipantsTable:
    """Merges the images of each visit of `participants` into one row."""

    def __init__(self, participants: Participants) -> None:
        self._participants, self._table = participants, participants.table
        self._cameras = self._table.get_text("camera")
        self._is_in_pixels = np.array([column.endswith("_px") for column in participants.value_columns])
        self._quality_index = participants.value_columns.index("quality")
        has_scale, is_corrected = (
            np.isfinite(self._table.numbers[column]) for column in ("microns_per_pixel", "axial_length_factor")
        )
        self._is_corrected: list[bool] = is_corrected.tolist()
        self._is_uncorrected: list[bool] = (has_scale & ~is_corrected).tolist()
        # A column that differs within any visit describes an eye or an image, and not a participant.
        self._per_image_columns = {
            column
            for column, texts in participants.carried_texts.items()
            if any(len(_collect_texts(texts, indices)) > 1 for indices in participants.indices_by_visit)
        }

    def write_csv(self, path: Path) -> None:
        """Write the table to `path`."""
        participants, value_columns = self._participants, self._participants.value_columns
        keys = ["id", "visit"] if participants.has_visits else ["id"]
        described = ["camera", "field_type", "eyes", *COUNT_COLUMNS, "message"]
        columns = list(dict.fromkeys([*keys, *participants.carried_columns, *described]))
        means: Array = np.array(
            [
                participants.average_by_visit(self._table.numbers[name], participants.is_used, is_error=_is_error(name))
                for name in value_columns
            ]
        )
        # Numbers need no escaping, and one template for all of them is several times as fast as `format_cell` on each.
        template = ",%.6g" * len(value_columns) + "\r\n"
        with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as stream:
            csv.writer(stream).writerow(map(format_cell, [*columns, *value_columns]))
            text_writer = csv.writer(stream, lineterminator="")
            for indices in participants.indices_by_visit:
                values: Array = means[:, participants.visit_indices[indices[0]]]
                cells = self._describe_visit(indices, values)
                text_writer.writerow([format_cell(cells[column]) for column in columns])
                stream.write((template % tuple(values.tolist())).replace("nan", ""))

    def _describe_visit(self, indices: list[int], values: Array) -> dict[str, Cell]:
        """Return the descriptive cells of the visit with the images at `indices`, and adjust its `values` in place."""
        participants = self._participants
        causes, eyes = participants.omission_causes, participants.eyes
        used = [index for index in indices if not causes[index]]
        # Without a usable image, the row describes those that the rule would have used.
        single_eye = SINGLE_EYE_RULES.get(participants.eye_rule)
        described = used or [index for index in indices if single_eye in (None, eyes[index])]
        cells, messages = self._merge_carried_cells(indices, described)
        if not used:
            values[self._quality_index] = self._average_images(self._table.numbers["quality"], described or indices)
            messages.insert(0, f"no image can be used: {', '.join(dict.fromkeys(causes[i] for i in indices))}")
        elif len({self._cameras[index] for index in used}) > 1:
            values[self._is_in_pixels] = np.nan
            messages.insert(0, "no lengths in pixels: the cameras differ")
        if any(self._is_corrected[index] for index in used) and any(self._is_uncorrected[index] for index in used):
            messages.append("lengths in microns are corrected for axial length in only some of the images")
        return cells | {
            "id": participants.participant_ids[indices[0]],
            "visit": self._table.rows[indices[0]].visit,
            "camera": "; ".join(_collect_texts(self._cameras, described or indices)),
            "field_type": participants.field_type if used else None,
            "eyes": " ".join(sorted({eyes[index] or "unknown" for index in used})),
            "photographs": len(used),
            "left_out": len(indices) - len(used),
            "message": "; ".join(messages),
        }

    def _average_images(self, values: Array, indices: Sequence[int]) -> float:
        groups = self._participants.group_by_eye(index for index in indices if np.isfinite(values[index]))
        return fmean(fmean(values[index] for index in group) for group in groups.values()) if groups else np.nan

    def _merge_carried_cells(self, indices: list[int], described: list[int]) -> tuple[dict[str, Cell], list[str]]:
        """Return one visit's carried cells, and a message that names those which merge different values."""
        cells: dict[str, Cell] = {}
        merged_columns = []
        for column, column_texts in self._participants.carried_texts.items():
            sources = described if column in self._per_image_columns else indices
            texts = _collect_texts(column_texts, sources)
            cells[column] = "; ".join(texts)
            if len(texts) > 1:
                merged_columns.append(column)
                if column in self._participants.carried_numbers:
                    cells[column] = self._average_images(self._participants.carried_numbers[column], sources)
        message = f"the images differ in {', '.join(merged_columns)}: numbers are averaged, and texts are listed"
        return cells, [message] if merged_columns else []


def _is_error(column: str) -> bool:
    return "se" in column.split("_")


def _collect_texts(texts: Sequence[str], indices: Iterable[int]) -> list[str]:
    """Return the distinct texts. A mark such as `NA` is returned only if there is no other."""
    distinct = sorted({texts[index] for index in indices} - {""})
    return distinct if len(distinct) < 2 else [text for text in distinct if not is_missing_cell(text)] or distinct[:1]
