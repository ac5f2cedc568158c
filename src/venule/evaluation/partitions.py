"""Alternatives to a dataset's standard split: a paper's split, or one fold of a cross-validation."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from venule.errors import UsageError
from venule.evaluation.examples import Example

STANDARD_PARTITION = "standard"
PAPER_PARTITIONS: dict[str, dict[str, int]] = {
    "multipath": {},
    "psp-dab": {"CHASE_DB1": 16, "STARE": 14},
    "daf": {},
    "codlrbvs": {},
}
"""Training image counts that differ from the standard. No paper lists its images, so the first ones are used."""
FOLD_PATTERN = re.compile(r"fold-(\d+)-of-(\d+)")


def apply_partition(examples: list[Example], partition: str) -> list[Example]:
    """Reassign `examples` to the train and test splits.

    Args:
        examples: All examples of one dataset, in their published order.
        partition: `standard`, a key of `PAPER_PARTITIONS`, or `fold-K-of-N`, which splits by subject.

    Raises:
        UsageError: If `partition` is unknown, or has more folds than there are subjects.
    """
    if fold := FOLD_PATTERN.fullmatch(partition):
        is_test = _select_fold(examples, int(fold[1]), int(fold[2]))
    elif partition not in (STANDARD_PARTITION, *PAPER_PARTITIONS):
        raise UsageError(
            f"there is no partition '{partition}': choose {', '.join((STANDARD_PARTITION, *PAPER_PARTITIONS))}, "
            "or one like fold-2-of-5"
        )
    elif examples and (training_count := PAPER_PARTITIONS.get(partition, {}).get(examples[0].dataset)):
        is_test = [index >= training_count for index in range(len(examples))]
    else:
        return examples
    return [
        replace(example, split="test" if test else "train") for example, test in zip(examples, is_test, strict=True)
    ]


def _select_fold(examples: Sequence[Example], fold: int, fold_count: int) -> list[bool]:
    subjects = sorted({example.subject for example in examples})
    if not (1 <= fold <= fold_count and 2 <= fold_count <= len(subjects)):
        raise UsageError(f"there is no fold {fold} of {fold_count} in a dataset of {len(subjects)} subjects")
    test_subjects = set(np.random.default_rng(0).permutation(subjects)[fold - 1 :: fold_count])
    return [example.subject in test_subjects for example in examples]
