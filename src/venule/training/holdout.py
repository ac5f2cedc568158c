"""Hold out whole subjects for validation."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from scipy.sparse.csgraph import connected_components

from venule.arrays import Array
from venule.errors import UsageError
from venule.evaluation.fingerprint import FingerprintIndex
from venule.training.recipe import Recipe
from venule.training.samples import TrainingSample


def split_validation_samples(
    samples: Sequence[TrainingSample], recipe: Recipe, trained_fingerprints: Sequence[str] = ()
) -> tuple[list[TrainingSample], list[TrainingSample]]:
    """Split `samples` by subject into training and validation samples.

    A dataset's `val` split is held out if it has one, and otherwise `recipe.validation_share` of its subjects. Subjects
    that match none of `trained_fingerprints`, the initial model's images, are held out first.

    Raises:
        UsageError: If there is only one subject, or no sample is left for training.
    """
    subjects = _assign_subject_ids(samples)
    if subjects.max() == 0:
        raise UsageError("training needs images of at least two subjects, got 1: one is held out for validation")
    trained_index = FingerprintIndex(trained_fingerprints)
    trained_subjects = {
        subjects[index] for index, sample in enumerate(samples) if trained_index.find_matches(sample.fingerprint).any()
    }
    datasets = np.array([sample.example.dataset for sample in samples])
    held_out_subjects = {subjects[index] for index, sample in enumerate(samples) if sample.example.split == "val"}
    for dataset in (name for name in dict.fromkeys(datasets) if name not in recipe.loose_outlines):
        # The choice ignores the seed, so that runs which differ only in seed are validated alike.
        dataset_subjects = sorted(
            np.random.default_rng(0).permutation(np.unique(subjects[datasets == dataset])),
            key=trained_subjects.__contains__,
        )
        if not held_out_subjects.intersection(dataset_subjects):
            min_count = max(1, min(recipe.min_validation_subjects, len(dataset_subjects) // 4))
            held_out_subjects.update(
                dataset_subjects[
                    : min(
                        len(dataset_subjects) - 1,
                        max(min_count, round(recipe.validation_share * len(dataset_subjects))),
                    )
                ]
            )
    is_held_out = np.isin(subjects, list(held_out_subjects) or [0])
    if is_held_out.all():
        raise UsageError("no training image is left: every image is in a val directory, or is a copy of one there")
    return list(compress(samples, ~is_held_out)), list(compress(samples, is_held_out))


def _assign_subject_ids(samples: Sequence[TrainingSample]) -> Array:
    """Return a subject id for each sample. Copies of one image share an id, whatever their names."""
    names = np.array([f"{sample.example.dataset}/{sample.example.subject}" for sample in samples])
    index = FingerprintIndex([sample.fingerprint for sample in samples])
    is_linked = np.array([index.find_matches(sample.fingerprint) for sample in samples]) | (names[:, None] == names)
    return connected_components(is_linked, directed=False)[1]
