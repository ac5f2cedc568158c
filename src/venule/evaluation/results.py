"""Score the examples of a dataset, and summarise the scores."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np

from venule.arrays import Array
from venule.errors import PhotographError, UsageError
from venule.evaluation.examples import Example, LabelledImage, map_examples
from venule.evaluation.scoring import PREDICTION_SOURCE, ImageScores, Scorer
from venule.evaluation.statistics import BootstrapEstimate, compute_bootstrap_estimate
from venule.filesystem import sanitise_path, write_bytes_atomically
from venule.system import count_available_cores
from venule.visualisation.encoding import encode_png
from venule.visualisation.overlay import draw_error_map

MAX_THREAD_COUNT = 8
"""Each thread holds one full-size image and its maps, so this bounds memory."""


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The scores of one model or tool on a dataset. `evaluation["dice"]` is a score's mean and interval."""

    examples: Sequence[Example]
    scores: Sequence[ImageScores]
    """In the order of `examples`."""
    region: str = "field"
    """The scored pixels: `field` or `whole picture`."""

    def __repr__(self) -> str:
        name, estimate = next(iter(self.summary[PREDICTION_SOURCE].items()))
        return f"Evaluation({len(self.examples)} images, {name}={estimate.format_interval()})"

    def __getitem__(self, score: str) -> BootstrapEstimate:
        return self.summary[PREDICTION_SOURCE][score]

    @cached_property
    def summary(self) -> dict[str, dict[str, BootstrapEstimate]]:
        """The estimate over all images, by source and then by score name."""
        columns: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for image_scores in self.scores:
            for source, by_name in image_scores.by_source.items():
                for name, value in by_name.items():
                    columns[source][name].append(value)
        return {
            source: {
                name: compute_bootstrap_estimate(values, _choose_statistic(name)) for name, values in by_name.items()
            }
            for source, by_name in columns.items()
        }

    @cached_property
    def by_disease(self) -> dict[str, Evaluation]:
        """The evaluation of each disease's images. It is empty unless the dataset states diseases."""
        indices = defaultdict(list)
        for index, example in enumerate(self.examples):
            if example.disease:
                indices[example.disease].append(index)
        return {
            disease: Evaluation(
                [self.examples[index] for index in group], [self.scores[index] for index in group], self.region
            )
            for disease, group in sorted(indices.items())
        }

    @property
    def roc(self) -> Array | None:
        """The mean sensitivity at `FALSE_POSITIVE_RATES`, or None without probability maps."""
        curves = [scores.ranking.roc for scores in self.scores if scores.ranking]
        return np.mean(curves, axis=0) if curves else None

    @property
    def precision_recall(self) -> Array | None:
        """The mean precision at `RECALLS`, or None without probability maps."""
        curves = [scores.ranking.precision_recall for scores in self.scores if scores.ranking]
        return np.mean(curves, axis=0) if curves else None

    def format_summary(self) -> list[dict[str, str]]:
        """Format a row for each score, with a column for each source."""
        return _format_estimates(self.summary)

    def format_summary_by_disease(self) -> list[dict[str, str]]:
        """Format a row for each score of the prediction, with a column for each disease and its image count."""
        return _format_estimates(
            {
                f"{disease} (n={len(group.examples)})": group.summary[PREDICTION_SOURCE]
                for disease, group in self.by_disease.items()
            }
        )


def score_examples(
    examples: Sequence[Example],
    scorer: Scorer,
    error_map_directory: Path | None = None,
    on_progress: Callable[[int, int], None] = lambda counter, total: None,
    thread_count: int | None = None,
) -> Evaluation:
    """Apply `scorer` to every example, on a thread pool.

    Args:
        examples: The images to score.
        scorer: Called from several threads at once.
        error_map_directory: If set, a map of each image's false positives and false negatives is written there.
        on_progress: Called with the number of images done and the total.
        thread_count: By default one for each core, up to `MAX_THREAD_COUNT`.

    Raises:
        UsageError: Listing every example that cannot be scored.
    """
    name_counts, counter = Counter(example.name.lower() for example in examples), count(1)
    numbers = {example.path: number for number, example in enumerate(examples, start=1)}

    def score_image(labelled: LabelledImage) -> ImageScores:
        example = labelled.example
        try:
            scores = scorer(labelled)
        except PhotographError as error:
            raise UsageError(f"{example.path}: {error}") from error
        if error_map_directory and scores.masks:
            name = example.name if name_counts[example.name.lower()] == 1 else f"{example.name}-{numbers[example.path]}"
            write_bytes_atomically(
                error_map_directory / f"{sanitise_path(name)}.png", encode_png(draw_error_map(*scores.masks))
            )
        scores.masks = None
        on_progress(next(counter), len(examples))
        return scores

    pool = ThreadPoolExecutor(thread_count or min(count_available_cores(), MAX_THREAD_COUNT))
    try:
        return Evaluation(examples, map_examples(examples, score_image, pool.map))
    finally:
        pool.shutdown(cancel_futures=True)


def _choose_statistic(score: str) -> Callable[..., Array]:
    if score.endswith("_px"):  # the error of an undetected landmark is infinite
        return np.median
    return np.mean


def _format_estimates(columns: Mapping[str, Mapping[str, BootstrapEstimate]]) -> list[dict[str, str]]:
    return [
        {"score": name}
        | {title: column[name].format_interval(".4f") if name in column else "-" for title, column in columns.items()}
        for name in dict.fromkeys(name for column in columns.values() for name in column)
    ]
