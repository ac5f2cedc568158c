"""Read a directory of masks or probability maps to be scored: another tool's, or a Venule output directory."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from venule.arrays import Array, Mask
from venule.errors import PhotographError, UsageError
from venule.evaluation.datasets import list_files_recursively
from venule.evaluation.examples import MAX_LISTED_ERRORS, Example, LabelledImage
from venule.imaging.formats import has_image_extension, strip_image_extension
from venule.imaging.masks import MaskType, find_mask_legend, split_mask_layers
from venule.imaging.masks.label_mapping import MAX_CLASS_COUNT, extract_grey_channel
from venule.imaging.masks.reader import read_mask_samples
from venule.imaging.resampling import resize_image
from venule.tables import read_table


class Prediction(NamedTuple):
    """A vessel mask with its probability map, if there is one, both (rows, columns)."""

    mask: Mask
    probability: Array | None


class PredictionDirectory:
    """Files named after their images, with an optional suffix: `01_dr.png`, `01_dr_pred.png`, `im0001.vk.ppm`.

    Args:
        directory: Searched recursively. In a Venule output directory, `results.csv` lists the files.
        examples: The images that need a prediction.
        mask_type: What the files hold.
        threshold: Applied to probability maps.
        resize: Whether a file of another size is resampled to its image's, instead of being an error.

    Raises:
        UsageError: If `directory` does not exist, or an example has no file or several.
    """

    def __init__(
        self,
        directory: Path,
        examples: Sequence[Example],
        mask_type: MaskType,
        threshold: float = 0.5,
        resize: bool = False,
    ) -> None:
        if not directory.is_dir():
            raise UsageError(f"the predictions directory {directory} does not exist")
        self._mask_type, self._threshold, self._resize = mask_type, threshold, resize
        if (directory / "run.json").exists() and (directory / "results.csv").exists():
            rows = [
                line.cells for line in read_table(directory / "results.csv", {"path": "path"}, enforce_size_limit=False)
            ]
            masks, maps = (
                [(Path(row["path"]).name, directory / row[column]) for row in rows if row.get(column)]
                for column in (mask_type, "probability")
            )
        else:
            paths = (
                path
                for path in list_files_recursively(directory)
                if has_image_extension(path.name) or path.suffix == ".npy"
            )
            masks, maps = [(path.name, path) for path in paths], []
        self.files = _match_files(directory, masks, examples)
        self._probability_files = (
            _match_files(directory, maps, examples) if len(maps) == len(masks) and mask_type == "vessels" else {}
        )

    def read_layers(self, labelled: LabelledImage) -> dict[str, Mask]:
        """Return the masks of `labelled` by layer name. Raises `UsageError` for an invalid file."""
        return self._split_layers(
            path := self.files[labelled.example.path], self._read_samples(path, labelled), labelled
        )

    def read_vessels(self, labelled: LabelledImage) -> Prediction:
        """Return the vessel prediction of `labelled`. Raises `UsageError` for an invalid file."""
        samples = self._read_samples(path := self.files[labelled.example.path], labelled)
        grey = extract_grey_channel(samples)
        if grey is not None and not find_mask_legend(path) and _is_probability(grey):
            probability = resize_image(_normalise_probability(path, grey), labelled.shape)
            return Prediction(probability >= self._threshold, probability)
        if probability_path := self._probability_files.get(labelled.example.path):
            probability = _normalise_probability(probability_path, self._read_samples(probability_path, labelled))
        return Prediction(
            self._split_layers(path, samples, labelled)["vessels"], probability if probability_path else None
        )

    def _read_samples(self, path: Path, labelled: LabelledImage) -> Array:
        try:
            samples = read_mask_samples(path)
        except PhotographError as error:
            raise UsageError(f"{path} {error}") from error
        if samples.shape[:2] != labelled.shape and not self._resize:
            sizes = (f"{columns} x {rows}" for rows, columns in (samples.shape[:2], labelled.shape))
            advice = "If it covers the whole image, pass --resize"
            raise UsageError("{} is {} pixels, but its image is {}. {}".format(path, *sizes, advice))
        return samples

    def _split_layers(self, path: Path, samples: Array, labelled: LabelledImage) -> dict[str, Mask]:
        is_resized = samples.shape[:2] != labelled.shape
        pixels = resize_image(labelled.pixels, (samples.shape[0], samples.shape[1])) if is_resized else labelled.pixels
        try:
            layers = split_mask_layers(samples, self._mask_type, pixels, find_mask_legend(path))
        except PhotographError as error:
            raise UsageError(f"{path} {error}") from error
        if is_resized:
            return {name: resize_image(mask.astype(np.float32), labelled.shape) >= 0.5 for name, mask in layers.items()}
        return layers


def _match_files(
    directory: Path, named_paths: Sequence[tuple[str, Path]], examples: Sequence[Example]
) -> dict[Path, Path]:
    examples_by_name: dict[str, Example] = {}
    for example in examples:
        if examples_by_name.setdefault(example.name.lower(), example) is not example:
            raise UsageError(f"two images are named {example.name}, so predictions cannot be matched: use --split")
        if example.dataset == "DRIVE":  # its images and labels share only the number
            examples_by_name[example.name[:2]] = example
    paths_by_image = defaultdict(list)
    for name, path in named_paths:
        stem = strip_image_extension(name).lower()
        prefixes = [stem, *(stem[:index] for index in reversed(range(len(stem))) if stem[index] in "_-. ")]
        match = next((examples_by_name[prefix] for prefix in prefixes if prefix in examples_by_name), None)
        if match and path.resolve() != match.path:
            paths_by_image[match.path].append(path)
    if mismatched := [example for example in examples if len(paths_by_image[example.path]) != 1]:
        descriptions = []
        for example in mismatched[:MAX_LISTED_ERRORS]:
            names = [str(path.relative_to(directory)) for path in paths_by_image[example.path]]
            descriptions.append(f"{example.name} has {' and '.join(names) or 'none'}")
        raise UsageError(f"{directory} must have one prediction for each image, but {'; '.join(descriptions)}")
    return {example.path: paths_by_image[example.path][0] for example in examples}


def _is_probability(grey: Array) -> bool:
    subsample = grey[::3, ::3]
    return len(np.unique(subsample)) > MAX_CLASS_COUNT or not np.array_equal(subsample, np.rint(subsample))


def _normalise_probability(path: Path, values: Array) -> Array:
    if values.dtype.kind != "f":
        values = values / np.float32(255 if values.max() <= 255 and values.dtype != np.uint16 else 65535)
    if not 0 <= values.min() <= values.max() <= 1:
        raise UsageError(f"{path} has values from {values.min():g} to {values.max():g}, not from 0 to 1")
    return values.astype(np.float32)
