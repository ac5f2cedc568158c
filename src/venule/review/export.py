"""`venule export`: reviewed images with their masks, as a data directory for `venule train`."""

import os
from collections import Counter
from pathlib import Path

from venule.anatomy.anatomy import Anatomy
from venule.arrays import Array, UInt8Array
from venule.cohort.correction_pipeline import load_reviewed_anatomy, locate_image
from venule.cohort.sync import sync_tables
from venule.errors import PhotographError, UsageError
from venule.filesystem import compute_checksum, write_bytes_atomically
from venule.imaging.masks import render_artery_vein_mask
from venule.store.directory import open_store
from venule.tables import write_table
from venule.visualisation.encoding import encode_png

CENTRE_COLUMNS = ("image", "disc_x", "disc_y", "fovea_x", "fovea_y")
SUBJECT_COLUMNS = ("image", "subject")


def export_labels(out: str | os.PathLike[str], folder: str | os.PathLike[str]) -> tuple[int, list[str]]:
    """Write each image that was corrected or accepted, and not excluded, with the anatomy that the reviewer saw.

    Files are named by the image's checksum, so no name reveals a participant's id. `subjects.csv` gives all images
    of a participant one pseudonym, which keeps them on one side of a validation split.

    Args:
        out: An output directory.
        folder: A new or empty directory for the labels.

    Returns:
        The number of images written, and the paths of those that are missing or have changed.

    Raises:
        UsageError: `folder` is not empty, or no image in `out` has been corrected or accepted.
    """
    check_directory_is_empty(label_directory := Path(folder))
    sync_tables(out)
    with open_store(out) as store:
        rows = [row for row in store.iter_reviewed_rows() if row.is_label]
    if not rows:
        raise UsageError(f"no image in {out} has been corrected or accepted: use venule review first")
    checksum_counts: Counter[str] = Counter()
    pseudonyms: dict[str, str] = {}
    subject_rows, centre_rows, missing_paths = [], [], []
    # The order of the output directory follows the input paths, which can contain ids.
    for row in sorted(rows, key=lambda row: (row.checksum or "", row.frame or 0)):
        try:
            entry, image = locate_image(row)
            anatomy = load_reviewed_anatomy(row, image)
        except PhotographError:
            missing_paths.append(row.path)
            continue
        checksum = row.checksum or compute_checksum(Path(entry.source))
        checksum_counts[checksum] += 1  # The frames of one file share its checksum.
        file_name = f"{checksum}-{checksum_counts[checksum]}.png"
        for subdirectory, pixels in _build_label_images(image.pixels, anatomy).items():
            write_bytes_atomically(label_directory / subdirectory / file_name, encode_png(pixels))
        image_path = f"images/{file_name}"
        subject = pseudonyms.setdefault(row.participant_id or checksum, f"subject-{checksum}")
        subject_rows.append({"image": image_path, "subject": subject})
        if anatomy.disc and anatomy.fovea:
            centre_rows.append(
                dict(zip(CENTRE_COLUMNS, (image_path, *anatomy.disc.centre, *anatomy.fovea), strict=True))
            )
    if subject_rows:
        write_table(label_directory / "subjects.csv", SUBJECT_COLUMNS, subject_rows)
    if centre_rows:
        write_table(label_directory / "centres.csv", CENTRE_COLUMNS, centre_rows)
    return len(subject_rows), missing_paths


def check_directory_is_empty(directory: Path) -> None:
    """Raise `UsageError` unless `directory` is empty or does not exist."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(f"{directory} is not an empty directory: choose a new one")


def _build_label_images(pixels: UInt8Array, anatomy: Anatomy) -> dict[str, Array]:
    """Return the image and its masks by subdirectory. The background is blanked, as it can hold a caption."""
    images = {"images": pixels * anatomy.field.to_mask()[..., None], "vessels": anatomy.vessels}
    if anatomy.artery is not None and anatomy.vein is not None:
        images["av"] = render_artery_vein_mask(anatomy.vessels, anatomy.artery, anatomy.vein)
    if anatomy.disc and anatomy.disc.is_confident:
        images["disc"] = anatomy.disc.mask
        if anatomy.cup is not None:
            images["cup"] = anatomy.cup
    return images
