"""Evaluate a model, or another tool's predictions, on a dataset."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from venule.errors import UsageError
from venule.evaluation.datasets import load_examples
from venule.evaluation.examples import Split
from venule.evaluation.partitions import STANDARD_PARTITION
from venule.evaluation.perturbations import Perturbations
from venule.evaluation.results import Evaluation, score_examples
from venule.evaluation.scoring import (
    LAYERS_BY_TASK,
    MODEL_ROLES_BY_TASK,
    build_directory_scorer,
    build_model_scorer,
    infer_task,
)
from venule.models.predictors import ModelLike, Predictor, open_model
from venule.models.registry import MODEL_FILENAME


def evaluate(
    data: str | os.PathLike[str],
    model: ModelLike | None = None,
    *,
    predictions: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    split: Split | Literal["all"] = "test",
    partition: str = STANDARD_PARTITION,
    task: str | None = None,
    threshold: float | None = None,
    resize: bool = False,
    whole_picture: bool = False,
    degrade: bool = False,
    enhance: ModelLike | None = None,
    panels: Mapping[str, Sequence[tuple[int, int, int]]] | None = None,
    device: str = "cpu",
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Evaluation:
    """Score a model or a directory of predictions against labels, as `venule evaluate` does.

    Args:
        data: A directory of labelled images.
        model: A shipped model's name, a training run or an ONNX file.
        predictions: A directory of masks or probability maps, instead of `model`.
        out: If set, tables, figures and error maps are written to this directory.
        split: `test`, `val`, `train` or `all`. A dataset without splits is scored whole.
        partition: `standard`, a paper's name, or `fold-K-of-N`.
        task: `vessels`, `artery-vein` or `landmarks`. By default it follows from the model's outputs.
        threshold: For probability maps in `predictions`. The default is 0.5.
        resize: Whether `predictions` of another size are resampled to their images.
        whole_picture: Whether pixels outside the FOV are scored too.
        degrade: Whether each image gets the standard degradation first.
        enhance: A restoration method to apply before `model`.
        panels: The images to show in `out/panels`, each with its insets as (x, y, size) in pixels, where x and y are
            the centre. An image without insets gets the two regions with the most errors.
        device: `cpu` or `cuda`.
        on_progress: Called with the number of images done and the total.

    Returns:
        The evaluation. `result["dice"]` has the `value`, `low` and `high` of a score's mean and 95% interval.

    Raises:
        UsageError: If the arguments conflict, a label or prediction is invalid, or `model` was trained on an image.
    """
    if (model is None) == (predictions is None):
        raise UsageError("pass exactly one of --model (the default model is venule) and --predictions")
    if model and (threshold is not None or resize):
        raise UsageError("--threshold and --resize apply only to --predictions: a model has its own threshold and size")
    if predictions and (degrade or enhance):
        raise UsageError("--degrade and --enhance apply only to --model, not to --predictions")
    if panels and not out:
        raise UsageError("--panel needs an output directory: pass -o")
    # One image for each core is faster than several cores for each image.
    predictor = model if model is None or isinstance(model, Predictor) else open_model(model, device, threads=1)
    task = task.replace("-", "_") if task else infer_task(predictor) if predictor else "vessels"
    if task not in MODEL_ROLES_BY_TASK:
        raise UsageError(f"there is no task '{task}': choose one of {', '.join(MODEL_ROLES_BY_TASK)}")
    examples = load_examples(Path(data), None if split == "all" else split, LAYERS_BY_TASK[task], partition)
    perturbations = Perturbations(degrade, enhance, device)
    if predictor:
        scorer = build_model_scorer(predictor, task, whole_picture, perturbations, threads=1)
        label = predictor.path.parent.name if predictor.path.name == MODEL_FILENAME else predictor.path.stem
    else:
        map_threshold = 0.5 if threshold is None else threshold
        scorer = build_directory_scorer(Path(predictions or ""), task, examples, whole_picture, map_threshold, resize)
        label = Path(predictions or "").resolve().name
    region = "whole picture" if whole_picture else "field"
    if not out:
        return replace(score_examples(examples, scorer, None, on_progress), region=region)

    from venule.evaluation import report  # Matplotlib is slow to import

    # Panels come first, so that an invalid name or inset fails before the whole dataset is scored.
    report.write_requested_panels(panels or {}, examples, scorer, perturbations, label, Path(out) / "panels")
    evaluation = replace(score_examples(examples, scorer, Path(out) / "errors", on_progress), region=region)
    report.write_evaluation(evaluation, label, Path(out))
    return evaluation
