"""Ranking images by how likely their measurements are to be wrong, so that those are reviewed first."""

from collections.abc import Iterator

import numpy as np

from venule import reasons
from venule.arrays import Array
from venule.store.result_rows import ResultRow
from venule.store.table_reader import ColumnTable

OUTLIER_COLUMNS = {
    "avr": "AVR",
    "crae_df": "CRAE",
    "crve_df": "CRVE",
    "trunk_calibre_ratio": "calibre ratio",
    "tortuosity_artery": "tortuosity",
    "vessel_density": "density",
    "cup_to_disc_ratio": "cup",
}
FELLOW_EYE_COLUMNS = ("avr", "crae_df", "crve_df")
REASON_SCORES = {
    reasons.NO_DISC: (3, "no disc"),
    reasons.DISC_UNSURE: (3, "uncertain disc"),
    reasons.DISC_SIZE_ODD: (3, "implausible disc size"),
    reasons.FEW_TRUNKS: (2, "few trunks"),
    reasons.IMPRECISE: (2, "large standard error"),
    reasons.MAYBE_INVERTED: (0.5, "possibly inverted"),
    reasons.NO_FOVEA: (0.5, "no fovea"),
}
STATUS_SCORES = {"failed": 200, "flagged": 100, "ok": 0}
MIN_CAUSE_SCORE = 0.5
"""A smaller score is not named as the cause of a row's priority."""
MIN_CAMERA_IMAGE_COUNT = 8
"""With fewer images from a camera, none is called an outlier."""
TYPICAL_FELLOW_LOG_RATIO = 0.08
TYPICAL_AVR_TO_TRUNK_RATIO = 0.81
MAD_TO_SD = 1.48


def compute_review_priority(table: ColumnTable[ResultRow]) -> tuple[Array, list[str]]:
    """Score each row of `table`.

    Returns:
        The scores, (rows,), from 0 to about 250, and for each row the name of its largest term or an empty string.
    """
    labels, terms = zip(*_iter_score_terms(table), strict=True)
    scores = np.nan_to_num(np.array(terms)).clip(0)
    causes = np.where(scores.max(axis=0) >= MIN_CAUSE_SCORE, np.take(labels, scores.argmax(axis=0)), "")
    return scores.sum(axis=0) + [STATUS_SCORES[status] for status in table.get_text("status")], causes.tolist()


def _iter_score_terms(table: ColumnTable[ResultRow]) -> Iterator[tuple[str, Array]]:
    def get_column(name: str) -> Array:
        return table.numbers.get(name, np.full(len(table), np.nan))

    yield "low quality", 2 * (1 - get_column("quality"))
    row_codes = [set(codes.split()) for codes in table.get_text("reasons")]
    for reason, (score, label) in REASON_SCORES.items():
        yield label, score * np.array([reason.code in codes for codes in row_codes])
    for name in ("crae", "crve"):
        yield "large standard error", 25 * (get_column(f"{name}_se_px") / get_column(f"{name}_px") - 0.03)
    # AVR depends on the traced trees and the trunks' ratio does not, so a disagreement suggests a tracing error.
    disagreement = np.abs(get_column("avr") - TYPICAL_AVR_TO_TRUNK_RATIO * get_column("trunk_calibre_ratio"))
    yield "uncertain trunks", 10 * (disagreement - 0.07)
    # The two field types differ in their values, so each counts as a camera of its own.
    is_ultra_wide = np.array([name == "ultra_wide" for name in table.get_text("field_type")], bool)
    camera_indices = 2 * np.unique(table.get_text("camera"), return_inverse=True)[1] + is_ultra_wide
    for name, label in OUTLIER_COLUMNS.items():
        yield f"unusual {label}", _compute_robust_z_scores(get_column(name), camera_indices).clip(max=6) - 2
    fellow_indices = _find_fellow_eyes(table.rows)
    for name in FELLOW_EYE_COLUMNS:
        logs = np.log(np.append(get_column(name), np.nan))  # The index -1 means that there is no fellow eye.
        yield "fellow eyes disagree", np.abs(logs[:-1] - logs[fellow_indices]) / TYPICAL_FELLOW_LOG_RATIO - 1.5


def _compute_robust_z_scores(values: Array, camera_indices: Array) -> Array:
    """Return each value's absolute distance from its camera's median, in robust standard deviations."""
    z_scores = np.zeros(len(values))
    for camera_index in np.unique(camera_indices):
        if (is_member := (camera_indices == camera_index) & np.isfinite(values)).sum() >= MIN_CAMERA_IMAGE_COUNT:
            deviations = np.abs(values[is_member] - np.median(values[is_member]))
            z_scores[is_member] = deviations / max(MAD_TO_SD * np.median(deviations), 1e-9)
    return z_scores


def _find_fellow_eyes(rows: list[ResultRow]) -> list[int]:
    """Return, for each row, the index of the participant's other eye at the same visit, or -1."""
    keys = [(row.participant_id, row.visit, row.eye) for row in rows]
    indices = {key: index for index, key in enumerate(keys) if key[0] and key[2]}
    return [
        indices.get((participant, visit, {"L": "R", "R": "L"}.get(eye or "")), -1) for participant, visit, eye in keys
    ]
